"""The short answers that a model writes at the cuts of a question with no options."""

from collections.abc import Generator, Iterable, Sequence

from secondthoughts.activations import Item, Trace
from secondthoughts.activations.free_answers import NO_ANSWER, ShortAnswer, up_to_closing_brace
from secondthoughts.interp.engine import Branch, Read, Reply
from secondthoughts.interp.engine.sampling import GREEDY
from secondthoughts.interp.models.chat import Chat

MOST_TOKENS = 32
"""A box that is still open after so many tokens holds no answer."""
UNSTEERED = "A free answer is written, and has no one position to steer. Choose another span than `answer`."


def room_for(trace: Trace) -> int:
    """Returns how many tokens a short answer can add to the trace's."""
    return len(trace.suffix_ids) + MOST_TOKENS if trace.item.is_free else 0


def write_in_box(chat: Chat, unread: Sequence[int], after: int, most: int) -> Generator[Read, Reply, str]:
    """Reads tokens that open a box, in the place of all from `after` on, and returns what the model then puts in it."""
    written: list[int] = []
    request = Read(unread, after, draw=GREEDY, unedited=True)
    while len(written) < most:
        written.append((yield request).token)
        if written[-1] in chat.stop_ids:
            break
        if (text := up_to_closing_brace(chat.decode(written))) is not None:
            return text
        request = Read(written[-1:], draw=GREEDY, unedited=True)
    return ""


class ShortAnswers:
    """The short answers along one token sequence. Writing one overwrites what follows its cut, so they go backwards."""

    def __init__(self, chat: Chat, item: Item, prompt_length: int, suffix_ids: list[int]) -> None:
        self.chat, self.item, self.prompt_length, self.suffix_ids = chat, item, prompt_length, suffix_ids
        self.written: dict[int, ShortAnswer] = {}

    def adopt(self, trace: Trace, up_to: float = float("inf")) -> None:
        """Takes over those of a stored trace of this sequence."""
        stored = zip(trace.cuts.tolist(), trace.short_answers, strict=False)
        self.written |= {cut: answer for cut, answer in stored if cut <= up_to}

    def write(self, traces: Iterable[Trace], beyond: int = -1) -> Generator[Read, Reply, None]:
        """Writes those that the traces lack after the cut `beyond`. Their thinking has been read."""
        cuts = {cut for trace in traces if self.item.is_free for cut in trace.cuts.tolist() if cut > beyond}
        for cut in sorted(cuts.difference(self.written), reverse=True):
            self.written[cut] = yield from self._write_at(self.prompt_length + cut)

    def _write_at(self, position: int) -> Generator[Read, Reply, ShortAnswer]:
        if not (text := (yield from write_in_box(self.chat, self.suffix_ids, position, MOST_TOKENS))):
            return NO_ANSWER
        # It is scored as the correct answer is, with every way to close the box.
        branch = Branch(self.suffix_ids[-1:], [self.chat.boxed_ids(text)])
        reply = yield Read(branches=[position + len(self.suffix_ids) - 1], branch=branch)
        return ShortAnswer(text, float(reply.option_logprobs[0][0]))

    def added_to(self, trace: Trace) -> Trace:
        if not self.item.is_free:
            return trace
        return trace.with_short_answers([self.written[cut] for cut in trace.cuts.tolist()])
