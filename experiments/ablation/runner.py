"""Measuring on a run whatever its store lacks. The model is loaded only once something does."""

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

from secondthoughts.activations import Arm, Intervention, Recording, Trace
from secondthoughts.activations.digests import digest
from secondthoughts.activations.intervention import FITTED_DIRECTIONS, WINDOW
from secondthoughts.experiments.ablation import arms
from secondthoughts.experiments.ablation.cohort import Cohort
from secondthoughts.experiments.ablation.store import OutcomeStore, StoredArm, TraceAttribution
from secondthoughts.experiments.backends.local import LocalModel
from secondthoughts.experiments.display.progress import Meter
from secondthoughts.experiments.display.terminal import say
from secondthoughts.interp import Ablator, Outcome, TransformerLens
from secondthoughts.interp.ablation import Trial, spans
from secondthoughts.interp.ablation.ablator import divergence, has_divergence, source_of, tokens_for
from secondthoughts.interp.ablation.activations import is_stored
from secondthoughts.interp.ablation.fitting import fitted_at, needs_fit
from secondthoughts.interp.ablation.operations import patch_rows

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

    def __init__(self, store: OutcomeStore, model: LocalModel, fitting: list[Trace]) -> None:
        self.run, self.store, self.fitting = store.run, store, fitting
        self.model, self.checkpoint = model, model.checkpoint
        self._keys: dict[Arm, str] = {}
        self._traces = {trace.id: trace for trace in self.run.traces}

    @cached_property
    def ablator(self) -> Ablator:
        return Ablator(self.model.load(), self.fit_on, self.run.traces)

    def fit_on(self, intervention: Intervention) -> list[Trace]:
        recording, hook = self.run.manifest.recording, intervention.hook
        recorded = hook.kind == "hook_resid_post" and hook.layer in recording.layers
        return self.fitting if recorded and fitted_at(intervention) in recording.sites else self.fitting[:MOST_REPLAYED]

    def key(self, arm: Arm) -> str:
        """Returns a name for the arm that changes with whatever it is fitted on or read from."""
        if arm not in self._keys:
            used = [trace for edit in filter(needs_fit, arm.interventions) for trace in self.fit_on(edit)]
            used += [self._traces[edit.source] for edit in arm.interventions if edit.source in self._traces]
            contents = [file.read_bytes().hex() for file in _files(arm)]
            self._keys[arm] = digest(
                [arm.model_dump(exclude_defaults=True), [(t.id, len(t.cuts)) for t in used], contents]
            )
        return self._keys[arm]

    def is_superseded(self, key: str) -> bool:
        """Returns whether its arm would now be fitted or read otherwise, as far as the files that are left tell."""
        entry = self.store.ledger.arms.get(key)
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
        found = (self.store.find(self.key(arm), trial) for trial in self.trials([TrialSet({arm: ""}, traces)]))
        return [outcome for outcome in found if outcome]

    def lacking(self, sets: Iterable[TrialSet]) -> list[Trial]:
        return [trial for trial in self.trials(sets) if not self.store.find(self.key(trial.arm), trial)]

    @property
    def can_block(self) -> bool:
        """Only the packed engine can. A model may yet fail its check on loading, and is then refused by name."""
        return not self.checkpoint.shape.recurrent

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
                entry = self.store.ledger.arms.setdefault(self.key(arm), StoredArm(arm=arm))
                entry.roles |= {trace.id: role for trace in trial_set.traces}
        self.store.save_ledger()
        if not (trials := self.lacking(sets)):
            return
        ablator = self.ablator
        say(f"{title}:")
        with Meter(len(trials), tokens_for(trials)) as meter:

            def step(tokens: int) -> None:
                meter.step(tokens)
                self.store.write_if_due()

            sampling, batch_size = self.run.manifest.sampling, self.model.machine.batch_size
            recording = Recording(cut_every=self.run.manifest.recording.cut_every)
            with closing(self.store):
                outcomes = ablator.run_trials(trials, sampling, recording, batch_size=batch_size, on_step=step)
                for outcome in meter.count(outcomes):
                    self.store.add(self.key(outcome.arm), outcome)

    def divergence(self, arm: Arm) -> float | None:
        known = self.store.ledger.divergences
        if has_divergence(arm) and self.key(arm) not in known:
            known[self.key(arm)] = divergence(self.ablator, arm)
            self.store.save_ledger()
        return known.get(self.key(arm))

    def tokens_to_attribute(self, traces: Sequence[Trace]) -> int:
        lacking = [trace for trace in traces if _name(trace) not in self.store.ledger.attributions]
        return sum(len(trace.prompt_ids) + cut for trace in lacking for cut in _around(trace))

    def attributions(self, traces: Sequence[Trace]) -> list[TraceAttribution]:
        """Returns the attribution at the two ends of each trace's window."""
        known = self.store.ledger.attributions
        if lacking := [trace for trace in traces if _name(trace) not in known]:
            say("Attribution to heads and MLPs.")
            library = TransformerLens(self.ablator.model)
            for trace in lacking:
                both = [library.attribute(trace, cut) for cut in _around(trace)]
                known[_name(trace)] = TraceAttribution(
                    heads=[end.heads.astype(float).round(4).tolist() for end in both],
                    mlps=[end.mlps.astype(float).round(4).tolist() for end in both],
                    log_odds=[end.log_odds for end in both],
                )
                self.store.save_ledger()
        return [known[_name(trace)] for trace in traces]


def _files(arm: Arm) -> list[Path]:
    named = [edit.direction for edit in arm.interventions if isinstance(edit.direction, str)]
    return [Path(name) for name in named if name not in FITTED_DIRECTIONS]


def _around(trace: Trace) -> tuple[int, int]:
    window = spans.window(trace, WINDOW)
    return window.start, min(window.stop, trace.thinking_tokens)


def _name(trace: Trace) -> str:
    return "{} {}:{}".format(trace.id, *_around(trace))
