"""The written answer: the model writes it, and the text rules or else the model itself say which option it is."""

from collections.abc import Generator, Sequence
from dataclasses import replace

import numpy as np

from secondthoughts.activations import Sampling, Trace
from secondthoughts.activations.free_answers import spelt_like
from secondthoughts.interp.engine import Branch, Read, Reply
from secondthoughts.interp.generation.jobs import Job
from secondthoughts.interp.generation.short_answers import MOST_TOKENS, write_in_box
from secondthoughts.interp.models.chat import Chat

LEAST_MASS = 0.2
"""When the model is asked which option its text chose, the options together need this probability."""
LEAST_SHARE = 0.8
"""And the likeliest needs this share of it. Otherwise the answer stays undecided."""

Answering = Generator[Read, Reply, Trace]


class AnswerWriter:
    """Writes the answers of one job's traces."""

    def __init__(self, job: Job, chat: Chat, sampling: Sampling) -> None:
        self.job, self.chat, self.sampling = job, chat, sampling

    def write(self, trace: Trace, first: int | None = None) -> Answering:
        """Writes the answer of a trace whose thinking has been read, and whose `answer_ids` are just its closing.

        The answer's `first` token may be drawn already.
        """
        written = list(self.job.given_answer or ()) if first is None else [first][: self.sampling.max_answer]
        return self._continue(trace, trace.answer_ids, written, len(trace.prompt_ids) + trace.thinking_tokens)

    def finish(self, trace: Trace) -> Answering:
        """Goes on with a stored trace's answer where it was cut off, and decides it. None of it has been read."""
        # Of an answer that was not cut off, only the end of the turn has to be told from what came before.
        start = max(len(trace.answer_ids) - (1 if trace.cut_off_at is None else trace.cut_off_at), 0)
        revised = replace(trace, revision=trace.revision + 1)
        return self._continue(revised, trace.answer_ids[:start], trace.answer_ids[start:], 0)

    def _continue(self, trace: Trace, closing: list[int], written: list[int], already_read: int) -> Answering:
        job, chat = self.job, self.chat
        before = trace.prompt_ids + trace.token_ids + closing
        limit = min(self.sampling.max_answer, job.context - len(before))
        draws = job.uniforms(f"answer {trace.thinking_tokens}", skip=len(written))
        unread = (before + written)[already_read:]
        # What a longer dose has read beyond this thinking is forgotten first.
        after = already_read if already_read and trace.dose.thinks else None
        while not (is_whole := bool(chat.stop_ids.intersection(written[-1:]))) and len(written) < limit:
            reply = yield Read(unread, after, draw=next(draws), unedited=True)
            written.append(reply.token)
            unread, after = [reply.token], None
        words = written[:-1] if is_whole else written
        text = chat.decode(closing + words)
        text = (text.partition(chat.protocol.closer)[2] if trace.dose.thinks else text).strip()
        cut_off_at = None if is_whole else self.sampling.max_answer
        trace = replace(trace, answer_ids=closing + written, answer_text=text, cut_off_at=cut_off_at)
        if trace.item.is_open or not text:
            return trace
        if answer := trace.item.parse(text, complete=is_whole):
            return replace(trace, answer=answer, coded_by="rules")
        unread = unread[:-1] if is_whole else unread
        return (yield from self._ask(trace, unread, len(before) + len(words), after))

    def _ask(self, trace: Trace, unread: list[int], end: int, after: int | None) -> Answering:
        """Asks the model what its text, which stops at `end`, has answered. With no room for that, nothing has."""
        chat, item, room = self.chat, trace.item, self.job.context - end
        if item.is_free:
            most = min(MOST_TOKENS, room - len(chat.asking_free_ids))
            text = yield from write_in_box(chat, unread + chat.asking_free_ids, end - len(unread), most)
            return replace(trace, answer=spelt_like(text, [item.correct]), coded_by="model" if most > 0 else "rules")
        asking = Branch(chat.asking_ids, chat.asked_option_ids(item))
        if max(map(len, asking.paths)) >= room:
            return replace(trace, answer="", coded_by="rules")
        reply = yield Read(unread, after, branches=[end], branch=asking, unedited=True)
        return replace(trace, answer=_chosen(item.options, reply.option_logprobs[0]), coded_by="model")


def _chosen(options: Sequence[str], logprobs: np.ndarray) -> str:
    """Returns the option that the model names firmly, or "". One that a server did not list counts as not named."""
    probabilities = np.nan_to_num(np.exp(logprobs))
    is_firm = probabilities.sum() >= LEAST_MASS and probabilities.max() >= LEAST_SHARE * probabilities.sum()
    return options[int(probabilities.argmax())] if is_firm else ""
