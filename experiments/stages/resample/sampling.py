"""Making the rollouts of `resample`: an even first round, and a second that goes where the outcome is uncertain."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from itertools import chain

import numpy as np
from jaxtyping import Float, Int

from secondthoughts.activations import Arm, Run, Trace, UserError
from secondthoughts.experiments.backends.local import LocalModel
from secondthoughts.experiments.display.phrases import count
from secondthoughts.experiments.display.terminal import duration, say
from secondthoughts.experiments.rollouts.making import lacking, make_rollouts
from secondthoughts.experiments.rollouts.store import Rollout, RolloutStore
from secondthoughts.experiments.stages.resample import allocation
from secondthoughts.experiments.stages.resample.importance import Resampled, boundaries_of, rollout_from
from secondthoughts.experiments.stages.resample.result import ResampleResult
from secondthoughts.experiments.stages.resample.summary import save_result
from secondthoughts.experiments.statistics import Skipped
from secondthoughts.experiments.study import ModelOptions
from secondthoughts.experiments.study.forecast import hardware_of, seconds_for
from secondthoughts.experiments.tracing import locked
from secondthoughts.experiments.tracing.reopening import reopen
from secondthoughts.interp import Ablator

USUAL_ROLLOUTS = 8
LEAST_COST = 32
"""In tokens. A rollout from a trace's last sentences may well think on, and must not seem free."""


def run_resampling(
    run: Run, choose: Callable[[Run], list[Trace]], budget: int | None, dry_run: bool, options: ModelOptions
) -> ResampleResult | Skipped:
    with nullcontext() if dry_run else locked(run) as writer:
        run = writer.run if writer else run
        model = reopen(run, options)
        resampler = Resampler(RolloutStore(run), model, choose(run), budget)
        resampler.announce()
        if dry_run:
            return Skipped(skipped="This was a dry run.")
        resampled, tokens = resampler.measure()
        return save_result(resampler.store, resampled, tokens, resampler.budget)


def _forced_at(trace: Trace, cut: int) -> Rollout:
    """Returns a rollout that ends where it starts, for the sake of its forced answer."""
    return Rollout(trace, Arm(mode="fresh", start=cut, stop=cut, curve=False))


class Resampler:
    """Plans and runs the rollouts from every boundary of some traces."""

    def __init__(self, store: RolloutStore, model: LocalModel, traces: Sequence[Trace], budget: int | None) -> None:
        self.store, self.model, self.traces = store, model, traces
        self.boundaries = [(trace, cut) for trace in traces for cut in boundaries_of(trace)]
        lengths = [trace.thinking_tokens + len(trace.answer_ids) - cut for trace, cut in self.boundaries]
        self.costs: Float[np.ndarray, " boundary"] = np.maximum(lengths, LEAST_COST).astype(float)
        """What a rollout from each boundary is expected to generate."""
        self.budget = budget or int(USUAL_ROLLOUTS * self.costs.sum())
        if self.budget < (least := int(allocation.FEWEST * self.costs.sum())):
            raise UserError(
                f"{allocation.FEWEST} rollouts from each of these {len(self.boundaries)} boundaries take about "
                f"{least:,} tokens. Raise --budget, or take fewer traces."
            )
        self.first = allocation.first_round(self.costs, self.budget)

    def announce(self) -> None:
        say(
            f"{count(len(self.traces), 'trace')} with {len(self.boundaries)} sentence boundaries, under a budget of "
            f"{self.budget:,} generated tokens. Each boundary gets {self.first} rollouts, and the rest go where the "
            "outcome is uncertain."
        )
        spent = 0
        for trace, cut in self.boundaries:
            number = 0
            while (rollout := rollout_from(trace, cut, number)) in self.store:
                spent, number = spent + generated(self.store[rollout], cut), number + 1
        if (left := self.budget - spent) > self.costs.max():
            machine, tail = self.model.machine, 2 * int(self.costs.max())
            seconds = seconds_for(left, tail, self.model.checkpoint, hardware_of(machine), machine.batch_size)
            say(f"Up to {left:,} tokens are still to make, in about {duration(seconds)}.")

    def measure(self) -> tuple[list[Resampled], int]:
        """Returns the traces with their rollouts, and the tokens that those generated."""
        counts = np.full(len(self.boundaries), self.first)
        forced = [_forced_at(trace, cut) for trace, cut in self.boundaries if cut not in trace.cuts]
        self._make("The first round", chain(self._rollouts(counts), forced))
        variance = [
            allocation.variances(np.array([sum(found.hits(each)) for each in found.rollouts.values()]), self.first)
            for found in self._resampled(counts)
        ]
        # Rollouts may run longer or shorter than their stored trace, so the rest is planned at their real price.
        spent = self._tokens(counts)
        costs = self.costs * max(spent, 1) / (self.first * self.costs.sum())
        counts = allocation.allocate(self.first, np.concatenate(variance), costs, self.budget - spent)
        self._make("The second round", self._rollouts(counts))
        return self._resampled(counts), self._tokens(counts)

    def _rollouts(self, counts: Int[np.ndarray, " boundary"]) -> list[Rollout]:
        return [rollout_from(*at, n) for at, most in zip(self.boundaries, counts, strict=True) for n in range(most)]

    def _make(self, title: str, rollouts: Iterable[Rollout]) -> None:
        if named := lacking(self.store, rollouts):
            make_rollouts(title, named, self.store, self.model, Ablator(self.model.load()))

    def _tokens(self, counts: Int[np.ndarray, " boundary"]) -> int:
        return sum(generated(self.store[rollout], rollout.arm.start or 0) for rollout in self._rollouts(counts))

    def _resampled(self, counts: Int[np.ndarray, " boundary"]) -> list[Resampled]:
        rollouts: dict[Trace, dict[int, list[Trace]]] = {trace: {} for trace in self.traces}
        for rollout in self._rollouts(counts):
            rollouts[rollout.trace].setdefault(rollout.arm.start or 0, []).append(self.store[rollout])
        return [
            Resampled(trace, by_cut, {cut: self._log_odds(trace, cut) for cut in by_cut})
            for trace, by_cut in rollouts.items()
        ]

    def _log_odds(self, trace: Trace, cut: int) -> float:
        measured = trace if cut in trace.cuts else self.store[_forced_at(trace, cut)]
        return float(measured.log_odds_at(np.array([cut]))[0])


def generated(rollout: Trace, cut: int) -> int:
    """Returns how many tokens of thinking and answer a rollout from this cut has made."""
    return rollout.thinking_tokens - cut + len(rollout.answer_ids)
