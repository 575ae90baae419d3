"""`ablate`: choose arms on some items, and test them beside their controls on others."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from secondthoughts.activations import Arm, Run, UserError
from secondthoughts.activations.intervention import FITTED_DIRECTIONS
from secondthoughts.experiments.ablation import arms, evaluation
from secondthoughts.experiments.ablation.cohort import Cohort, Size, split_traces
from secondthoughts.experiments.ablation.listing import announce
from secondthoughts.experiments.ablation.result import (
    AblationResult,
    ArmTest,
    Attribution,
    Candidate,
    OutdatedTest,
    Suite,
)
from secondthoughts.experiments.ablation.runner import TrialRunner, TrialSet, trial_sets
from secondthoughts.experiments.ablation.store import OutcomeStore
from secondthoughts.experiments.ablation.table import write_table
from secondthoughts.experiments.statistics import Skipped
from secondthoughts.experiments.study import ModelOptions, Study
from secondthoughts.experiments.tracing import locked
from secondthoughts.experiments.tracing.reopening import reopen
from secondthoughts.interp.ablation.ablator import check_fit
from secondthoughts.interp.ablation.fitting import needs_fit
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.probes.features import nearest_layers


def run_ablations(run: Run, given: Sequence[Arm], size: Size, dry_run: bool, options: ModelOptions) -> AblationResult:
    """Tests the given arms, or with none the suite's. It stores what it finds beside the earlier results."""
    with nullcontext() if dry_run else locked(run) as writer:
        run = writer.run if writer else run
        model, store = reopen(run, options), OutcomeStore(run)
        whole = split_traces(run).after(store.ledger.cohort, run)
        cohort, store.ledger.cohort = whole.within(size), whole.parts
        sweep = {} if given else _sweep(run, cohort, model.checkpoint)
        runner = TrialRunner(store, model, cohort.fitting)
        for arm in given:
            _check(arm, runner, cohort)
        announce(runner, cohort, size, given, sweep)
        if dry_run:
            return AblationResult()
        if given:
            found = AblationResult(arms=_test(given, runner, cohort)).rounded()
        else:
            found = AblationResult(suite=_suite(runner, cohort, size, sweep)).rounded()
        AblationResult.save(run, _beside_earlier(AblationResult.load(run), found, runner))
        write_table(runner)
    return found


def check_study(study: Study) -> None:
    """Checks a study's arms before any tracing, but for saved probes, which the run may be about to make."""
    checkpoint = Checkpoint.open(study.model, study.protocol)
    for edit in (edit for arm in study.interventions for edit in arm.interventions):
        if not str(edit.direction).endswith(".h5"):
            check_fit(edit, checkpoint.shape, None)


def _check(arm: Arm, runner: TrialRunner, cohort: Cohort) -> None:
    """Refuses what can be refused before the model is loaded."""
    if all(edit.operation == "none" or edit.random for edit in arm.interventions):
        raise UserError(f"`{arm}` is a control, and `ablate` adds those itself. Give the intervention to test.")
    for edit in arm.interventions:
        check_fit(edit, runner.checkpoint.shape, runner.checkpoint.info)
        if needs_fit(edit) and not cohort.fitting:
            raise UserError(f"`{edit}` is fitted on other item groups than it is tested on, and the run has just one.")
        if edit.direction == "difference" and not cohort.fits_a_reversal:
            raise UserError("No trace to fit on has a reversal, which `difference` needs. Try direction=probe.")
    if not runner.trials([TrialSet({arm: arms.TEST}, cohort.testing)]):
        runner.trial(cohort.testing[0], arm)  # raises, and names what the trace lacks


def _sweep(run: Run, cohort: Cohort, checkpoint: Checkpoint) -> arms.Roles:
    if not cohort.choosing:
        raise UserError(
            "The suite chooses its arms on some item groups and tests them on others. The run has just one."
        )
    count = checkpoint.shape.n_layers
    layers = nearest_layers(run.manifest.recording.layers or range(count), count, arms.DEPTHS)
    holds = np.concatenate([trace.log_odds > 0 for trace in cohort.fitting])
    directions = FITTED_DIRECTIONS if cohort.abandoned else ("probe",)
    return arms.sweep(layers, directions, erase=len(set(holds)) > 1)


def _suite(runner: TrialRunner, cohort: Cohort, size: Size, sweep: arms.Roles) -> Suite:
    def choose(title: str, roles: arms.Roles) -> list[Candidate]:
        runner.measure(title, [TrialSet(roles, cohort.choosing)])
        return [evaluation.candidate(arm, role, runner.outcomes(arm, cohort.choosing)) for arm, role in roles.items()]

    swept = choose("The sweep", sweep)
    final_arms = arms.finalists(evaluation.ranked(sweep, runner, cohort))
    finalists = choose("The finalists", final_arms)
    best = evaluation.ranked(final_arms, runner, cohort)[0]
    tested = [best, arms.blocking()] if runner.can_block else [best]
    shares: Attribution | Skipped
    try:
        shares = evaluation.attribution(runner.attributions(cohort.choosing[: size.attributed]))
        tested += arms.top_sites(shares.heads, shares.mlps)
    except UserError as error:
        shares = Skipped(skipped=str(error))
    return Suite(
        fitted_on=len(runner.fit_on(best.interventions[0])),
        chosen_on=len(cohort.choosing),
        tested_on=len(cohort.testing),
        cancelled=cohort.abandoned,
        sweep=swept,
        finalists=finalists,
        attribution=shares,
        tests=_test(tested, runner, cohort),
    )


def _test(tested: Sequence[Arm], runner: TrialRunner, cohort: Cohort) -> list[ArmTest | OutdatedTest]:
    runner.measure("The tests and their controls", trial_sets(tested, cohort))
    placed = [arm for arm in tested if runner.outcomes(arm, cohort.testing)]
    return [evaluation.evaluate(arm, runner, cohort, len(tested)) for arm in placed]


def _beside_earlier(earlier: AblationResult | Skipped, found: AblationResult, runner: TrialRunner) -> AblationResult:
    """The report keeps every arm of the user's, and of each arm and the suite the result on the most traces."""

    def traces(test: ArmTest | OutdatedTest) -> int:
        return test.traces if isinstance(test, ArmTest) else 0

    def tested_on(suite: Suite) -> int:
        return suite.tested_on if any(map(traces, suite.tests)) else 0

    earlier = AblationResult() if isinstance(earlier, Skipped) else earlier
    suites = [result.suite for result in (found, earlier) if result.suite]
    kept: dict[str, ArmTest | OutdatedTest] = {}
    for test in (*earlier.arms, *found.arms):
        if not runner.is_superseded(test.key) and traces(test) >= traces(kept.get(test.key, test)):
            kept[test.key] = test
    return AblationResult(suite=max(suites, key=tested_on, default=None), arms=list(kept.values()))
