"""The entry to `ablate`. It is apart from `suite.py`, so that the report can import this stage without torch."""

from typing import Unpack

from secondthoughts.activations import Run
from secondthoughts.activations.intervention import Arms, as_arms
from secondthoughts.experiments.ablation.cohort import QUICK, STANDARD
from secondthoughts.experiments.ablation.result import AblationResult
from secondthoughts.experiments.study import ModelOptions


def ablate(
    run: Run,
    interventions: Arms = (),
    mode: str = "replay",
    *,
    quick: bool = False,
    traces: int | None = None,
    dry_run: bool = False,
    **options: Unpack[ModelOptions],
) -> AblationResult:
    """Runs the standard suite, or else these interventions, each with its controls, and writes `ablations.csv`.

    The result has the `suite`, or in `arms` a test of each intervention. The same call again resumes. `traces` is the
    most to test on, and the `options` are `dtype`, `device`, `batch_size`, and `model` if that has moved.
    """
    size = QUICK if quick else STANDARD
    arms = as_arms(interventions, mode, curve=False)
    from secondthoughts.experiments.ablation.suite import run_ablations

    return run_ablations(run, arms, size._replace(testing=traces or size.testing), dry_run, options)
