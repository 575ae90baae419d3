"""`ablations.csv`: a row for every stored outcome, unless its fit has been superseded."""

from collections.abc import Iterator
from typing import Any

from secondthoughts.activations import Arm, Trace
from secondthoughts.experiments.ablation import arms
from secondthoughts.experiments.ablation.runner import TrialRunner
from secondthoughts.experiments.ablation.suite import arms as suite_arms
from secondthoughts.experiments.ablation.suite.compute import SuiteRunner
from secondthoughts.experiments.ablation.suite.result import Suite
from secondthoughts.experiments.ablation.suite.sites import OTHERS
from secondthoughts.experiments.display.tables import write_trace_table
from secondthoughts.interp import Outcome

COLUMNS = [
    *("intervention", "site", "span", "mode", "strength", "control", "log_odds", "log_odds_before"),
    *("role", "answer", "answer_before", "thinking_tokens", "ending", "option_mass", "arm", "arm_key"),
    *("direction", "start", "stream", "part", "next_reading"),
]
CONTROLS = {*arms.CONTROLS, *suite_arms.CONTROLS, OTHERS}


def write_table(runner: TrialRunner, suite: Suite | None) -> None:
    write_trace_table(runner.run, "ablations.csv", COLUMNS, _rows(runner, suite))


def _rows(runner: TrialRunner, suite: Suite | None) -> Iterator[tuple[Trace, list[Any]]]:
    if suite:
        planner = SuiteRunner(runner.store, runner.ledger, runner.model, suite.size)
        for part, (planned, after, reading) in planner.outcomes(suite_arms.Steering(suite.layer, suite.strength)):
            outcome = Outcome(planned.fork.trace, planned.arm, after)
            yield outcome.before, [*_row(outcome, planned.name, after.condition.split()[0]), part, reading]
    for key, outcome in runner.current_outcomes():
        yield outcome.before, [*_row(outcome, runner.ledger.arms[key].roles[outcome.before.id], key), None, None]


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
