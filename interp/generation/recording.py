"""Keeping the residuals that an engine returns, and replaying stored traces for more of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from secondthoughts.activations import Recording, Trace
from secondthoughts.activations.residuals import HeldResiduals, Site
from secondthoughts.interp.engine import Script
from secondthoughts.interp.generation.cuts import Curve
from secondthoughts.interp.models.options import forcing_tokens


def first_recorded(recording: Recording, prompt_length: int) -> int:
    """Row 0 of a trace's residuals is the last prompt token."""
    return 0 if recording.record_prompt else prompt_length - 1


def hold(pieces: list[np.ndarray], recording: Recording, prompt_length: int, length: int) -> HeldResiduals:
    """Sort what was recorded from `first_recorded` on into sites and layers. Empties `pieces`, to free their memory."""
    start = prompt_length - 1 - first_recorded(recording, prompt_length)
    sites = {"trace": slice(start, start + length + 1)}
    if recording.record_prompt:
        sites["prompt"] = slice(prompt_length)
    # An array for each layer is written with no further copy, and is small enough to reuse memory that was just freed.
    layers = {layer: np.concatenate([p[:, index] for p in pieces]) for index, layer in enumerate(recording.layers)}
    pieces.clear()
    return HeldResiduals({(site, layer): rows[part] for site, part in sites.items() for layer, rows in layers.items()})


@dataclass(frozen=True)
class Replay:
    """Stored traces that are starts of one token sequence, so that one pass serves them all."""

    traces: Sequence[Trace]
    recording: Recording

    @property
    def longest(self) -> Trace:
        return max(self.traces, key=lambda trace: trace.thinking_tokens)

    def _curve(self) -> Curve:
        curve = Curve(self.longest.item, len(self.longest.prompt_ids), self.recording)
        for trace in self.traces:
            curve.learn(trace)
        return curve

    @property
    def lacks_cuts(self) -> bool:
        curve = self._curve()
        return any(
            trace.measured < trace.option_logprobs.size
            or not set(curve.due(trace.tokens)) <= set(trace.cuts.tolist())
            or curve.middles(trace.cuts.tolist())
            or (self.recording.record_branch and self._layers_lacking(trace, "branch"))
            for trace in self.traces
        )

    @property
    def rows_lacking(self) -> int:
        """How many residuals it adds, each of one token at one layer."""
        trace = self.longest
        return sum(trace.rows_at(site) * self._layers_lacking(trace, site) for site in self.recording.sites)

    def _layers_lacking(self, trace: Trace, site: Site) -> int:
        return len(set(self.recording.layers) - set(trace.layers_at(site)))

    @property
    def tokens(self) -> int:
        """About how many tokens the model reads for it, leaving out the prompt, most of which is shared."""
        curve, trace = self._curve(), self.longest
        known = set() if self.recording.record_branch else curve.logprobs.keys()
        cuts = len(set(curve.due(trace.tokens)) - known)
        return trace.thinking_tokens + cuts * forcing_tokens(trace.suffix_ids, trace.option_ids)

    def script(self, emit: Callable[[Trace], None]) -> Script:
        longest, curve = self.longest, self._curve()
        start = len(longest.prompt_ids)
        tokens = longest.prompt_ids + longest.token_ids
        reply = yield from curve.read(curve.due(longest.tokens), tokens, first_recorded(self.recording, start))
        source = hold(reply.residuals, self.recording, start, longest.thinking_tokens)
        for trace in self.traces:
            cuts = yield from curve.complete({*trace.cuts.tolist(), *curve.due(trace.tokens)})
            held = curve.with_branches(source, cuts)
            emit(replace(trace, cuts=np.array(cuts), option_logprobs=curve.at(cuts), source=held))


def plan_replays(traces: Sequence[Trace], recording: Recording) -> list[Replay]:
    """A replay for each token sequence that lacks any of these layers or cuts, or a log-probability."""
    sequences: dict[tuple[str, str], list[Trace]] = {}
    for trace in traces:
        sequences.setdefault((trace.item.id, trace.residual_key), []).append(trace)
    replays = [Replay(group, recording) for group in sequences.values()]
    return [replay for replay in replays if replay.lacks_cuts or replay.rows_lacking]
