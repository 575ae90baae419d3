"""One arm on one trace: where it first changes anything, where it is measured, and its script."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from secondthoughts.activations import Arm, Intervention, Recording, Sampling, Trace, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.doses import NATURAL
from secondthoughts.activations.free_answers import NO_ANSWER
from secondthoughts.interp.ablation import spans
from secondthoughts.interp.engine import AttentionMask, Branch, Script
from secondthoughts.interp.generation.jobs import Job, plan_jobs
from secondthoughts.interp.generation.recording import AnswerCurve, first_recorded, sort_residuals
from secondthoughts.interp.generation.short_answers import UNSTEERED, ShortAnswers, room_for
from secondthoughts.interp.generation.thinking import TraceGenerator
from secondthoughts.interp.reasoner import Reasoner
from secondthoughts.probes.readout.signals import final_answer


@dataclass(frozen=True, eq=False)
class Trial:
    """One arm on one stored trace. Making it raises `MissingSpan` if the trace lacks the arm's tokens."""

    trace: Trace
    arm: Arm

    def __post_init__(self) -> None:
        spans.refuse_steered(self.trace)
        if (self.arm.start or 0) > self.trace.thinking_tokens:
            raise spans.MissingSpan(f"Trace {self.trace.id} ends before cut {self.arm.start}.")
        if self.trace.item.is_free and None in self.spans:
            raise UserError(UNSTEERED)
        _ = self.first_changed

    @cached_property
    def spans(self) -> list[range | None]:
        """Each intervention's positions, or None for the answer position."""
        return [spans.positions(intervention, self.trace) for intervention in self.arm.interventions]

    @property
    def _placed(self) -> Iterator[tuple[Intervention, range | None]]:
        return zip(self.arm.interventions, self.spans, strict=True)

    @cached_property
    def _blocks(self) -> list[tuple[AttentionMask, float]]:
        return [
            (AttentionMask(hidden, span), edit.strength)
            for edit, span in self._placed
            if edit.operation == "block"
            for hidden in spans.hidden(edit, self.trace)
        ]

    @property
    def masks(self) -> list[AttentionMask]:
        return [mask for mask, strength in self._blocks if strength]

    @cached_property
    def branch(self) -> Branch:
        return Branch(self.trace.suffix_ids, self.trace.option_ids)

    @cached_property
    def first_changed(self) -> int:
        """The first position whose values can differ from the stored trace's. With no intervention, its start."""
        firsts = [span.start if span else spans.ENDLESS for edit, span in self._placed if edit.operation != "block"]
        # An answer that is forced right after a hidden sentence cannot see it either.
        firsts += [max(b.positions.start, b.hidden.stop - 1) if b.positions else spans.ENDLESS for b, _ in self._blocks]
        return min(firsts, default=len(self.trace.prompt_ids) + (self.arm.start or 0) - 1)

    @property
    def last_changed(self) -> int | None:
        """The cut at which the last span ends. None for the whole trace. The answer position counts as the window."""
        prompt = len(self.trace.prompt_ids)
        ends = [
            span.stop - prompt if span else spans.window(self.trace, edit.window).stop for edit, span in self._placed
        ]
        return None if spans.ENDLESS - prompt in ends else max(ends, default=0)

    @property
    def _windows_beside(self) -> list[range]:
        """The windows that its interventions `elsewhere` are matched with."""
        return [spans.window(self.trace, edit.window) for edit in self.arm.interventions if edit.span == "elsewhere"]

    @property
    def stop(self) -> int | None:
        """The cut at which it is ended early. A stored one if there is any, so that there is a value to compare."""
        if self.arm.stop_after is None or self.last_changed is None:
            return self.arm.stop
        # A control before the window is measured where its arm is, or the reversal would still lie ahead of it.
        end = max([self.last_changed, *(window.stop for window in self._windows_beside)])
        stop = max(end + self.arm.stop_after, self.kept + 1 if self.arm.mode == "fresh" else 0)
        return int(next(iter(self.trace.cuts[self.trace.cuts >= stop]), stop))

    @property
    def kept(self) -> int:
        """How many stored thinking tokens the model reads."""
        if self.arm.mode == "replay":
            return min(self.trace.thinking_tokens, spans.ENDLESS if self.stop is None else self.stop)
        # A later window must redraw the reversal too, or it would be a weaker control than it seems.
        starts = [window.start for window in self._windows_beside]
        first = min([self.first_changed - len(self.trace.prompt_ids), *starts])
        return int(np.clip(first, 0, self.trace.thinking_tokens)) if self.arm.start is None else self.arm.start

    @property
    def untouched(self) -> int:
        """How many tokens, with the prompt's, it can share with other arms. One is always its own."""
        return min(self.first_changed, len(self.trace.prompt_ids) + self.kept - 1)

    @property
    def cuts(self) -> list[int]:
        """The cuts at which a replay forces answers."""
        stored = self.trace.cuts[self.trace.cuts <= self.kept].tolist()
        return stored if self.arm.curve else sorted({0, self.kept})

    def curve(self, recording: Recording) -> AnswerCurve:
        """Returns a curve that has the stored answers which the arm cannot change."""
        trace, prompt = self.trace, len(self.trace.prompt_ids)
        curve = AnswerCurve(trace.item, prompt, recording)
        if None not in self.spans:
            stored = zip(trace.cuts.tolist(), trace.option_logprobs, strict=True)
            curve.logprobs = {cut: row for cut, row in stored if cut <= min(self.first_changed - prompt, self.kept)}
        return curve

    def short_answers(self, model: Reasoner) -> ShortAnswers:
        """Returns the stored short answers which the arm cannot change. None is written in what it shares."""
        trace, prompt = self.trace, len(self.trace.prompt_ids)
        answers = ShortAnswers(model.chat, trace.item, prompt, trace.suffix_ids)
        answers.written = dict.fromkeys(range(self.untouched - prompt if trace.item.is_free else 0), NO_ANSWER)
        answers.adopt(trace, up_to=min(self.first_changed - prompt, self.kept))
        return answers

    @property
    def tokens(self) -> int:
        """About how many tokens the model reads beyond the untouched, if a fresh trace is as long as the stored."""
        trace, prompt = self.trace, len(self.trace.prompt_ids)
        end = min(trace.thinking_tokens, spans.ENDLESS if self.stop is None else self.stop)
        changed = (trace.cuts > self.untouched - prompt) | (None in self.spans)
        cuts = int((changed & (trace.cuts <= end)).sum()) if self.arm.curve else 1
        written = len(trace.answer_ids) if self.arm.mode == "fresh" and self.stop is None else 0
        return prompt + end - self.untouched + cuts * len(self.branch) + written

    def replayed(self, cuts: Sequence[int], logprobs: np.ndarray) -> Trace:
        """Returns the stored trace up to the last of these cuts, with these forced answers and no written one."""
        trace, length = self.trace, cuts[-1]
        return replace(
            trace.at_cuts(cuts, logprobs),
            ending=trace.ending if length == trace.thinking_tokens else "budget",
            answer_ids=[],
            answer_text="",
            answer="",
        )

    def script(
        self, model: Reasoner, sampling: Sampling, recording: Recording, emit: Callable[["Outcome"], None]
    ) -> Script:
        """Returns the script that replays the trace or thinks afresh, and calls `emit` with the outcome."""

        def finish(after: Trace) -> None:
            # Its residuals are not those of its tokens alone, and must never be stored as such.
            key = digest([after.residual_key, self.arm.model_dump()])
            named = replace(after, condition=self.trace.condition, residual_key=key, model=model.info)
            emit(Outcome(self.trace, self.arm, replace(named, dtype=model.hardware.dtype_name)))

        if self.arm.mode == "replay":
            return self._replay(model, recording, finish)
        return self._think(model, sampling, recording, finish)

    def _replay(self, model: Reasoner, recording: Recording, emit: Callable[[Trace], None]) -> Script:
        prompt, curve, cuts = self.trace.prompt_ids, self.curve(recording), self.cuts
        tokens = prompt + self.trace.token_ids[: self.kept]
        reply = yield from curve.read(cuts, tokens, first_recorded(recording, len(prompt)))
        source = sort_residuals(reply.residuals, recording, len(prompt), self.kept)
        after, short_answers = replace(self.replayed(cuts, curve.at(cuts)), source=source), self.short_answers(model)
        yield from short_answers.write([after])
        emit(short_answers.added_to(after))

    def most_tokens(self, model: Reasoner, sampling: Sampling) -> int:
        """Returns the length that its sequence can reach."""
        if self.arm.mode == "fresh":
            return self._job(model, sampling).most_tokens
        tail = max(len(model.chat.closing_ids), room_for(self.trace))
        return min(len(self.trace.prompt_ids) + self.kept + tail, model.shape.context)

    def _job(self, model: Reasoner, sampling: Sampling) -> Job:
        """Returns the job that thinks afresh."""
        trace, arm = self.trace, self.arm
        # A readout only watched natural thinking. It must not end a fresh trace, as it reads what the arm changes.
        dose = NATURAL if trace.dose.is_readout else trace.dose
        (job,) = plan_jobs(model.chat, [trace.item], [dose], [trace.seed], sampling, model.shape.context)
        # Whitespace does not count: a stored trace keeps the suffix that it was made with.
        usual, stored = ("".join(model.chat.decode(ids).split()) for ids in (job.suffix_ids, trace.suffix_ids))
        if stored != usual:
            raise UserError(
                f"Trace {trace.id} ends its thinking in a way of its own, such as with a stop phrase. "
                "It can be replayed under an intervention, but not thought afresh."
            )
        # The condition names a job's random stream.
        stream = f"{trace.condition}, resampled {arm.stream}" if arm.stream else trace.condition
        cap = min(job.cap, self.stop or job.cap)
        return replace(job.scored_like(trace), prompt_ids=trace.prompt_ids, condition=stream, cap=cap)

    def _think(
        self, model: Reasoner, sampling: Sampling, recording: Recording, emit: Callable[[Trace], None]
    ) -> Script:
        trace, arm, job = self.trace, self.arm, self._job(model, sampling)
        if not arm.curve:
            recording = Recording.ends_only(sampling, recording.layers)
        generator = TraceGenerator(job, model.chat, sampling, recording, model.hardware.dtype_name)
        generator.prefill(trace.token_ids[: self.kept] + self._text_ids(model, job.cap))
        generator.curve, generator.short_answers = self.curve(recording), self.short_answers(model)
        return generator.script(emit)

    def _text_ids(self, model: Reasoner, cap: int) -> list[int]:
        """Returns the tokens of the arm's text, as far as they fit under the cap."""
        ids = model.chat.continuation(model.chat.as_text(self.arm.text)) if self.arm.text else []
        return ids[: max(cap - self.kept, 0)]


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """What an arm made of a trace: `before` is the stored trace, and `after` the trace under the arm."""

    before: Trace
    arm: Arm
    after: Trace

    @property
    def log_odds(self) -> float:
        """The log-odds of the last forced answer under the arm."""
        return float(self.after.log_odds[-1])

    @property
    def log_odds_before(self) -> float:
        """The log-odds at the stored trace's end, or at the same cut if the arm ends early."""
        return float(self.before.log_odds_at(np.array([self._cut_before]))[0])

    @property
    def answer(self) -> str:
        """The written answer under the arm, or else the forced one."""
        return final_answer(self.after)

    @property
    def answer_before(self) -> str:
        """The stored trace's answer, taken in the same way and at the same place as `answer`."""
        whole = self.arm.mode == "fresh" and self._cut_before == self.before.thinking_tokens
        return final_answer(self.before) if whole else self.before.forced_answer_at(self._cut_before)

    @cached_property
    def _cut_before(self) -> int:
        return min(Trial(self.before, self.arm).stop or spans.ENDLESS, self.before.thinking_tokens)

    def __repr__(self) -> str:
        change = f"log-odds {self.log_odds_before:+.1f} to {self.log_odds:+.1f}, answer {self.answer!r}"
        return f"<Outcome of {self.arm} ({self.arm.mode}) on {self.before.id}: {change}>"
