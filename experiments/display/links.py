"""Links from a page's counts and figures to the traces behind them."""

from collections.abc import Sequence
from typing import NamedTuple

from secondthoughts.activations import Trace
from secondthoughts.activations.digests import digest


class Selection(NamedTuple):
    """Some traces, and what they have in common."""

    name: str
    traces: Sequence[Trace]


class Links:
    """The selections that a page links to, by the keys that stand for them in its address."""

    def __init__(self) -> None:
        self.selections: dict[str, Selection] = {}

    def to(self, selection: Selection) -> str:
        """Returns the address. It stays the same when the page is made anew, as long as the traces do."""
        key = digest([selection.name, sorted(trace.id for trace in selection.traces)])[:8]
        self.selections[key] = selection
        return f"#traces?set={key}"
