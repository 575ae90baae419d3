"""The labels that a run has been given, in `labels.json`. They are kept by trace, so they stay true as it grows."""

from collections.abc import Mapping
from typing import NamedTuple

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.files import FORMAT_VERSION, read_json, write_text
from secondthoughts.activations.sentences import Sentence
from secondthoughts.activations.settings import Frozen

FILE = "labels.json"
PRAGMATIC, LITERAL, BOTH, NONE = READINGS = "pragmatic", "literal", "both", ""


class Place(NamedTuple):
    """A sentence, by its trace's id and its thinking tokens."""

    trace: str
    start: int
    end: int


class Label(NamedTuple):
    """The reading that a sentence states, and who said so. A sentence that nobody has labelled has no `by`."""

    reading: str
    by: str


UNLABELLED = Label(NONE, "")
Labels = dict[Place, Label]


def place_of(trace: Trace, sentence: Sentence) -> Place:
    return Place(trace.id, sentence.start, sentence.end)


def is_covered(trace: Trace, labels: Labels) -> bool:
    return all(place_of(trace, sentence) in labels for sentence in trace.sentences)


class StoredLabels(NamedTuple):
    """Where a sentence has both, the label from a file counts."""

    from_files: Labels
    from_rater: Labels


_Grouped = dict[str, dict[str, list[tuple[int, int, str]]]]
"""By labeller and trace, each sentence's start, end and reading."""


class _File(Frozen):
    format_version: int
    from_files: _Grouped
    from_rater: _Grouped


def load_labels(run: Run) -> StoredLabels:
    if not (path := run.path / FILE).exists():
        return StoredLabels({}, {})
    stored = read_json(_File, path)
    return StoredLabels(_ungrouped(stored.from_files), _ungrouped(stored.from_rater))


def save_labels(run: Run, labels: StoredLabels) -> None:
    from_files, from_rater = map(_grouped, labels)
    stored = _File(format_version=FORMAT_VERSION, from_files=from_files, from_rater=from_rater)
    write_text(run.path / FILE, stored.model_dump_json() + "\n")


def _grouped(labels: Mapping[Place, Label]) -> _Grouped:
    grouped: _Grouped = {}
    for place, label in sorted(labels.items()):
        grouped.setdefault(label.by, {}).setdefault(place.trace, []).append((place.start, place.end, label.reading))
    return grouped


def _ungrouped(grouped: _Grouped) -> Labels:
    return {
        Place(trace, start, end): Label(reading, by)
        for by, traces in grouped.items()
        for trace, sentences in traces.items()
        for start, end, reading in sentences
    }
