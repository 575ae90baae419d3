"""Measuring on a run whatever its store lacks. The model is loaded only once something does."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

from secondthoughts.activations import Arm, Intervention, Trace
from secondthoughts.activations.digests import digest
from secondthoughts.activations.intervention import FITTED_DIRECTIONS, STATED_DIRECTIONS
from secondthoughts.experiments.ablation import arms
from secondthoughts.experiments.ablation.cohort import Cohort
from secondthoughts.experiments.ablation.ledger import Ledger, StoredArm
from secondthoughts.experiments.backends.local import LocalModel
from secondthoughts.experiments.rollouts.making import Named, make_rollouts
from secondthoughts.experiments.rollouts.store import RolloutStore
from secondthoughts.experiments.stages.label.courses import stated_in
from secondthoughts.interp import Ablator, Outcome
from secondthoughts.interp.ablation import Trial, spans
from secondthoughts.interp.ablation.ablator import divergence, has_divergence, source_of
from secondthoughts.interp.ablation.activations import is_stored
from secondthoughts.interp.ablation.fitting import fitted_at, needs_fit
from secondthoughts.interp.ablation.operations import patch_rows
from secondthoughts.probes.fitting.directions import Stated

MOST_REPLAYED = 24
"""Where a site is not among the run's, only so many traces are fitted on, since each must be replayed."""


@dataclass(frozen=True)
class TrialSet:
    """Some arms, each of which is to be run on the same traces."""

    roles: arms.Roles
    traces: Sequence[Trace]


def trial_sets(tested: Sequence[Arm], cohort: Cohort) -> list[TrialSet]:
    """Returns each arm with its controls, and with the no-op on the bystanders."""
    beside = [arm for arm in tested if arms.has_side_effects(arm)]
    return [TrialSet({arm: arms.TEST} | arms.controls(arm), cohort.testing) for arm in tested] + [
        TrialSet({arm: arms.SIDE_EFFECT, arms.no_op(arm): arms.NO_OP}, cohort.bystanders) for arm in beside
    ]


class TrialRunner:
    """Runs arms on a run's traces, and finds the outcomes that are stored already."""

    def __init__(self, store: RolloutStore, ledger: Ledger, model: LocalModel, fitting: list[Trace]) -> None:
        self.run, self.store, self.ledger, self.fitting = store.run, store, ledger, fitting
        self.model, self.checkpoint = model, model.checkpoint
        self._keys: dict[Arm, str] = {}
        self._traces = {trace.id: trace for trace in self.run.traces}

    @cached_property
    def stated(self) -> Stated:
        """What the sentences of the traces to fit on state."""
        return stated_in(self.run, self.fitting)

    @cached_property
    def ablator(self) -> Ablator:
        return Ablator(self.model.load(), self.fit_on, self.run.traces, self.stated)

    def fit_on(self, intervention: Intervention) -> list[Trace]:
        recording, hook = self.run.manifest.recording, intervention.hook
        recorded = hook.kind == "hook_resid_post" and hook.layer in recording.layers
        return self.fitting if recorded and fitted_at(intervention) in recording.sites else self.fitting[:MOST_REPLAYED]

    def key(self, arm: Arm) -> str:
        """Returns a name for the arm that changes with whatever it is fitted on or read from."""
        if arm not in self._keys:
            used = [trace for edit in filter(needs_fit, arm.interventions) for trace in self.fit_on(edit)]
            used += [self._traces[edit.source] for edit in arm.interventions if edit.source in self._traces]
            contents: list[object] = [file.read_bytes().hex() for file in _files(arm)]
            if any(edit.direction in STATED_DIRECTIONS for edit in arm.interventions):
                contents += [stated.tolist() for stated in self.stated.values()]
            self._keys[arm] = digest(
                [arm.model_dump(exclude_defaults=True), [(t.id, len(t.cuts)) for t in used], contents]
            )
        return self._keys[arm]

    def is_superseded(self, key: str) -> bool:
        """Returns whether its arm would now be fitted or read otherwise, as far as the files that are left tell."""
        entry = self.ledger.arms.get(key)
        return not entry or (all(file.is_file() for file in _files(entry.arm)) and self.key(entry.arm) != key)

    def trial(self, trace: Trace, arm: Arm) -> Trial:
        """Raises `MissingSpan` if the trace, or a patch's source, lacks the arm's tokens."""
        for edit in arm.interventions:
            if edit.operation == "patch":
                patch_rows(edit, trace, source_of(edit, trace, self._traces))
        return Trial(trace, arm)

    def trials(self, sets: Iterable[TrialSet]) -> list[Trial]:
        """Returns the trials whose traces have the tokens that their arms need."""
        trials = []
        for pair in dict.fromkeys(pair for trial_set in sets for pair in product(trial_set.traces, trial_set.roles)):
            with suppress(spans.MissingSpan):
                trials.append(self.trial(*pair))
        return trials

    def outcomes(self, arm: Arm, traces: Sequence[Trace]) -> list[Outcome]:
        return self._found(self.key(arm), self.trials([TrialSet({arm: ""}, traces)]))

    def current_outcomes(self) -> list[tuple[str, Outcome]]:
        """Returns every outcome with its key, unless its fit is superseded or further cuts have moved its window."""
        found = []
        for key, entry in self.ledger.arms.items():
            if not self.is_superseded(key):
                traces = [self._traces[id_] for id_ in sorted(entry.roles) if id_ in self._traces]
                trials = self.trials([TrialSet({entry.arm: ""}, traces)])
                found += [(key, outcome) for outcome in self._found(key, trials)]
        return found

    def _found(self, key: str, trials: Iterable[Trial]) -> list[Outcome]:
        afters = {trial: self.store.stored.get(_name(key, trial)) for trial in trials}
        return [Outcome(trial.trace, trial.arm, after) for trial, after in afters.items() if after]

    def lacking(self, sets: Iterable[TrialSet]) -> Named:
        names = {trial: _name(self.key(trial.arm), trial) for trial in self.trials(sets)}
        return {trial: name for trial, name in names.items() if name not in self.store.stored}

    def tokens_to_fit(self, trials: Iterable[Trial]) -> int:
        fitted = filter(needs_fit, {edit for trial in trials for edit in trial.arm.interventions})
        replays = {
            (trace, fitted_at(edit))
            for edit in fitted
            for trace in self.fit_on(edit)
            if not is_stored(trace, edit.hook, fitted_at(edit))
        }
        return sum(trace.thinking_tokens for trace, _ in replays)

    def measure(self, title: str, sets: Sequence[TrialSet]) -> None:
        """Runs the trials that have no stored outcome, and stores theirs."""
        for trial_set in sets:
            for arm, role in trial_set.roles.items():
                entry = self.ledger.arms.setdefault(self.key(arm), StoredArm(arm=arm))
                entry.roles |= {trace.id: role for trace in trial_set.traces}
        self.ledger.write(self.run)
        if named := self.lacking(sets):
            make_rollouts(title, named, self.store, self.model, self.ablator)

    def divergence(self, arm: Arm) -> float | None:
        known = self.ledger.divergences
        if has_divergence(arm) and self.key(arm) not in known:
            known[self.key(arm)] = divergence(self.ablator, arm)
            self.ledger.write(self.run)
        return known.get(self.key(arm))


def _files(arm: Arm) -> list[Path]:
    named = [edit.direction for edit in arm.interventions if isinstance(edit.direction, str)]
    return [Path(name) for name in named if name not in FITTED_DIRECTIONS]


def _name(key: str, trial: Trial) -> str:
    """Returns the name of a trial's outcome. It has a hash of the tokens that the arm changes and keeps."""
    stretches = [*trial.spans, *(mask.hidden for mask in trial.masks)]
    # Further cuts change what a patch takes.
    cuts = [len(trial.trace.cuts) for edit in trial.arm.interventions if edit.operation == "patch"]
    place = digest([trial.kept, trial.stop, [span and (span.start, span.stop) for span in stretches], *cuts])
    return f"{key} {place[:8]} {trial.trace.id}"
