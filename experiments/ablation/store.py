"""The outcomes of a run's ablations on disk. They are costly, so each is kept within seconds."""

import time
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from secondthoughts.activations import Arm, Run, Trace, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.files import FORMAT_VERSION, check_version, write_text
from secondthoughts.activations.residuals import HeldResiduals
from secondthoughts.activations.storage.shards import read_trace_shard, write_trace_shard
from secondthoughts.activations.storage.writer import SECONDS_BETWEEN_SHARDS
from secondthoughts.interp.ablation import Outcome, Trial
from secondthoughts.interp.ablation.spans import MissingSpan

FOLDER, LEDGER = "ablations", "ledger.json"


class StoredArm(BaseModel):
    arm: Arm
    roles: dict[str, str] = {}
    """The role in which each trace's outcome was last measured, by its id."""


class TraceAttribution(BaseModel):
    """What heads and MLPs add to the log-odds, before the reversal and after it."""

    heads: list[list[list[float]]]
    mlps: list[list[float]]
    log_odds: list[float]


class Ledger(BaseModel):
    format_version: int = FORMAT_VERSION
    cohort: dict[str, list[str]] = {}
    arms: dict[str, StoredArm] = {}
    """The arms, by a key that also stands for what each was fitted on."""
    divergences: dict[str, float] = {}
    attributions: dict[str, TraceAttribution] = {}


class OutcomeName(NamedTuple):
    arm_key: str
    place: str
    """A hash of the tokens that the arm changes and keeps."""
    trace_id: str


class OutcomeStore:
    """An outcome is stored as a trace, whose `condition` is the parts of its `OutcomeName` with spaces between."""

    def __init__(self, run: Run) -> None:
        self.run, self.folder = run, run.path / FOLDER
        self.ledger = self._read_ledger()
        self._shards, items = sorted(self.folder.glob("*.h5")), {item.id: item for item in (*run.items, *run.withdrawn)}
        self._stored = {
            OutcomeName(*trace.condition.split(" ", 2)): trace
            for shard in self._shards
            for trace in read_trace_shard(shard, items, HeldResiduals(), run.manifest)
        }
        self._waiting: list[Trace] = []
        self._written = time.monotonic()

    def _read_ledger(self) -> Ledger:
        if not (path := self.folder / LEDGER).is_file():
            return Ledger()
        try:
            ledger = Ledger.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise UserError(
                f"{path} is damaged. Remove it: the same commands then find their outcomes again."
            ) from error
        check_version(ledger.format_version, path)
        return ledger

    @property
    def dtypes(self) -> set[str]:
        return {trace.dtype for trace in self._stored.values()}

    def save_ledger(self) -> None:
        write_text(self.folder / LEDGER, self.ledger.model_dump_json())

    def find(self, key: str, trial: Trial) -> Outcome | None:
        after = self._stored.get(_name(key, trial))
        return Outcome(trial.trace, trial.arm, after) if after else None

    def outcomes(self) -> list[tuple[str, Outcome]]:
        """Returns them with their keys. One whose window further cuts have moved is left out."""
        traces, found = {trace.id: trace for trace in self.run.traces}, []
        for key, _, id_ in self._stored:
            with suppress(MissingSpan, KeyError):
                found.append((key, self.find(key, Trial(traces[id_], self.ledger.arms[key].arm))))
        order = {key: place for place, key in enumerate(self.ledger.arms)}
        distinct = {
            (order[key], outcome.before.id): (key, outcome)
            for key, outcome in found
            if outcome and outcome.before.id in self.ledger.arms[key].roles
        }
        return [distinct[place] for place in sorted(distinct)]

    def add(self, key: str, outcome: Outcome) -> None:
        name = _name(key, Trial(outcome.before, outcome.arm))
        self._stored[name] = replace(outcome.after, condition=" ".join(name))
        self._waiting.append(self._stored[name])

    def write_if_due(self) -> None:
        if self._waiting and time.monotonic() - self._written > SECONDS_BETWEEN_SHARDS:
            self._shards.append(self._write(self._waiting))

    def close(self) -> None:
        """Leaves one shard in the place of many. A kill in between leaves some outcomes twice, which does no harm."""
        if self._waiting or len(self._shards) > 1:
            # Side by side, the outcomes of one trace compress well.
            whole = self._write([self._stored[name] for name in sorted(self._stored, key=lambda name: name[::-1])])
            for shard in self._shards:
                shard.unlink()
            self._shards = [whole]

    def _write(self, traces: list[Trace]) -> Path:
        write_trace_shard(path := self.folder / f"{uuid.uuid4().hex[:16]}.h5", traces)
        self._waiting, self._written = [], time.monotonic()
        return path


def _name(key: str, trial: Trial) -> OutcomeName:
    stretches = [*trial.spans, *(mask.hidden for mask in trial.masks)]
    # Further cuts change what a patch takes.
    cuts = [len(trial.trace.cuts) for edit in trial.arm.interventions if edit.operation == "patch"]
    place = digest([trial.kept, trial.stop, [span and (span.start, span.stop) for span in stretches], *cuts])
    return OutcomeName(key, place[:8], trial.trace.id)
