"""Sorting traces into the cells that results are reported by."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from secondthoughts.activations import Item, Run, Trace
from secondthoughts.activations.doses import WITHOUT_THINKING

Key = TypeVar("Key", bound=Hashable)


def by(key: Callable[[Trace], Key], traces: Iterable[Trace]) -> dict[Key, list[Trace]]:
    cells: dict[Key, list[Trace]] = {}
    for trace in traces:
        cells.setdefault(key(trace), []).append(trace)
    return cells


def groups_of(traces: Iterable[Trace]) -> list[str]:
    return [trace.item.group for trace in traces]


def format_of(trace: Trace) -> str:
    """The item's `format` and `wording`, with rightly cancelled items set apart. Controls are not told apart."""
    item = trace.item
    wording = item.extra.get("wording", "1")
    details = [
        item.extra.get("format"),
        wording != "1" and f"wording {wording}",
        item.is_rightly_cancelled and "rightly cancelled",
    ]
    return ", ".join(detail for detail in details if detail) if item.pragmatic or "wording" in item.extra else ""


def usual_ids(items: Iterable[Item]) -> set[str]:
    """Of each family, those in one format and its first wording: `inference` if it has that, and else its first."""
    families: dict[str, dict[tuple[str, str], list[str]]] = {}
    for item in items:
        asked = item.extra.get("format", ""), item.extra.get("wording", "1")
        families.setdefault(item.family, {}).setdefault(asked, []).append(item.id)
    usual: set[str] = set()
    for ways in families.values():
        forms = [form for form, _ in ways]
        usual.update(ways[min(way for way in ways if way[0] == ("inference" if "inference" in forms else forms[0]))])
    return usual


def reading_of(traces: Iterable[Trace]) -> str:
    """The word for what positive log-odds mean in these traces."""
    words = {trace.item.reading for trace in traces}
    return " or ".join(sorted(words, reverse=True))


def fullest(run: Run) -> list[Trace]:
    """The traces of the dose that thinks most, if it thinks at all."""
    dose = run.doses[-1]
    return [] if dose in WITHOUT_THINKING else [trace for trace in run.traces if trace.dose == dose and trace.has_curve]


def closed_as_usual(run: Run, traces: Iterable[Trace]) -> list[Trace]:
    """Without those whose condition ends the thinking in a way of its own, which thinking on would not follow."""
    unusual = {name for name, one in run.manifest.conditions.items() if one.prompted or one.stop_phrase}
    return [trace for trace in traces if trace.condition not in unusual]
