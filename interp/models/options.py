"""The texts that count as an option: each of its spellings, with each way in which an answer can end there."""

import re
from collections.abc import Sequence

ENDINGS = (
    *(".", ".\n", ".\n\n", ",", ":", ";", "!", "\n", "\n\n", " \n", " \n\n", "  \n", "  \n\n"),
    *(")", ").", ")\n", ")\n\n", "**", "**\n\n", " (", " -", " \u2013", "\u2014", "\u3002", "\uff0c"),
    *(" because", " since"),
)
"""After one of these, or at the end of the turn, an option is whole. So "150" does not count for "15"."""
BOX_ENDINGS = ("}", "}.", "}.\n", "}.\n\n", "},", "}\n", "}\n\n", "}$", "}$.", "}\\", "})", "}**")
"""A tokenizer may write the brace that closes a box in one token with what follows it."""
WITHIN_A_NUMBER = (".", ",", ":", " -", " \u2013")
"""After a digit these end nothing, as in 1.5, 1,500 and 15 - 3."""
AFTER_A_FULL_STOP = ("\n", "\n\n", " The", " This", " It", " So", " To", " Here", " Explanation")
"""What shows that the point after a number was a full stop."""

_UNIT = re.compile(r"(?:\d|\b[Hh]ow many|\bin) ([^\W\d]+)")
_NO_UNITS = re.compile(
    r"an?|and|are|by|divided|equals|from|in|is|less|minus|more|multiplied|of|or|over|plus|squared|the|times|to|x"
)


def spellings(option: str, suffix: str) -> set[str]:
    """Returns the option with a space before it and without, in other cases, and a letter after a bracket too."""
    space = " " if suffix[-1:].isalnum() or suffix.endswith((":", ".", "?")) else ""
    # A single letter in another case is another word: the article "a" is not option A.
    cases = () if len(option) == 1 else (option.lower(), option.capitalize())
    bracketed = [f"{space}({option}"] if len(option) == 1 and option.isalpha() else []
    return {option, f" {option}", *(space + case for case in cases), *bracketed}


def units(question: str) -> tuple[str, ...]:
    """Returns what may follow a number that answers this question, as in "15 apples": what the question counts."""
    words = {word for word in _UNIT.findall(question) if not _NO_UNITS.fullmatch(word)}
    return "%", *sorted(f" {word}" for word in words)


def disambiguate(sequences: Sequence[set[tuple[int, ...]]]) -> list[list[list[int]]]:
    """Returns each option's token sequences, but those that begin another option's or extend one of its own."""
    begun: dict[tuple[int, ...], set[int]] = {}
    for option, group in enumerate(sequences):
        for ids in group:
            for end in range(1, len(ids) + 1):
                begun.setdefault(ids[:end], set()).add(option)
    distinct = [{ids for ids in group if len(begun[ids]) == 1} for group in sequences]
    return [
        sorted(list(ids) for ids in group if not any(ids[:end] in group for end in range(len(ids))))
        for group in distinct
    ]


def forcing_tokens(suffix_ids: Sequence[int], option_ids: Sequence[Sequence[Sequence[int]]]) -> int:
    """Returns how many tokens the model reads to score the options: the suffix, and every start of a spelling."""
    stems = {tuple(ids[:-1]) for group in option_ids for ids in group}
    return len(suffix_ids) + len({stem[:end] for stem in stems for end in range(1, len(stem) + 1)})
