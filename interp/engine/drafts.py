"""Guessing a sequence's next tokens."""

from collections.abc import Sequence

NGRAM_LENGTHS = (4, 3, 2)
MOST_NGRAMS = 2**17


class NgramProposer:
    """Drafts tokens for speculative decoding, from what last followed the same few tokens in any sequence.

    Thinking repeats itself and its question. Drafts fill the rows of a step that would otherwise cost the same and do
    nothing. A draft token counts only if the sequence's own draw picks it too, so it never changes a trace.
    """

    def __init__(self) -> None:
        self._following: dict[int, int] = {}

    def index(self, tokens: Sequence[int], start: int) -> None:
        """Notes which n-grams came before each of the tokens from position `start` on."""
        if len(self._following) > MOST_NGRAMS:
            self._following.clear()
        for position in range(max(start, *NGRAM_LENGTHS), len(tokens)):
            for length in NGRAM_LENGTHS:
                self._following[hash(tuple(tokens[position - length : position]))] = tokens[position]

    def propose(self, tokens: Sequence[int], most: int) -> list[int]:
        """Returns up to `most` tokens that may follow these."""
        context, draft = list(tokens[-max(NGRAM_LENGTHS) :]), list[int]()
        while len(draft) < most:
            keys = (hash(tuple(context[-length:])) for length in NGRAM_LENGTHS)
            if (key := next((key for key in keys if key in self._following), None)) is None:
                break
            draft.append(self._following[key])
            context.append(self._following[key])
        return draft
