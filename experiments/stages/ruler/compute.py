"""What `ruler` measured, and how well it agrees with the run's forced answers."""

from collections.abc import Container, Mapping
from typing import Self

import numpy as np
from pydantic import BaseModel, ValidationError

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.activations.files import write_text
from secondthoughts.experiments.stages.results import Result
from secondthoughts.experiments.statistics.intervals import Estimate, pearson, share

RULER = "ruler.json"
STRETCHES = {"early": 3 / 8, "midway": 5 / 8, "late": 1}
ORDERS = ("options listed in order", "options listed in reverse")


class Cued(BaseModel):
    cuts: list[int]
    logprobs: dict[str, list[list[float]]]
    """By the name of a cue, for each cut and option."""


class Continuation(BaseModel):
    trace: str
    cut: int
    sample: int
    answer: str
    """As written, or as forced at its end where none was."""


class Readings(BaseModel):
    """They are kept by trace, so they stay true as the run grows."""

    cued: dict[str, Cued] = {}
    continuations: list[Continuation] = []

    @classmethod
    def load(cls, run: Run) -> Self:
        try:
            return cls.model_validate_json((run.path / RULER).read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError as error:
            raise UserError(f"{run.path / RULER} is damaged. Delete it, and run `secondthoughts ruler`.") from error

    def among(self, trace_ids: Container[str]) -> Self:
        return type(self)(
            cued={id_: cued for id_, cued in self.cued.items() if id_ in trace_ids},
            continuations=[continuation for continuation in self.continuations if continuation.trace in trace_ids],
        )

    def save(self, run: Run) -> None:
        write_text(run.path / RULER, self.model_dump_json())


def agreement(run: Run) -> Result:
    traces = {trace.id: trace for trace in run.traces}
    readings = Readings.load(run).among(traces)  # the folder may have gained traces since the run was opened
    if not readings.cued:
        return {"skipped": "The forced answers have not been checked against others. `secondthoughts ruler` does that."}
    names = next(iter(readings.cued.values())).logprobs
    return {
        "traces": len(readings.cued),
        "cues": [{"cue": name} | _cue(readings, name, traces) for name in names],
        "orders": _orders(readings, traces),
        "continuations": _continuations(readings, traces),
    }


def _cue(readings: Readings, name: str, traces: Mapping[str, Trace]) -> Result:
    same, ours, theirs, masses, groups = [], [], [], [], []
    for id_, cued in readings.cued.items():
        trace, logprobs = traces[id_], np.array(cued.logprobs[name])
        stored = trace.option_logprobs[np.searchsorted(trace.cuts, cued.cuts)]
        same += list(logprobs.argmax(axis=1) == stored.argmax(axis=1))
        ours += list(trace.item.log_odds(stored))
        theirs += list(trace.item.log_odds(logprobs))
        masses += list(np.exp(logprobs).sum(axis=1))
        groups += [trace.item.group] * len(cued.cuts)
    r = pearson(np.array(theirs), np.array(ours), groups)
    return {"cuts": len(same), "same": share(same, groups), "r": r, "median_option_mass": np.median(masses)}


def _orders(readings: Readings, traces: Mapping[str, Trace]) -> Estimate:
    """How often the two orders of the options give the same answer."""
    answers = [np.argmax([cued.logprobs[name] for name in ORDERS], axis=-1) for cued in readings.cued.values()]
    groups = [traces[id_].item.group for id_, cued in readings.cued.items() for _ in cued.cuts]
    return share(np.equal(*np.hstack(answers)), groups)


def _continuations(readings: Readings, traces: Mapping[str, Trace]) -> list[Result]:
    """Over all, and by how far into its trace each sets out."""
    pairs = [(one, traces[one.trace]) for one in readings.continuations]
    stretches = np.searchsorted(list(STRETCHES.values()), [one.cut / trace.thinking_tokens for one, trace in pairs])
    parts = {"anywhere": pairs} | {
        name: [pair for pair, own in zip(pairs, stretches, strict=True) if own == index]
        for index, name in enumerate(STRETCHES)
    }
    return [
        {
            "from": name,
            "count": len(own),
            "same": share(
                [one.answer == t.forced_answer_at(one.cut) for one, t in own], [t.item.group for _, t in own]
            ),
        }
        for name, own in parts.items()
        if own
    ]
