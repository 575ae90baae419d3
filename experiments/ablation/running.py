"""`ablate`: run the suite or the given arms, and store what they find beside the earlier results."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from secondthoughts.activations import Arm, Run
from secondthoughts.experiments.ablation import given
from secondthoughts.experiments.ablation.cohort import Cohort, Size, split_traces
from secondthoughts.experiments.ablation.ledger import Ledger
from secondthoughts.experiments.ablation.result import AblationResult, ArmTest, OutdatedTest
from secondthoughts.experiments.ablation.runner import TrialRunner
from secondthoughts.experiments.ablation.suite.compute import SuiteRunner
from secondthoughts.experiments.ablation.suite.forks import SuiteSize
from secondthoughts.experiments.ablation.table import write_table
from secondthoughts.experiments.rollouts.store import RolloutStore
from secondthoughts.experiments.statistics import Skipped
from secondthoughts.experiments.study import ModelOptions
from secondthoughts.experiments.tracing import locked
from secondthoughts.experiments.tracing.reopening import reopen


def run_given(run: Run, arms: Sequence[Arm], size: Size, dry_run: bool, options: ModelOptions) -> AblationResult:
    """Tests each of the given arms against its controls."""
    with _opened(run, dry_run, options) as (runner, whole):
        cohort, runner.ledger.cohort = whole.within(size), whole.parts
        given.announce(arms, runner, cohort)
        if dry_run:
            return AblationResult()
        return _save(AblationResult(arms=given.measure(arms, runner, cohort)), runner)


def run_suite(run: Run, size: SuiteSize, dry_run: bool, options: ModelOptions) -> AblationResult:
    """Chooses a layer and a strength on some item groups, and tests the reading's direction on others."""
    with _opened(run, dry_run, options) as (runner, _):
        suite = SuiteRunner(runner.store, runner.ledger, runner.model, size)
        suite.announce()
        if dry_run:
            return AblationResult()
        return _save(AblationResult(suite=suite.measure()), runner)


@contextmanager
def _opened(run: Run, dry_run: bool, options: ModelOptions) -> Iterator[tuple[TrialRunner, Cohort]]:
    with nullcontext() if dry_run else locked(run) as writer:
        run = writer.run if writer else run
        model, ledger = reopen(run, options), Ledger.read(run)
        cohort = split_traces(run).after(ledger.cohort, run)
        yield TrialRunner(RolloutStore(run), ledger, model, cohort.fitting), cohort


def _save(found: AblationResult, runner: TrialRunner) -> AblationResult:
    found = found.rounded()
    kept = _beside_earlier(AblationResult.load(runner.run), found, runner)
    AblationResult.save(runner.run, kept)
    write_table(runner, kept.suite)
    return found


def _beside_earlier(earlier: AblationResult | Skipped, found: AblationResult, runner: TrialRunner) -> AblationResult:
    """The report keeps every arm of the user's, and of each arm and the suite the result on the most traces."""

    def traces(test: ArmTest | OutdatedTest) -> int:
        return test.traces if isinstance(test, ArmTest) else 0

    earlier = AblationResult() if isinstance(earlier, Skipped) else earlier
    suites = [result.suite for result in (found, earlier) if result.suite]
    kept: dict[str, ArmTest | OutdatedTest] = {}
    for test in (*earlier.arms, *found.arms):
        if not runner.is_superseded(test.key) and traces(test) >= traces(kept.get(test.key, test)):
            kept[test.key] = test
    return AblationResult(suite=max(suites, key=lambda suite: suite.forks, default=None), arms=list(kept.values()))
