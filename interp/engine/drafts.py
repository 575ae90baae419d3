"""Guessing a trace's next tokens, to fill the rows of a step that would otherwise cost the same and do nothing.

A guess is only read ahead. It counts if the trace's own draw picks the same token, so it never changes a trace.
"""

from collections.abc import Sequence

CONTEXTS = (4, 3, 2)
MOST_ENTRIES = 2**17


class Drafter:
    """Remembers what last followed each run of a few tokens, in any trace. Thinking repeats itself and its question."""

    def __init__(self) -> None:
        self._following: dict[int, int] = {}

    def learn(self, tokens: Sequence[int], start: int) -> None:
        """Take in the tokens from position `start` on."""
        if len(self._following) > MOST_ENTRIES:
            self._following.clear()
        for position in range(max(start, *CONTEXTS), len(tokens)):
            for length in CONTEXTS:
                self._following[hash(tuple(tokens[position - length : position]))] = tokens[position]

    def guess(self, tokens: Sequence[int], most: int) -> list[int]:
        context, guesses = list(tokens[-max(CONTEXTS) :]), list[int]()
        while len(guesses) < most:
            keys = (hash(tuple(context[-length:])) for length in CONTEXTS)
            if (key := next((key for key in keys if key in self._following), None)) is None:
                break
            guesses.append(self._following[key])
            context.append(self._following[key])
        return guesses
