"""Where the sentences of a trace end."""

import re
from collections.abc import Sequence

_END = re.compile(r"(?:[.!?][\"'”)\]*]*|\n)\s*\Z")


def ends_sentence(tokens: Sequence[str], cut: int) -> bool:
    """Returns whether a sentence ends after `cut` tokens. It looks only back, so it holds while a trace is written."""
    if not (cut and tokens[cut - 1].strip() and _END.search(tokens[cut - 1])):
        return False
    # A full stop after a digit may be a decimal point or a list number.
    return not (tokens[cut - 1] == "." and cut > 1 and tokens[cut - 2][-1:].isdigit())


def sentences_between(tokens: Sequence[str], earlier: int, later: int) -> str:
    """Returns the text of the whole sentences that hold the tokens between two cuts."""
    start = next((at for at in range(earlier, 0, -1) if ends_sentence(tokens, at)), 0)
    end = next((at for at in range(later, len(tokens)) if ends_sentence(tokens, at)), len(tokens))
    return "".join(tokens[start:end]).strip()
