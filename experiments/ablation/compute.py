"""The entry to `ablate`. It is apart from `running.py`, so that the report can import this stage without torch."""

from pathlib import Path
from typing import Unpack

from secondthoughts.activations import Run, UserError
from secondthoughts.activations.errors import validated
from secondthoughts.activations.intervention import Arms, as_arms
from secondthoughts.experiments.ablation import cohort
from secondthoughts.experiments.ablation.result import AblationResult
from secondthoughts.experiments.ablation.suite.forks import QUICK, SuiteSize
from secondthoughts.experiments.study import ModelOptions


def ablate(
    run: Run,
    interventions: Arms = (),
    mode: str = "replay",
    *,
    quick: bool = False,
    traces: int | None = None,
    rollouts: int | None = None,
    horizon: int | None = None,
    controls: str | Path | None = None,
    dry_run: bool = False,
    **options: Unpack[ModelOptions],
) -> AblationResult:
    """Runs the standard suite, or else these interventions, each with its controls, and writes `ablations.csv`.

    The result has the `suite`, or in `arms` a test of each intervention. The same call again resumes. `traces` is the
    most to test on. In the suite, the main arms get so many `rollouts` a fork, every rollout ends `horizon` tokens
    after its fork at the latest, and `controls` is another run of the model that has literal questions. The `options`
    are `dtype`, `device`, `batch_size`, and `model` if that has moved.
    """
    for_suite = {"rollouts": rollouts, "horizon": horizon, "controls": controls}
    asked = {name: value for name, value in for_suite.items() if value is not None}
    if (arms := as_arms(interventions, mode, curve=False)) and asked:
        raise UserError(f"--{next(iter(asked))} is for the standard suite, and not for arms that you give.")
    from secondthoughts.experiments.ablation import running

    if arms:
        size = cohort.QUICK if quick else cohort.STANDARD
        return running.run_given(run, arms, size._replace(testing=traces or size.testing), dry_run, options)
    asked |= {} if traces is None else {"forks": traces}
    suite_size = validated(SuiteSize, dict(QUICK if quick else SuiteSize()) | asked)
    return running.run_suite(run, suite_size, dry_run, options)
