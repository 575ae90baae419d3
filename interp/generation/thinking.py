"""The script of a job: think, force answers along the way, and let the model write its answer."""

from collections.abc import Callable, Generator
from dataclasses import replace

import numpy as np

from secondthoughts.activations import Recording, Sampling, Trace
from secondthoughts.activations.digests import digest
from secondthoughts.activations.doses import Dose
from secondthoughts.activations.residuals import Residuals, to_float
from secondthoughts.activations.trace import STEERED, Ending
from secondthoughts.interp.engine import Edit, Read, Reply, Script
from secondthoughts.interp.generation.answering import AnswerWriter
from secondthoughts.interp.generation.holding import holding
from secondthoughts.interp.generation.jobs import Job, Observer, Watcher
from secondthoughts.interp.generation.recording import AnswerCurve, first_recorded, is_cut, sort_residuals
from secondthoughts.interp.generation.short_answers import ShortAnswers
from secondthoughts.interp.models.chat import Chat, Transcript
from secondthoughts.probes.readout.live import LiveReadout
from secondthoughts.probes.readout.signals import Stop


class TraceGenerator:
    """Takes one job through an engine, and hands on each of its traces as soon as it is whole."""

    def __init__(
        self,
        job: Job,
        chat: Chat,
        sampling: Sampling,
        recording: Recording,
        dtype: str,
        watch: Watcher | None = None,
        observe: Observer | None = None,
    ) -> None:
        self.job, self.chat, self.sampling, self.recording = job, chat.under(job.under), sampling, recording
        self.dtype, self.watch, self.observe = dtype, watch, observe
        self.start = len(job.prompt_ids)
        self.thinking = Transcript(chat, job.prompt_ids)
        self.curve = AnswerCurve(job.item, self.start, recording)
        self.short_answers = ShortAnswers(self.chat, job.item, self.start, job.suffix_ids)
        self.answer_writer = AnswerWriter(job, self.chat, sampling)
        self.closing: list[int] = []
        self.live = LiveReadout(job.readout, job.item, recording.layers) if job.readout else None
        self.prefill(max(job.known.token_ids if job.known else [], job.begun or [], key=len))
        if job.known:
            self.curve.adopt(job.known)
            self.short_answers.adopt(job.known)

    def prefill(self, token_ids: list[int]) -> None:
        """Appends thinking tokens that are given, and not sampled."""
        for token in token_ids:
            self.thinking.append(token)

    def script(self, emit: Callable[[Trace], None]) -> Script:
        """Yields the job's requests to an engine, and calls `emit` with a trace for each dose."""
        job = self.job
        if job.unfinished:
            finished = yield from self.answer_writer.finish(job.unfinished)
            for dose in job.doses:
                emit(replace(finished.with_short_answers(finished.short_answers), dose=dose))
            return
        traces = yield from (self._think_and_answer() if job.doses[0].thinks else self._answer_at_once())
        yield from self.short_answers.write(traces)
        for trace in traces:
            emit(self._decided(self.short_answers.added_to(trace)))

    def _think_and_answer(self) -> Generator[Read, Reply, list[Trace]]:
        job, known = self.job, self.job.known
        whole, limits = None, {dose: dose.most_thinking(job.cap) for dose in job.doses}
        if known and (known.ending != "budget" or known.thinking_tokens > job.most_thinking):
            needed = max((limit for limit in limits.values() if limit <= known.thinking_tokens), default=0)
            yield Read(job.prompt_ids + known.token_ids[:needed])
            ending, key, source, whole = known.ending, known.residual_key, known.source, known
        else:
            ending, source = yield from (self._think() if job.given is None else self._read_given(job.given))
            # Traces with one key share their forced answers, which a stop phrase changes.
            suffix = [job.suffix_ids] if job.under.stop_phrase else []
            steered = [job.doses[0]] if job.doses[0].steers else []
            key = self._key(self.thinking.ids, *suffix, *steered)

        # Longest first, since writing an answer overwrites the thinking after it.
        traces: list[Trace] = []
        for dose in sorted(job.doses, key=limits.__getitem__, reverse=True):
            length, budget = len(self.thinking.ids), dose.budget
            if budget and (budget < length or (budget == length and ending == "cap")):
                yield from self.short_answers.write(traces, beyond=budget)
                traces.append((yield from self._conclude(dose, budget, "budget", key, source)))
            else:
                whole = whole or (yield from self._conclude(dose, length, ending, key, source))
                traces.append(replace(whole, dose=dose))
        return traces

    def _key(self, *parts: object) -> str:
        """Returns the name of the trace's residuals."""
        steers = [steer.identity for steer in self.job.steers]
        return (STEERED if steers else "") + digest([self.job.prompt_ids, *parts, *steers])

    def _think(self) -> Generator[Read, Reply, tuple[Ending, Residuals]]:
        job, thinking, protocol = self.job, self.thinking, self.chat.protocol
        limit, draws = job.most_thinking, job.uniforms("thinking", skip=len(thinking.ids))
        record_from = first_recorded(self.recording, self.start)
        reply = yield from self.curve.read([0], job.prompt_ids + thinking.ids, record_from, next(draws))
        residuals = reply.residuals
        self._notify("", 0, reply)
        ending: Ending = "readout"
        length = len(thinking.ids)
        while not (self.live and self._stopped_by(length)):
            if reply.token in self.chat.stop_ids:
                # Prompted reasoning has no closer that the model was trained to write: the end of its turn will do.
                prompted = protocol.kind == "prompted"
                ending, self.closing = ("closed", self.chat.closing_ids) if prompted else ("unclosed", [reply.token])
                length = len(thinking.ids)
                break
            thinking.append(reply.token)
            length, closed = thinking.find(protocol.closer)
            if closed:
                ending, self.closing = "closed", thinking.ids[length:]
                break
            # What may be the start of a closer is followed past the limit, so that no trace ends inside one.
            if length > limit:
                break
            cut = len(thinking.ids)
            edits = self._begin_hold(cut - 1) if self.live else ()
            if cut <= limit and is_cut(self.recording, thinking.strings, cut):
                reply = yield from self.curve.read([cut], [reply.token], self.start + cut - 1, next(draws), edits)
            else:
                reply = yield Read([reply.token], record_from=self.start + cut - 1, draw=next(draws), edits=edits)
            residuals += reply.residuals
            if self.live or self.observe or self.watch:
                self._notify(thinking.strings[-1], cut, reply)
        if length > limit:
            ending, length, self.closing = "cap", limit, []
        if stop := self._stopped_by(length):
            ending, length, self.closing = "readout", stop.cut, []
        del thinking.ids[length:], thinking.strings[length:]
        return ending, sort_residuals(residuals, self.recording, self.start, length)

    def _stopped_by(self, length: int) -> Stop | None:
        """Returns the readout's stop, once its token is known to be thinking and not the start of the closer."""
        return None if self.job.readout and self.job.readout.hold else self._acted_by(length)

    def _acted_by(self, length: int) -> Stop | None:
        return self.live.stop if self.live and self.live.stop and self.live.stop.cut <= length else None

    def _begin_hold(self, cut: int) -> list[Edit]:
        """Returns the edit that holds the reading, if a steering readout has asked for it at just this cut."""
        hold, stop = self.job.readout and self.job.readout.hold, self._acted_by(cut)
        return [holding(hold, self.start + cut)] if hold and stop and stop.cut == cut else []

    def _read_given(self, token_ids: list[int]) -> Generator[Read, Reply, tuple[Ending, Residuals]]:
        self.prefill(token_ids)
        is_closed = self.job.given_answer != []
        self.closing = self.chat.closing_ids if is_closed else []
        reply = yield Read(self.job.prompt_ids + token_ids, record_from=first_recorded(self.recording, self.start))
        source = sort_residuals(reply.residuals, self.recording, self.start, len(token_ids))
        return "closed" if is_closed else "cap", source

    def _notify(self, text: str, cut: int, reply: Reply) -> None:
        if self.live:
            self.live.see(reply.residuals[-1][-1])
        if self.observe:
            self.observe(to_float(reply.residuals[-1][-1]))
        if self.watch:
            forced = self.curve.logprobs.get(cut)
            self.watch(text, None if forced is None else float(self.job.item.log_odds(forced)))

    def _answer_at_once(self) -> Generator[Read, Reply, list[Trace]]:
        job = self.job
        record_from = first_recorded(self.recording, self.start)
        reply = yield from self.curve.read([0], job.prompt_ids, record_from, next(job.uniforms("answer 0")))
        self._notify("", 0, reply)
        source = sort_residuals(reply.residuals, self.recording, self.start, 0)
        trace = self._trace(job.doses[0], [0], "closed", self._key([]), source, [])
        return [trace if job.under.scored else (yield from self.answer_writer.write(trace, reply.token))]

    def _conclude(
        self, dose: Dose, length: int, ending: Ending, key: str, source: Residuals
    ) -> Generator[Read, Reply, Trace]:
        cuts = yield from self.curve.complete(self.curve.due(self.thinking.strings[:length]))
        closing = self.chat.closing_ids if ending == "budget" else self.closing
        trace = self._trace(dose, cuts, ending, key, source, closing)
        # A model that never closed its thinking wrote no answer, and its thoughts are not graded as one.
        if ending in ("closed", "budget"):
            return (yield from self.answer_writer.write(trace))
        return trace

    def _decided(self, trace: Trace) -> Trace:
        """Returns the trace with the answer that it gets in the place of a written one, and a readout's reason."""
        if self.job.under.scored:
            return replace(trace, answer=trace.forced_answer, coded_by="forced")
        if not self.live:
            return trace
        length = trace.thinking_tokens
        if stop := self._stopped_by(length):
            answer = trace.forced_answer if self.live.readout.forced else stop.answer
            trace = replace(trace, answer=answer, coded_by="readout")
        acted = stop or self._acted_by(length - 1)  # a hold that begins after the last token does nothing
        return replace(trace, reason=self.live.reason(acted))

    def _trace(
        self, dose: Dose, cuts: list[int], ending: Ending, key: str, source: Residuals, closing: list[int]
    ) -> Trace:
        """Returns the trace up to its closing, with no answer yet."""
        job, length = self.job, cuts[-1]
        return Trace(
            item=job.item,
            condition=job.condition,
            dose=dose,
            seed=job.seed,
            prompt_ids=job.prompt_ids,
            token_ids=self.thinking.ids[:length],
            tokens=self.thinking.strings[:length],
            suffix_ids=job.suffix_ids,
            option_ids=job.option_ids,
            cuts=np.array(cuts),
            option_logprobs=self.curve.at(cuts),
            ending=ending,
            answer_ids=closing,
            answer_text="",
            answer="",
            residual_key=key,
            dtype=self.dtype,
            source=self.curve.with_branches(source, cuts),
        )
