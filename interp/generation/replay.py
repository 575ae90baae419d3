"""Reading stored traces again: for more layers and cuts, or to force answers with other cues."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from secondthoughts.activations import Recording, Trace
from secondthoughts.activations.residuals import Site
from secondthoughts.interp.engine import Branch, Read, Script
from secondthoughts.interp.generation.recording import AnswerCurve, first_recorded, sort_residuals
from secondthoughts.interp.generation.short_answers import ShortAnswers
from secondthoughts.interp.models.chat import Chat
from secondthoughts.interp.models.options import forcing_tokens


@dataclass(frozen=True)
class Replay:
    """Stored traces that are starts of one token sequence, so that one pass serves them all."""

    traces: Sequence[Trace]
    recording: Recording

    @property
    def longest(self) -> Trace:
        return max(self.traces, key=lambda trace: trace.thinking_tokens)

    def _curve(self) -> AnswerCurve:
        curve = AnswerCurve(self.longest.item, len(self.longest.prompt_ids), self.recording)
        for trace in self.traces:
            curve.adopt(trace)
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

    def script(self, chat: Chat, emit: Callable[[Trace], None]) -> Script:
        """Yields the requests to an engine, and calls `emit` with each trace, now with the new layers and cuts."""
        longest, curve = self.longest, self._curve()
        start = len(longest.prompt_ids)
        tokens = longest.prompt_ids + longest.token_ids
        reply = yield from curve.read(curve.due(longest.tokens), tokens, first_recorded(self.recording, start))
        source = sort_residuals(reply.residuals, self.recording, start, longest.thinking_tokens)
        short_answers, traces = ShortAnswers(chat, longest.item, start, longest.suffix_ids), []
        for trace in self.traces:
            short_answers.adopt(trace)
            cuts = yield from curve.complete({*trace.cuts.tolist(), *curve.due(trace.tokens)})
            held = curve.with_branches(source, cuts)
            traces.append(replace(trace.at_cuts(cuts, curve.at(cuts)), source=held))
        yield from short_answers.write(traces)
        for trace in traces:
            emit(short_answers.added_to(trace))


def plan_replays(traces: Sequence[Trace], recording: Recording) -> list[Replay]:
    """Returns a replay for each token sequence that lacks any of these layers or cuts, or a log-probability.

    A steered trace gets none, since its tokens alone would give other activations than it had.
    """
    sequences: dict[tuple[str, str], list[Trace]] = {}
    for trace in (trace for trace in traces if not trace.is_steered):
        sequences.setdefault((trace.item.id, trace.residual_key), []).append(trace)
    replays = [Replay(group, recording) for group in sequences.values()]
    return [replay for replay in replays if replay.lacks_cuts or replay.rows_lacking]


@dataclass(frozen=True)
class CueReplay:
    """Answers forced at some cuts of a stored trace with other cues, all in one reading of it."""

    trace: Trace
    cuts: Sequence[int]
    cues: Sequence[str]
    """Each takes the place of the protocol's `Answer:`."""

    def branch(self, chat: Chat) -> Branch:
        """Returns one tree for all cues. Each cue is scored too, so that its own probability can be divided out."""
        texts = [chat.protocol.closing.removesuffix(chat.protocol.cue) + chat.as_text(cue) for cue in self.cues]
        suffixes = [chat.continuation(text) for text in texts]
        # Each cue keeps tokens of its own, so that it has a probability.
        columns = zip(*(ids[:-2] for ids in suffixes), strict=False)
        shared = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
        cue_alone: list[list[int]] = [[]]
        outcomes = [
            [suffix[len(shared) :] + ids for ids in spellings]
            for text, suffix in zip(texts, suffixes, strict=True)
            for spellings in (cue_alone, *chat.option_ids_after(self.trace.item, text))
        ]
        return Branch(shared, outcomes)

    def script(self, emit: Callable[[tuple["CueReplay", np.ndarray]], None]) -> Script:
        """Yields the request to an engine, and emits itself with the log-probabilities [cue, cut, option]."""
        prompt = self.trace.prompt_ids
        tokens = prompt + self.trace.token_ids[: self.cuts[-1]]
        reply = yield Read(tokens, branches=[len(prompt) + cut for cut in self.cuts])
        joint = np.reshape(reply.option_logprobs, (len(self.cuts), len(self.cues), -1)).swapaxes(0, 1)
        emit((self, joint[..., 1:] - joint[..., :1]))
