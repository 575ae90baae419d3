"""What the stages share: the cells that traces are sorted into, and the words that are looked for in them."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import TypeVar

from secondthoughts.activations import Item, Run, Trace
from secondthoughts.activations.doses import OFF
from secondthoughts.experiments.items.builtin import is_builtin_control
from secondthoughts.experiments.items.sets import is_public

Key = TypeVar("Key", bound=Hashable)
FEW_VALUES = 9
"""A public set has this many formats at most."""
MARKERS = re.compile(r"\b(technically|strictly|logically|literally|necessarily|however)\b", re.IGNORECASE)
"""Words that may announce a literal turn."""
WINDOW = 24
"""The tokens up to a cut that count as coming just before it."""
OPENING = 4
"""The tokens that count as a sentence's opening."""


def by(key: Callable[[Trace], Key], traces: Iterable[Trace]) -> dict[Key, list[Trace]]:
    """Returns the traces by their keys, in the order in which those first appear."""
    cells: dict[Key, list[Trace]] = {}
    for trace in traces:
        cells.setdefault(key(trace), []).append(trace)
    return cells


def groups_of(traces: Iterable[Trace]) -> list[str]:
    return [trace.item.group for trace in traces]


def word_of(trace: Trace) -> str:
    """Returns the item's trigger in small letters, or "" if it names none."""
    return (trace.item.trigger or "").casefold()


def _format_of(trace: Trace, ignored: Collection[str]) -> str:
    """Returns the item's `format` and `wording`, and whether it is rightly cancelled. Built-in controls are pooled."""
    item = trace.item
    asked = {column: cell for column, cell in item.extra.items() if column not in ignored}
    wording = asked.get("wording", "1")
    details = [
        asked.get("format"),
        wording != "1" and f"wording {wording}",
        item.is_rightly_cancelled and "rightly cancelled",
    ]
    return "" if is_builtin_control(item) else ", ".join(detail for detail in details if detail)


def by_format(traces: Collection[Trace]) -> dict[tuple[str, str], list[Trace]]:
    """Returns the traces by family and format. A column whose cells are mostly unique is a note, and sorts nothing."""
    notes = {}
    for family, members in by(lambda trace: trace.item.family, traces).items():
        items = {trace.item for trace in members}
        notes[family] = [column for column in ("format", "wording") if _is_note(column, items)]
    return by(lambda trace: (trace.item.family, _format_of(trace, notes[trace.item.family])), traces)


def _is_note(column: str, items: Iterable[Item]) -> bool:
    counts = Counter(item.extra[column] for item in items if column in item.extra)
    return len(counts) > max(FEW_VALUES, counts.total() / 2)


def checks_among(traces: Iterable[Trace]) -> set[str]:
    """Returns the ids of the traces that check their family's effect, and are no part of it.

    They put a public set's scenarios again in other formats and wordings. The usual way, under each condition, is
    `inference` if the run has that and else its first format, in the first wording.
    """
    checks: set[str] = set()
    public = (trace for trace in traces if is_public(trace.item))
    for cell in by(lambda trace: (trace.item.family, trace.condition), public).values():
        ways = by(lambda trace: (trace.item.extra["format"], trace.item.extra["wording"]), cell)
        forms = [form for form, _ in ways]
        usual = min(way for way in ways if way[0] == ("inference" if "inference" in forms else forms[0]))
        checks.update(trace.id for way, members in ways.items() if way != usual for trace in members)
    return checks


def reading_of(traces: Iterable[Trace]) -> str:
    """Returns which answer positive log-odds favour in these traces: `pragmatic`, `correct` or both."""
    words = {trace.item.reading for trace in traces}
    return " or ".join(sorted(words, reverse=True))


def fullest(run: Run) -> list[Trace]:
    """Returns the traces of the dose that thinks most, if it thinks at all. Steered thinking does not count."""
    dose = next((dose for dose in reversed(run.doses) if not dose.steers), OFF)
    return [trace for trace in run.traces if trace.dose == dose and trace.has_curve] if dose.thinks else []


def closed_as_usual(run: Run, traces: Iterable[Trace]) -> list[Trace]:
    """Leaves out those that were steered, or whose thinking ends in its own way, which thinking on would not follow."""
    conditions = run.manifest.conditions
    unusual = {name for name, condition in conditions.items() if condition.prompted or condition.stop_phrase}
    return [trace for trace in traces if trace.condition not in unusual and not trace.is_steered]
