"""Folds by item group, and the traces that go into them."""

from collections import Counter
from collections.abc import Iterable, Sequence

from secondthoughts.activations import Trace, UserError
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.digests import digest
from secondthoughts.activations.doses import NATURAL

FOLDS = 5
TEST_SPLITS = ("test", "eval", "holdout", "heldout")
"""A split whose name begins with one of these, in any case and with any punctuation, is the `test` split."""
TEST_FOLD = FOLDS
"""The fold of the `test` split. It has a say in no fit, and is scored by the one that leaves out no other fold."""


class TooFewTraces(UserError):
    """The traces cannot support a fit. A stage reports this and lets the run go on."""


def assign_folds(traces: Sequence[Trace], *, spare_test: bool = True) -> dict[str, int]:
    """Returns a fold for each item group, whatever the traces' order, with each family spread evenly.

    Without `spare_test` the `test` split is dealt out like the others, which only suits a fit that is never saved.
    """
    families: dict[str, str] = {}
    for trace in without_test(traces) if spare_test else traces:
        families[trace.item.group] = min(trace.item.family, families.get(trace.item.group, trace.item.family))
    spared = {trace.item.group: TEST_FOLD for trace in traces if trace.item.group not in families}
    if len(families) < FOLDS:
        where = " outside the `test` split, on which nothing is fitted" if spared else ""
        raise TooFewTraces(f"It takes thinking traces of {FOLDS} item groups{where}, and the run has {len(families)}.")
    ordered = sorted(families, key=lambda group: (families[group], digest(group)))
    return {group: place % FOLDS for place, group in enumerate(ordered)} | spared


def wording_of(trace: Trace) -> str:
    """Returns how its question is put: by its `frame` or else `format`, and its `wording` or `phrasing`."""
    extra = trace.item.extra
    return f"{extra.get('frame') or extra.get('format', '')} {extra.get('wording') or extra.get('phrasing') or 1}"


def assign_wording_folds(traces: Sequence[Trace]) -> dict[str, int]:
    """Returns a fold for each wording outside the `test` split. The commonest ones go to different folds."""
    counts = Counter(map(wording_of, without_test(traces)))
    if len(counts) < FOLDS:
        raise TooFewTraces(
            f"A promise about new wordings takes {FOLDS} wordings to hold out in turn, and the columns `frame` or "
            f"`format`, and `wording` or `phrasing`, tell {len(counts)} apart."
        )
    return {name: place % FOLDS for place, name in enumerate(sorted(counts, key=lambda name: (-counts[name], name)))}


def distinct_thinking(traces: Iterable[Trace]) -> list[Trace]:
    """Returns the traces with a curve, without the budgets and readouts that only repeat the start of a longer one.

    Steered traces are left out too, as their activations are not the model's own.
    """
    longest: dict[tuple[str, str, int, str], Trace] = {}
    for trace in (trace for trace in traces if trace.has_curve and not trace.is_steered):
        sequence = NATURAL if trace.dose.is_readout else trace.dose.sequence
        key = trace.item.id, trace.condition, trace.seed, sequence
        if trace.thinking_tokens >= (longest[key].thinking_tokens if key in longest else 1):
            longest[key] = trace
    return list(longest.values())


def held_out(trace: Trace) -> bool:
    """Returns whether a trace's item has a split other than `train`, on which wordings and rules may be chosen."""
    return _split(trace) not in ("", "train")


def without_test(traces: Sequence[Trace]) -> list[Trace]:
    """Returns the traces that may fit or calibrate something: those whose group has no item in the `test` split."""
    tested = {trace.item.group for trace in traces if _split(trace).startswith(TEST_SPLITS)}
    return [trace for trace in traces if trace.item.group not in tested]


def _split(trace: Trace) -> str:
    return "".join(filter(str.isalnum, trace.item.split or "")).casefold()


def natural_traces(traces: Iterable[Trace]) -> list[Trace]:
    """Returns the traces that were drawn as a live one is: neither cut short, nor imported, nor edited."""
    return [trace for trace in traces if (trace.dose, trace.condition) == (NATURAL, PLAIN) and trace.has_curve]
