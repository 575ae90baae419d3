"""Traces that were made or edited elsewhere, as jobs for a run's model."""

import json
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, Field

from secondthoughts.activations import Condition, Run, UserError
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.errors import validated
from secondthoughts.activations.trace import trace_id
from secondthoughts.experiments.study.conditions import CONDITIONS
from secondthoughts.interp.generation.jobs import Job, plan_jobs
from secondthoughts.interp.models.checkpoint import Checkpoint

IMPORTED = "imported"


class Line(BaseModel):
    """What is read of a line. Further keys, such as those of `export`, are ignored."""

    item: str
    token_ids: list[int] | None = None
    text: str | None = None
    dose: str | int = "natural"
    seed: int = Field(default=0, ge=0)
    condition: str = IMPORTED


def plan_imports(path: Path, run: Run, checkpoint: Checkpoint) -> list[Job]:
    """Returns a job for each line that thinks, unless the run has that trace already."""
    known, jobs = {trace.id: trace.token_ids for trace in run.traces}, []
    with path.open(encoding="utf-8-sig") as lines:
        for number, text in enumerate(lines, start=1):
            try:
                line = validated(Line, json.loads(text), "It is no trace") if text.strip() else None
                if line and (job := _job(line, run, checkpoint, known)):
                    jobs.append(job)
            except ValueError as error:
                raise UserError(f"{path}, line {number}: {error}") from error
    return jobs


def _job(line: Line, run: Run, checkpoint: Checkpoint, known: dict[str, list[int]]) -> Job | None:
    # A name that neither the run nor the package knows is only a label, and has the plain prompt.
    chat = checkpoint.chat.under((CONDITIONS | run.manifest.conditions).get(line.condition, Condition()))
    if not (dose := chat.dose(line.dose)).thinks:
        return None
    if chat.condition.interventions:
        raise UserError(f"The condition {line.condition} steers the model. Give this trace another `condition`.")
    if chat.condition.scored:
        raise UserError(f"The condition {line.condition} has no thinking. Give this trace another `condition`.")
    if not (items := [item for item in run.items if item.id == line.item]):
        raise UserError(f"The run has no item {line.item!r}.")
    if line.token_ids is not None and line.text is None:
        ids = line.token_ids
    elif line.text is not None and line.token_ids is None:
        ids = chat.continuation(chat.as_text(chat.protocol.parted(line.text)[0]), after=chat.protocol.opener)
    else:
        raise UserError("Give the thinking either as `token_ids` or as `text`.")
    if not all(0 <= token < checkpoint.shape.vocab for token in ids):
        raise UserError(f"Token ids of this model run from 0 to {checkpoint.shape.vocab - 1}.")
    (job,) = plan_jobs(chat, items, [dose], [line.seed], run.manifest.sampling, checkpoint.shape.context)
    if len(ids) > job.most_thinking:
        raise UserError(f"It has {len(ids)} tokens, and this run's dose {dose} allows {job.most_thinking}.")
    # The plain condition is kept for what the model thought by itself.
    condition = IMPORTED if line.condition == PLAIN else line.condition
    id_ = trace_id(line.item, condition, dose, line.seed)
    if ids in (known.get(id_), known.get(trace_id(line.item, line.condition, dose, line.seed))):
        return None
    if known.setdefault(id_, ids) != ids:
        raise UserError(f"There is a trace {id_} with other tokens already. Give this one another `condition`.")
    return replace(job, condition=condition, given=ids)
