"""The starts that prompts have in common, which are read and stored once."""

from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile

from secondthoughts.activations.doses import Dose

Tokens = tuple[int, ...]
LONGER_BY, FEWEST_SHARING = 64, 8
"""A start beyond that of a whole dose is kept apart if it adds so many tokens, for so many different prompts."""


def shared_starts(prompts: Sequence[tuple[Sequence[int], str]]) -> list[Tokens]:
    """For each prompt and its dose, the tokens that it begins with as many others do, short of any one's last."""
    keys = [(Dose(dose).sequence, tuple(prompt[:-1])) for prompt, dose in prompts]
    starts = {
        (sequence, prompt): start
        for sequence, own in groupby(sorted(set(keys)), lambda key: key[0])
        for prompt, start in _starts([prompt for _, prompt in own])
    }
    return [starts[key] for key in keys]


def _starts(ordered: list[Tokens]) -> Iterator[tuple[Tokens, Tokens]]:
    """Examples or a long preamble come before only some of a run's questions."""
    of_all = _common(ordered)
    for _, group in groupby(ordered, lambda prompt: prompt[: len(of_all) + LONGER_BY]):
        alike = list(group)
        start = _common(alike) if len(alike) >= FEWEST_SHARING else of_all
        yield from ((prompt, start) for prompt in alike)


def _common(ordered: list[Tokens]) -> Tokens:
    pairs = zip(ordered[0], ordered[-1], strict=False)
    return tuple(token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
