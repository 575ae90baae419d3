"""Residuals as rows, with a table that says what each is."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.experiments.stages.label.compute import labels_of
from secondthoughts.experiments.stages.label.labels import UNLABELLED, place_of
from secondthoughts.experiments.stages.label.own import OwnLabels
from secondthoughts.experiments.stages.targets.labels import trace_labels
from secondthoughts.probes.splits import distinct_thinking

Positions = Literal["cuts", "sentences", "tokens"]
OURS = ("trace", "item", "dose", "seed", "position", "sentence", "log_odds", "label")


def residual_rows(
    run: Run, layer: int, at: Positions = "cuts", traces: Sequence[Trace] | None = None
) -> tuple[Float[np.ndarray, "row d_model"], pd.DataFrame]:
    """Returns a layer's residuals at the `cuts`, the ends of `sentences` or all `tokens`, and a table with their rows.

    The table has each row's `trace`, `position`, `sentence` and latest forced `log_odds`, and all labels of its item,
    trace and sentence. Split it by `group`. By default it takes each distinct thinking trace.
    """
    if at not in ("cuts", "sentences", "tokens"):
        raise UserError(f"Rows are at cuts, sentences or tokens, and not at {at!r}.")
    if not (traces := distinct_thinking(run.traces) if traces is None else traces):
        raise UserError("There is no thinking trace to take rows from.")
    of_traces, of_sentences, readings = trace_labels(run), OwnLabels.load(run).sentences, labels_of(run, traces)

    def described(trace: Trace) -> Iterator[dict[str, Any]]:
        ends, positions = [sentence.end for sentence in trace.sentences], _positions(trace, at)
        whole = {column: labels.get(trace.id) for column, labels in of_traces.items()}
        for position, log_odds in zip(positions.tolist(), trace.log_odds_at(positions), strict=True):
            row = {"trace": trace.id, "item": trace.item.id, "dose": str(trace.dose), "seed": trace.seed}
            row |= {"position": position, "sentence": None, "log_odds": log_odds, "label": None}
            if position:
                sentence = trace.sentences[number := int(np.searchsorted(ends, position))]
                row |= {"sentence": number, "label": readings.get(place_of(trace, sentence), UNLABELLED).reading}
                row |= {column: each.get(trace.id, {}).get(sentence.end) for column, each in of_sentences.items()}
            yield row | {f"item_{name}" if name in OURS else name: whole[name] for name in sorted(whole)}

    table = pd.DataFrame([row for trace in traces for row in described(trace)]).astype({"sentence": "Int64"})
    for column in table.columns[(table.isin(["True", "False"]) | table.isna()).all() & table.notna().any()]:
        table[column] = table[column].map({"True": True, "False": False}).astype("boolean")
    return np.concatenate([trace.residuals(layer)[_positions(trace, at)] for trace in traces]), table


def _positions(trace: Trace, at: Positions) -> np.ndarray:
    if at == "sentences":
        return np.array([sentence.end for sentence in trace.sentences], int)
    return trace.cuts if at == "cuts" else np.arange(trace.thinking_tokens + 1)
