"""`answers.csv`, `effects.csv` and `formats.csv`."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from secondthoughts.activations import Run, Trace
from secondthoughts.experiments.display.tables import write_table, write_trace_table
from secondthoughts.experiments.items.ratings import coded, coded_by
from secondthoughts.experiments.stages.effects.answers import answers_of
from secondthoughts.experiments.stages.effects.compute import dose_effects
from secondthoughts.experiments.stages.effects.result import DoseEffect, PairedAnswers
from secondthoughts.experiments.statistics.effects import ANSWERS

NUMBERS = ("effect", "low", "high", "items", "before", "after", "committed", "seed_sd", "p_holm")


def write_tables(run: Run) -> None:
    answers = answers_of(run)
    _write_answers(coded(run))
    _write_effects(run.path / "effects.csv", ["family", "condition", "dose"], dose_effects(answers))
    by_format = dose_effects(answers, by_format=True)
    _write_effects(run.path / "formats.csv", ["family", "format", "condition", "dose"], by_format)


def _write_answers(run: Run) -> None:
    rater = coded_by(run)
    columns: dict[str, Callable[[Trace], object]] = {
        "answer": ANSWERS["written"],
        "forced_answer": ANSWERS["forced"],
        "log_odds": lambda trace: None if trace.item.is_open else trace.log_odds[-1],
        "thinking_tokens": lambda trace: trace.reported_tokens if run.manifest.is_closed else trace.thinking_tokens,
        "finished": lambda trace: trace.finished,
        "ending": lambda trace: trace.ending,
        "option_mass": lambda trace: trace.option_mass[-1],
        "reason": lambda trace: trace.reason,
        "cut_off": lambda trace: trace.cut_off_at is not None,
        "coded_by": lambda trace: (rater if trace.item.is_open else trace.coded_by) if trace.answer else None,
    }
    if any(item.is_open for item in run.items):
        columns["open_answer"] = lambda trace: trace.answer_text if trace.item.is_open else None
    rows = ((trace, [cell(trace) for cell in columns.values()]) for trace in run.traces)
    write_trace_table(run, "answers.csv", list(columns), rows)


def _write_effects(path: Path, keys: Sequence[str], rows: Iterable[DoseEffect]) -> None:
    """The columns without a prefix are of the row's `measure`, but `committed` is always that of written answers."""

    def numbers(paired: PairedAnswers) -> list[object]:
        effect, rates = paired.effect, [paired.before.value, paired.after.value, paired.committed.value]
        return [effect.value, effect.low, effect.high, paired.items, *rates, paired.seed_sd, paired.p_holm]

    def cells(row: DoseEffect) -> list[object]:
        counted = row.counted.but(committed=row.written.committed, p_holm=row.p_holm)
        return [
            *(getattr(row, key) for key in keys),
            *(*numbers(counted), *numbers(row.forced)),
            *(row.baseline, row.measure, counted.effect.left_out, counted.effect.traces),
            *(*numbers(row.written), row.written.effect.left_out),
        ]

    header = [*keys, *NUMBERS, *(f"forced_{name}" for name in NUMBERS), "baseline", "measure", "left_out", "traces"]
    write_table(path, [*header, *(f"written_{name}" for name in (*NUMBERS, "left_out"))], map(cells, rows))
