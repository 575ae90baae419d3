"""Arms that the user gives: checking them, saying what they will take, and testing them."""

from collections import Counter
from collections.abc import Sequence

from secondthoughts.activations import Arm, UserError
from secondthoughts.activations.intervention import STATED_DIRECTIONS
from secondthoughts.experiments.ablation import arms, evaluation
from secondthoughts.experiments.ablation.cohort import Cohort
from secondthoughts.experiments.ablation.result import ArmTest, OutdatedTest
from secondthoughts.experiments.ablation.runner import TrialRunner, TrialSet, trial_sets
from secondthoughts.experiments.display.phrases import count
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.rollouts.making import say_cost
from secondthoughts.experiments.study import Study
from secondthoughts.interp.ablation.ablator import check_fit
from secondthoughts.interp.ablation.fitting import needs_fit
from secondthoughts.interp.models.checkpoint import Checkpoint


def check_study(study: Study) -> None:
    """Checks a study's arms before any tracing, but for saved probes, which the run may be about to make."""
    checkpoint = Checkpoint.open(study.model, study.protocol)
    for edit in (edit for arm in study.interventions for edit in arm.interventions):
        if not edit.saved_probe:
            check_fit(edit, checkpoint.shape, None)


def announce(given: Sequence[Arm], runner: TrialRunner, cohort: Cohort) -> None:
    """Lists the arms and the time, and refuses what can be refused before the model is loaded."""
    for arm in given:
        _check(arm, runner, cohort)
    tested = count(len(cohort.testing), "reversing trace" if cohort.abandoned else "trace")
    say(f"Tested on {tested}, with side effects on {len(cohort.bystanders)} others:")
    for arm in given:
        roles = Counter(arms.controls(arm).values())
        say(f"  {arm} ({arm.mode}), beside {', '.join(f'{n} {role}' if n > 1 else role for role, n in roles.items())}")
    trials = runner.lacking(trial_sets(given, cohort))
    say_cost([trials], runner.store, runner.model, runner.tokens_to_fit(trials))


def measure(given: Sequence[Arm], runner: TrialRunner, cohort: Cohort) -> list[ArmTest | OutdatedTest]:
    """Runs the arms and their controls, and returns a test of each that some trace has the tokens for."""
    runner.measure("The tests and their controls", trial_sets(given, cohort))
    placed = [arm for arm in given if runner.outcomes(arm, cohort.testing)]
    return [evaluation.evaluate(arm, runner, cohort, len(given)) for arm in placed]


def _check(arm: Arm, runner: TrialRunner, cohort: Cohort) -> None:
    if all(edit.operation == "none" or edit.random for edit in arm.interventions):
        raise UserError(f"`{arm}` is a control, and `ablate` adds those itself. Give the intervention to test.")
    for edit in arm.interventions:
        check_fit(edit, runner.checkpoint.shape, runner.checkpoint.info)
        if needs_fit(edit) and not cohort.fitting:
            raise UserError(f"`{edit}` is fitted on other item groups than it is tested on, and the run has just one.")
        if edit.direction == "difference" and not cohort.fits_a_reversal:
            raise UserError("No trace to fit on has a reversal, which `difference` needs. Try direction=probe.")
        if edit.direction in STATED_DIRECTIONS and not any(stated.any() for stated in runner.stated.values()):
            raise UserError(f"No trace to fit on states a reading, which `{edit}` needs. See `secondthoughts label`.")
    if not runner.trials([TrialSet({arm: arms.TEST}, cohort.testing)]):
        runner.trial(cohort.testing[0], arm)  # raises, and names what the trace lacks
