"""`ablations.csv`: a row for every stored outcome, unless its fit has been superseded."""

from collections.abc import Iterable
from typing import Any

from secondthoughts.activations import Arm
from secondthoughts.experiments.ablation.arms import CONTROLS, span_of
from secondthoughts.experiments.ablation.runner import TrialRunner
from secondthoughts.experiments.display.tables import write_trace_table
from secondthoughts.interp import Outcome

COLUMNS = [
    *("intervention", "site", "span", "mode", "strength", "control", "log_odds", "log_odds_before"),
    *("role", "answer", "answer_before", "thinking_tokens", "ending", "option_mass", "arm", "arm_key"),
]


def write_table(runner: TrialRunner) -> None:
    entries = runner.store.ledger.arms
    current = [(key, outcome) for key, outcome in runner.store.outcomes() if not runner.is_superseded(key)]
    rows = ((o.before, _row(o, entries[key].roles[o.before.id], key)) for key, o in current)
    write_trace_table(runner.run, "ablations.csv", COLUMNS, rows)


def _row(outcome: Outcome, role: str, key: str) -> list[Any]:
    arm, after = outcome.arm, outcome.after
    operation, site, strength = (_of_all(arm, name) for name in ("operation", "site", "strength"))
    return [
        *(operation, site, span_of(arm), arm.mode, strength, role in CONTROLS),
        *(outcome.log_odds, outcome.log_odds_before, role, outcome.answer, outcome.answer_before),
        *(after.thinking_tokens, after.ending, after.option_mass[-1], str(arm), key),
    ]


def _of_all(arm: Arm, field: str) -> Any:
    values: Iterable[Any] = dict.fromkeys(getattr(edit, field) for edit in arm.interventions)
    return next(iter(values)) if len(list(values)) == 1 else "+".join(map(str, values))
