"""`ablations.csv`: a row for every stored outcome, unless its fit has been superseded."""

from typing import Any

from secondthoughts.activations import Arm
from secondthoughts.experiments.ablation import arms
from secondthoughts.experiments.ablation.listing import (
    BEFORE_CANCELLATION,
    BEFORE_STATEMENT,
    Listed,
    save_listing,
)
from secondthoughts.experiments.ablation.runner import TrialRunner
from secondthoughts.experiments.ablation.suite import arms as suite_arms
from secondthoughts.experiments.ablation.suite.compute import CANCELLATION, STATEMENT, SuiteRunner
from secondthoughts.experiments.ablation.suite.result import Suite
from secondthoughts.experiments.ablation.suite.sites import OTHERS
from secondthoughts.experiments.display.tables import write_trace_table
from secondthoughts.interp import Outcome
from secondthoughts.interp.ablation import Trial

COLUMNS = [
    *("intervention", "site", "span", "mode", "strength", "control", "log_odds", "log_odds_before"),
    *("role", "answer", "answer_before", "thinking_tokens", "ending", "option_mass", "arm", "arm_key"),
    *("direction", "start", "stream", "part", "next_reading"),
]
CONTROLS = {*arms.CONTROLS, *suite_arms.CONTROLS, OTHERS}
TITLES = {STATEMENT: BEFORE_STATEMENT, CANCELLATION: BEFORE_CANCELLATION}


def write_table(runner: TrialRunner, suite: Suite | None) -> None:
    """Writes the table, and the listing from which the report takes continuations."""
    rows, listed = [], []
    if suite:
        planner = SuiteRunner(runner.store, runner.ledger, runner.model, suite.size)
        for part, (planned, after, reading) in planner.outcomes(suite_arms.Steering(suite.layer, suite.strength)):
            trace, key = planned.fork.trace, after.condition.split()[0]
            rows.append((trace, [*_row(Outcome(trace, planned.arm, after), planned.name, key), part, reading]))
            if part in TITLES:
                listed.append(Listed(trace.id, planned.fork.cut, TITLES[part], planned.name, after.condition))
    for key, outcome in runner.current_outcomes():
        trace, arm = outcome.before, outcome.arm
        role = runner.ledger.arms[key].roles[trace.id]
        rows.append((trace, [*_row(outcome, role, key), None, None]))
        if arm.mode == "fresh":
            name = arms.CONTROL_NAMES.get(role, str(arm))
            listed.append(Listed(trace.id, Trial(trace, arm).kept, "Under given arms", name, outcome.after.condition))
    write_trace_table(runner.run, "ablations.csv", COLUMNS, rows)
    save_listing(runner.run, listed)


def _row(outcome: Outcome, role: str, key: str) -> list[Any]:
    arm, after = outcome.arm, outcome.after
    operation, site, strength = (_of_all(arm, name) for name in ("operation", "site", "strength"))
    direction = "random" if any(edit.random for edit in arm.interventions) else _of_all(arm, "direction")
    return [
        *(operation, site, arms.span_of(arm), arm.mode, strength, role in CONTROLS),
        *(outcome.log_odds, outcome.log_odds_before, role, outcome.answer, outcome.answer_before),
        *(after.thinking_tokens, after.ending, after.option_mass[-1], str(arm), key),
        *("vector" if isinstance(direction, tuple) else direction, arm.start, arm.stream),
    ]


def _of_all(arm: Arm, field: str) -> Any:
    values = list(dict.fromkeys(getattr(edit, field) for edit in arm.interventions))
    if len(values) == 1:
        return values[0]
    return "+".join("vector" if isinstance(value, tuple) else str(value) for value in values)
