"""Answers forced along a stored trace with other cues, all in one reading of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from secondthoughts.activations import Trace
from secondthoughts.interp.engine import Branch, Read, Script
from secondthoughts.interp.models.chat import Chat


@dataclass(frozen=True)
class Forcing:
    trace: Trace
    cuts: Sequence[int]
    cues: Sequence[str]
    """Each takes the place of the protocol's `Answer:`."""

    def branch(self, chat: Chat) -> Branch:
        """One tree for all cues. Each cue is scored too, so that its own probability can be divided out."""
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

    def script(self, emit: Callable[[tuple["Forcing", np.ndarray]], None]) -> Script:
        """Emits the log-probabilities, as [cue, cut, option]."""
        prompt = self.trace.prompt_ids
        tokens = prompt + self.trace.token_ids[: self.cuts[-1]]
        reply = yield Read(tokens, branches=[len(prompt) + cut for cut in self.cuts])
        joint = np.reshape(reply.option_logprobs, (len(self.cuts), len(self.cues), -1)).swapaxes(0, 1)
        emit((self, joint[..., 1:] - joint[..., :1]))
