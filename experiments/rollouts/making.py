"""Running the rollouts that a run lacks, in one batch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from secondthoughts.activations import Recording, RunWriter
from secondthoughts.experiments.backends.local import LocalModel
from secondthoughts.experiments.display.progress import Meter
from secondthoughts.experiments.display.terminal import duration, say
from secondthoughts.experiments.rollouts.store import ROLLOUTS, Rollout, RolloutStore
from secondthoughts.experiments.study.forecast import hardware_of, seconds_for
from secondthoughts.interp import Ablator
from secondthoughts.interp.ablation import Trial
from secondthoughts.interp.ablation.ablator import tokens_for

Named = Mapping[Trial, str]
"""Trials, with the names under which their outcomes are stored."""


def lacking(store: RolloutStore, rollouts: Iterable[Rollout]) -> dict[Trial, str]:
    """Returns a trial for each distinct rollout that is not stored."""
    distinct = {rollout.name: rollout for rollout in rollouts if rollout not in store}
    return {Trial(rollout.trace, rollout.arm): name for name, rollout in distinct.items()}


def make_rollouts(title: str, named: Named, store: RolloutStore, model: LocalModel, ablator: Ablator) -> None:
    """Runs the trials. Each outcome is on disk within seconds."""
    manifest, trials = store.run.manifest, list(named)
    names = {(trial.trace, trial.arm): name for trial, name in named.items()}
    inner = manifest.model_copy(update={"recording": Recording.ends_only(manifest.sampling)})
    items = list({trial.trace.item.id: trial.trace.item for trial in trials}.values())
    recording, batch_size = Recording(cut_every=manifest.recording.cut_every), model.machine.batch_size
    # Fitting takes a while, which the meter would count.
    ablator.fitter.gather(edit for trial in trials for edit in trial.arm.interventions)
    say(f"{title}:")
    with RunWriter(store.folder, inner, items) as writer, Meter(len(trials), tokens_for(trials)) as meter:
        outcomes = ablator.run_trials(trials, manifest.sampling, recording, batch_size=batch_size, on_step=meter.step)
        for outcome in meter.count(outcomes):
            name = names[outcome.before, outcome.arm]
            store.stored[name] = replace(outcome.after, condition=name)
            writer.add(store.stored[name])
    store.inner = store.run.inner(ROLLOUTS)


def say_cost(rounds: Sequence[Named], store: RolloutStore, model: LocalModel, further_tokens: int = 0) -> None:
    """Says how many tokens the model reads for some rounds of trials and besides them, and how long that takes."""
    machine = model.machine
    if machine.dtype != "auto" and (others := store.dtypes - {machine.dtype}):
        say(f"Outcomes in {' and '.join(sorted(others))} are reused. Remove {store.folder} to avoid that.")
    if any(rounds):
        tokens = further_tokens + sum(tokens_for(list(trials)) for trials in rounds)
        longest = [max((trial.tokens for trial in trials), default=0) for trials in rounds]
        seconds = seconds_for(tokens, sum(longest), model.checkpoint, hardware_of(machine), machine.batch_size)
        say(f"That is {tokens:,} tokens, or about {duration(seconds)} if fresh traces are as long as the stored ones.")
