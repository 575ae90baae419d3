"""The rollouts of a run. They are a run of their own inside it, so they resume, and `label` can label them."""

from dataclasses import dataclass
from functools import cached_property

from secondthoughts.activations import Arm, Run, Trace
from secondthoughts.activations.digests import digest
from secondthoughts.activations.residuals import HeldResiduals
from secondthoughts.activations.storage.shards import read_trace_shard
from secondthoughts.probes.readout.signals import final_answer

ROLLOUTS = "rollouts"
EARLIER_SHARDS = "ablations/*.h5"
"""Where a run of format 1 has its outcomes."""
KEPT_MASS = 0.5
"""An arm that leaves the options a smaller share of their probability has broken the answer."""


def still_answers(before: Trace, after: Trace) -> bool:
    """Returns whether a rollout answers at all: in writing, or with half of the probability that the options had."""
    if after.item.is_free:
        return bool(after.answer or after.forced_answer)
    return bool(after.answer or after.option_mass[-1] >= KEPT_MASS * before.option_mass[-1])


def answer_of(before: Trace, after: Trace) -> str:
    """Returns a rollout's written answer or else its forced one, or "" if it no longer answers."""
    return final_answer(after) if still_answers(before, after) else ""


@dataclass(frozen=True, eq=False)
class Rollout:
    """An arm on a stored trace, which may not have been run yet."""

    trace: Trace
    arm: Arm
    fit: str = ""
    """A hash of whatever the arm is fitted on."""

    @cached_property
    def name(self) -> str:
        """The `condition` of the stored outcome. It does not give the arm away, so a labeller is blind to that."""
        return f"{digest([self.arm.model_dump(exclude_defaults=True), self.fit])} {self.trace.id}"


class RolloutStore:
    """A run's stored outcomes, by name."""

    def __init__(self, run: Run) -> None:
        self.run, self.folder = run, run.path / ROLLOUTS
        self.inner = run.inner(ROLLOUTS)
        items = {item.id: item for item in (*run.items, *run.withdrawn)}
        shards = sorted(run.path.glob(EARLIER_SHARDS))
        earlier = [trace for shard in shards for trace in read_trace_shard(shard, items, HeldResiduals(), run.manifest)]
        self.stored = {trace.condition: trace for trace in (*earlier, *(self.inner.traces if self.inner else ()))}

    def __contains__(self, rollout: Rollout) -> bool:
        return rollout.name in self.stored

    def __getitem__(self, rollout: Rollout) -> Trace:
        return self.stored[rollout.name]

    @property
    def dtypes(self) -> set[str]:
        return {trace.dtype for trace in self.stored.values()}
