"""`rate`: a model reads each open answer, and chooses the option that it amounts to."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from secondthoughts.activations import Item, Run, UserError
from secondthoughts.activations.files import write_text
from secondthoughts.experiments.items import as_row
from secondthoughts.experiments.items.ratings import RATINGS, rating_item
from secondthoughts.experiments.study import Machine, Study
from secondthoughts.experiments.tracing import locked, trace

SHARED = {*Machine.model_fields, "concurrency", "max_cost"}
"""The settings that a rater takes from the study that it rates."""


def rate(run: Run, rater: str | None = None, **settings: Any) -> Run:
    """Returns the rater's own run, inside this one. It resumes. By default the run's model rates its own answers.

    `settings` are those of a `Study` that concern the machine or the server.
    """
    with locked(run) as writer:
        if not (study := _study(writer.run, rater, settings)):
            raise UserError(f"{run.path} has no open answers. They come from the format `open`, or a `rater_question`.")
        return trace(study)


def rating_of(run: Run, study: Study) -> Study | None:
    """Returns the study in which the run's open answers are rated, or None if it has none."""
    settings = study.model_dump(include=SHARED)
    # The study's prices and server are its own model's. At those prices another rater could pass the cap unseen.
    if _rater_for(run, study.rater) == run.manifest.model.name:
        settings |= {"server": study.model_spec.server, "protocol": study.model_spec.protocol, "prices": study.prices}
    elif not any(spec.is_closed for spec in (study.model_spec, *study.models)):  # then they can only be the rater's
        settings["prices"] = study.prices
    return _study(run, study.rater, settings)


def _rater_for(run: Run, named: str | None) -> str:
    """Returns the model that is named, or else the one that has rated the run before, or else the run's own model."""
    return named or (run.inner(RATINGS) or run).manifest.model.name


def _study(run: Run, rater: str | None, settings: Mapping[str, Any]) -> Study | None:
    traces = run.traces if any(item.is_open for item in run.items) else []
    if not (items := list(filter(None, map(rating_item, traces)))):
        return None
    before, folder = run.inner(RATINGS), run.path / RATINGS
    model = _rater_for(run, rater)
    if before and before.manifest.model.name not in (model, str(Path(model).resolve())):
        raise UserError(f"{before.manifest.model.name} has rated this run. For another rater, remove {folder}.")
    return rater_study(model, items, folder, settings)


def rater_study(model: str, items: Iterable[Item], folder: Path, settings: Mapping[str, Any]) -> Study:
    """Returns the study in which a model answers these items without thinking. They are written beside its folder."""
    file = folder.with_name(f"{folder.name}.jsonl")
    write_text(file, "".join(json.dumps(as_row(item)) + "\n" for item in dict.fromkeys(items)))
    study = Study.read(model=model, items=str(file), out=folder, doses=["baseline"], layers="none", **settings)
    # APIs refuse a temperature for some models, and count hidden thinking as part of the answer.
    return study if study.model_spec.is_closed else study.model_copy(update={"temperature": 0.0, "max_answer": 4})
