"""A user's own labels of traces and sentences, such as `doubt`, in `own-labels.json`."""

from collections.abc import Iterable

from secondthoughts.activations import Run, UserError
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.doses import NATURAL
from secondthoughts.activations.files import FORMAT_VERSION, read_json, write_text
from secondthoughts.activations.settings import Frozen
from secondthoughts.activations.trace import trace_id
from secondthoughts.experiments.items.logs import Logged

FILE = "own-labels.json"


class OwnLabels(Frozen):
    """By column and trace id, a trace's label, or its sentences' by the cuts at which they end."""

    format_version: int = FORMAT_VERSION
    traces: dict[str, dict[str, str]] = {}
    sentences: dict[str, dict[str, dict[int, str]]] = {}

    @classmethod
    def load(cls, run: Run) -> "OwnLabels":
        return read_json(cls, path) if (path := run.path / FILE).exists() else cls()

    def save(self, run: Run) -> None:
        write_text(run.path / FILE, self.model_dump_json() + "\n")

    @property
    def columns(self) -> list[str]:
        return [*self.traces, *self.sentences]

    def including(self, newer: "OwnLabels") -> "OwnLabels":
        """Returns both together. Where both label a trace or a sentence, the newer counts unless it is empty."""
        if both := (self.traces.keys() & newer.sentences.keys()) | (self.sentences.keys() & newer.traces.keys()):
            raise UserError(f"`{min(both)}` cannot label both traces and sentences. Give one of them another name.")
        merged = self.model_copy(deep=True)
        for column, by_trace in newer.traces.items():
            merged.traces.setdefault(column, {}).update(by_trace)
        for column, by_sentence in newer.sentences.items():
            for trace, labels in by_sentence.items():
                kept = merged.sentences.setdefault(column, {}).setdefault(trace, {})
                kept.update({end: label for end, label in labels.items() if label or end not in kept})
        return merged


def keep_logged_fields(run: Run, completions: Iterable[Logged]) -> None:
    """Keeps the fields in which an imported item's completions differ, as labels of their traces."""
    labels: dict[str, dict[str, str]] = {}
    for logged in completions:
        for name, text in logged.fields.items():
            labels.setdefault(name, {})[trace_id(logged.item.id, PLAIN, NATURAL, logged.seed)] = text
    if labels:
        OwnLabels.load(run).including(OwnLabels(traces=labels)).save(run)
