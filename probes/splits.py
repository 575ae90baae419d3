"""Folds by item group, and the traces that go into them."""

from collections.abc import Iterable

from secondthoughts.activations import Trace, UserError
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.digests import digest
from secondthoughts.activations.doses import is_readout, sequence_of

FOLDS = 5


class TooFewTraces(UserError):
    """The traces cannot support a fit. A stage reports this and lets the run go on."""


def assign_folds(traces: Iterable[Trace]) -> dict[str, int]:
    """A fold for each item group. It does not depend on the order of the traces, and spreads each family evenly."""
    families: dict[str, str] = {}
    for trace in traces:
        families[trace.item.group] = min(trace.item.family, families.get(trace.item.group, trace.item.family))
    if len(families) < FOLDS:
        raise TooFewTraces(f"It takes thinking traces of {FOLDS} item groups, and the run has {len(families)}.")
    ordered = sorted(families, key=lambda group: (families[group], digest(group)))
    return {group: place % FOLDS for place, group in enumerate(ordered)}


def distinct_thinking(traces: Iterable[Trace]) -> list[Trace]:
    """The traces with a curve, without the budgets and readouts that only repeat the start of a longer one."""
    longest: dict[tuple[str, str, int, str], Trace] = {}
    for trace in (trace for trace in traces if trace.has_curve):
        key = (
            trace.item.id,
            trace.condition,
            trace.seed,
            "natural" if is_readout(trace.dose) else sequence_of(trace.dose),
        )
        if trace.thinking_tokens >= (longest[key].thinking_tokens if key in longest else 1):
            longest[key] = trace
    return list(longest.values())


def held_out(trace: Trace) -> bool:
    """`train` is the split on which a user, or this package, may have chosen wordings, features and rules."""
    return trace.item.split not in (None, "train")


def natural_traces(traces: Iterable[Trace]) -> list[Trace]:
    """Those that are drawn as a live one is: neither cut short, nor imported, nor edited."""
    return [trace for trace in traces if (trace.dose, trace.condition) == ("natural", PLAIN) and trace.has_curve]
