"""Saying what `ablate` will do, and how long it will take."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from secondthoughts.activations import Arm, Trace
from secondthoughts.experiments.ablation import arms, evaluation
from secondthoughts.experiments.ablation.cohort import Cohort, Size
from secondthoughts.experiments.ablation.runner import TrialRunner, TrialSet, trial_sets
from secondthoughts.experiments.display.phrases import count
from secondthoughts.experiments.display.terminal import duration, say
from secondthoughts.experiments.study.forecast import hardware_of, seconds_for
from secondthoughts.interp.ablation.ablator import tokens_for


def announce(runner: TrialRunner, cohort: Cohort, size: Size, given: Sequence[Arm], sweep: arms.Roles) -> None:
    """Lists the arms and the time. An arm that is not chosen yet is costed by a stand-in."""
    kind = "reversing trace" if cohort.abandoned else "trace"
    names, rounds, tokens = {arm: f"{arm} ({arm.mode})" for arm in given}, [], 0
    if sweep:
        finalists = arms.finalists(evaluation.ranked(sweep, runner, cohort))
        attributed = cohort.choosing[: size.attributed]
        falls = np.array([1.0, 0.0])
        heads, mlps = falls[:, None, None], falls[:, None]
        if not (tokens := runner.tokens_to_attribute(attributed)):
            shares = evaluation.attribution(runner.attributions(attributed))
            heads, mlps = shares.heads, shares.mlps
        names = {evaluation.ranked(finalists, runner, cohort)[0]: "the best finalist (fresh)"}
        names |= {arms.blocking(): f"{arms.blocking()} (replay)"} if runner.can_block else {}
        for arm in arms.top_sites(heads, mlps):
            names[arm] = f"zero the top {'heads' if arm.interventions[0].heads else 'MLPs'} at the answer (replay)"
        rounds = [[TrialSet(sweep, cohort.choosing)], [TrialSet(finalists, cohort.choosing)]]
        say(f"Chosen on {count(len(cohort.choosing), kind)}:")
        for line in _sweep_lines(sweep, len(finalists), attributed):
            say(f"  {line}")
    say(f"Tested on {count(len(cohort.testing), kind)}, with side effects on {len(cohort.bystanders)} others:")
    for arm, name in names.items():
        roles = Counter(arms.controls(arm).values())
        say(f"  {name}, beside {', '.join(f'{n} {role}' if n > 1 else role for role, n in roles.items())}")
    lacking = [runner.lacking(sets) for sets in (*rounds, trial_sets(list(names), cohort))]
    machine = runner.model.machine
    if machine.dtype != "auto" and (others := runner.store.dtypes - {machine.dtype}):
        say(f"Outcomes in {' and '.join(sorted(others))} are reused. Remove {runner.store.folder} to avoid that.")
    if any(lacking):
        tokens += sum(map(tokens_for, lacking)) + runner.tokens_to_fit(chain(*lacking))
        longest = [max((trial.tokens for trial in trials), default=0) for trials in lacking]
        seconds = seconds_for(tokens, sum(longest), runner.checkpoint, hardware_of(machine))
        say(f"That is {tokens:,} tokens, or about {duration(seconds)} if fresh traces are as long as the stored ones.")


def _sweep_lines(sweep: arms.Roles, finalists: int, attributed: Sequence[Trace]) -> list[str]:
    swept = [arm.interventions[0] for arm, role in sweep.items() if role == arms.SWEEP]

    def listed(values: Iterable[object]) -> str:
        return ", ".join(dict.fromkeys(map(str, values)))

    kinds = listed(" ".join(filter(None, [edit.operation, str(edit.direction or "")])) for edit in swept)
    layers = listed(edit.hook.layer for edit in swept)
    return [
        f"a sweep of {len(swept)} fresh arms on the window: {kinds}; layers {layers}; "
        f"strengths {listed(f'{strength:g}' for strength in arms.STRENGTHS)}",
        f"{finalists} finalists, which think on to the end",
        f"attribution to every head and MLP, in {count(len(attributed), 'trace')}",
    ]
