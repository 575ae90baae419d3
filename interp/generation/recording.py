"""What is recorded along a trace: the answers forced at its cuts, and its residuals."""

from collections.abc import Collection, Generator, Iterable, Sequence
from itertools import pairwise, product

import numpy as np

from secondthoughts.activations import Item, Recording, Trace
from secondthoughts.activations.residuals import HeldResiduals, Residuals
from secondthoughts.activations.sentences import ends_sentence
from secondthoughts.activations.trace import CUT_SITES
from secondthoughts.interp.engine import Edit, Read, Reply


def is_cut(recording: Recording, tokens: Sequence[str], cut: int) -> bool:
    """Returns whether an answer is due after `cut` tokens. It looks only back, so it holds during generation."""
    return cut % recording.cut_every == 0 or (recording.cut_sentences and ends_sentence(tokens, cut))


class AnswerCurve:
    """The answers forced so far along one token sequence. Its budgets share them."""

    def __init__(self, item: Item, prompt_length: int, recording: Recording) -> None:
        self.item, self.prompt_length, self.recording = item, prompt_length, recording
        self.logprobs: dict[int, np.ndarray] = {}
        self.residuals: dict[int, np.ndarray] = {}
        """When branches are recorded, [site, layer, d_model] for each cut."""

    def adopt(self, trace: Trace) -> None:
        """Takes over the answers of a stored trace of this sequence.

        One that lacks an option is forced again whole, so that no log-odds compare a server's number with ours.
        """
        whole = ~np.isnan(trace.option_logprobs).any(axis=1)
        self.logprobs.update(zip(trace.cuts[whole].tolist(), trace.option_logprobs[whole], strict=True))

    def due(self, tokens: Sequence[str]) -> list[int]:
        """Returns the regular cuts of a trace with these tokens, its end included."""
        return [cut for cut in range(len(tokens) + 1) if cut == len(tokens) or is_cut(self.recording, tokens, cut)]

    def read(
        self,
        cuts: Iterable[int],
        tokens: Sequence[int] = (),
        record_from: int | None = None,
        draw: float | None = None,
        edits: Sequence[Edit] = (),
    ) -> Generator[Read, Reply, Reply]:
        """Reads tokens, and forces an answer at those of the cuts that have none yet."""
        lacking = sorted(set(cuts).difference(self.residuals if self.recording.record_branch else self.logprobs))
        lacking = lacking if self.item.scored else []
        branches = [self.prompt_length + cut for cut in lacking]
        reply = yield Read(tokens, record_from=record_from, branches=branches, draw=draw, edits=edits)
        # An answer that is forced again for its residuals keeps its stored value, whatever the rounding now.
        for cut, logprobs in zip(lacking, reply.option_logprobs, strict=True):
            self.logprobs.setdefault(cut, logprobs)
        self.residuals.update(zip(lacking, reply.branch_residuals, strict=False))
        return reply

    def complete(self, cuts: Collection[int]) -> Generator[Read, Reply, list[int]]:
        """Measures these cuts and, when refining, bisects each change of sign down to a token. Returns all cuts."""
        measured: list[int] = []
        while cuts:
            yield from self.read(cuts)
            measured = sorted({*measured, *cuts})
            cuts = self.middles(measured)
        return measured

    def middles(self, cuts: Sequence[int]) -> list[int]:
        """Returns, when refining, the middle of each gap across which the log-odds change sign."""
        if not self.recording.refine:
            return []
        odds = dict(zip(cuts, self.item.log_odds(self.at(cuts)), strict=True))
        # Next to log-odds that are missing, neither comparison holds.
        changes = [(a, b) for a, b in pairwise(cuts) if odds[a] > 0 >= odds[b] or odds[a] <= 0 < odds[b]]
        return [(a + b) // 2 for a, b in changes if b - a > 1]

    def at(self, cuts: Sequence[int]) -> np.ndarray:
        if not self.item.scored:
            return np.empty((len(cuts), 0), np.float32)
        return np.stack([self.logprobs[cut] for cut in cuts])

    def with_branches(self, source: Residuals, cuts: Sequence[int]) -> Residuals:
        """Returns `source` with the residuals at these cuts, if branches are recorded. What is on disk stays there."""
        if not (self.recording.record_branch and self.item.scored):
            return source
        rows, held = np.stack([self.residuals[cut] for cut in cuts]), getattr(source, "arrays", {})
        places = product(enumerate(CUT_SITES), enumerate(self.recording.layers))
        return HeldResiduals(held | {(site, layer): rows[:, i, j] for (i, site), (j, layer) in places})


def first_recorded(recording: Recording, prompt_length: int) -> int:
    """Returns the first position that is recorded. Row 0 of a trace's residuals is the last prompt token."""
    return 0 if recording.record_prompt else prompt_length - 1


def sort_residuals(pieces: list[np.ndarray], recording: Recording, prompt_length: int, length: int) -> HeldResiduals:
    """Sorts what was recorded from `first_recorded` on into sites and layers. It empties `pieces`, to free them."""
    start = prompt_length - 1 - first_recorded(recording, prompt_length)
    sites = {"trace": slice(start, start + length + 1)}
    if recording.record_prompt:
        sites["prompt"] = slice(prompt_length)
    # An array for each layer is written with no further copy, and is small enough to reuse memory that was just freed.
    layers = {layer: np.concatenate([p[:, index] for p in pieces]) for index, layer in enumerate(recording.layers)}
    pieces.clear()
    return HeldResiduals({(site, layer): rows[part] for site, part in sites.items() for layer, rows in layers.items()})
