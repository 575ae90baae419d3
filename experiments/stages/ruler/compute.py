"""What `ruler` measured, and how well it agrees with the run's forced answers."""

from collections.abc import Container, Iterator, Mapping
from typing import Self

import numpy as np
from pydantic import BaseModel, ValidationError

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.activations.files import write_text
from secondthoughts.experiments.stages.ruler.result import Continued, CueAgreement, RulerResult
from secondthoughts.experiments.statistics import Estimate, Skipped, pearson, share

FILE = "ruler.json"
STRETCHES = {"anywhere": (-1, 1), "early": (-1, 3 / 8), "midway": (3 / 8, 5 / 8), "late": (5 / 8, 1)}
"""Where a continuation sets out, as shares of the trace: after the first, and up to the second."""
ORDERS = ("options listed in order", "options listed in reverse")


class Cued(BaseModel):
    """One trace's answers, as other cues force them."""

    cuts: list[int]
    logprobs: dict[str, list[list[float]]]
    """Each cue's log-probabilities, as [cut][option]."""


class Continuation(BaseModel):
    """The answer that the model came to when it thought on freely from a cut."""

    trace: str
    cut: int
    sample: int
    answer: str
    """As written, or as forced at its end where none was."""


class Measurements(BaseModel):
    """All that `ruler` has measured. It is kept by trace, so it stays true as the run grows."""

    cued: dict[str, Cued] = {}
    continuations: list[Continuation] = []

    @classmethod
    def load(cls, run: Run) -> Self:
        try:
            return cls.model_validate_json((run.path / FILE).read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError as error:
            raise UserError(f"{run.path / FILE} is damaged. Delete it, and run `secondthoughts ruler`.") from error

    def among(self, trace_ids: Container[str]) -> Self:
        return type(self)(
            cued={id_: cued for id_, cued in self.cued.items() if id_ in trace_ids},
            continuations=[continuation for continuation in self.continuations if continuation.trace in trace_ids],
        )

    def save(self, run: Run) -> None:
        write_text(run.path / FILE, self.model_dump_json())


def agreement(run: Run) -> RulerResult | Skipped:
    """Returns how well the run's forced answers agree with the stored measurements."""
    traces = {trace.id: trace for trace in run.traces}
    measured = Measurements.load(run).among(traces)  # the folder may have gained traces since the run was opened
    if not measured.cued:
        advice = "`secondthoughts ruler` does that."
        return Skipped(skipped=f"The forced answers have not been checked against others. {advice}")
    return RulerResult(
        traces=len(measured.cued),
        cues=[_cue(measured, name, traces) for name in next(iter(measured.cued.values())).logprobs],
        orders=_orders(measured, traces),
        continuations=list(_continuations(measured, traces)),
    ).rounded()


def _cue(measured: Measurements, name: str, traces: Mapping[str, Trace]) -> CueAgreement:
    same, ours, theirs, masses, groups = [], [], [], [], []
    for id_, cued in measured.cued.items():
        trace, logprobs = traces[id_], np.array(cued.logprobs[name])
        stored = trace.option_logprobs[np.searchsorted(trace.cuts, cued.cuts)]
        same += list(logprobs.argmax(axis=1) == stored.argmax(axis=1))
        ours += list(trace.item.log_odds(stored))
        theirs += list(trace.item.log_odds(logprobs))
        masses += list(np.exp(logprobs).sum(axis=1))
        groups += [trace.item.group] * len(cued.cuts)
    r = pearson(np.array(theirs), np.array(ours), groups)
    return CueAgreement(cue=name, cuts=len(same), same=share(same, groups), r=r, median_option_mass=np.median(masses))


def _orders(measured: Measurements, traces: Mapping[str, Trace]) -> Estimate:
    answers = [np.argmax([cued.logprobs[name] for name in ORDERS], axis=-1) for cued in measured.cued.values()]
    groups = [traces[id_].item.group for id_, cued in measured.cued.items() for _ in cued.cuts]
    return share(np.equal(*np.hstack(answers)), groups)


def _continuations(measured: Measurements, traces: Mapping[str, Trace]) -> Iterator[Continued]:
    same = np.array([row.answer == traces[row.trace].forced_answer_at(row.cut) for row in measured.continuations])
    groups = np.array([traces[row.trace].item.group for row in measured.continuations])
    starts = np.array([row.cut / traces[row.trace].thinking_tokens for row in measured.continuations])
    for name, (after, until) in STRETCHES.items():
        if (kept := (after < starts) & (starts <= until)).any():
            yield Continued(start=name, count=int(kept.sum()), same=share(same[kept], groups[kept].tolist()))
