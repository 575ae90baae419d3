"""A study's model is loaded here, or is on a server, or is behind an API. Only the route that is taken is imported."""

from importlib import import_module
from types import ModuleType

from secondthoughts.activations import Run, UserError
from secondthoughts.activations.storage.locks import WHOLE, ItemShard
from secondthoughts.experiments.study import Study


def trace(study: Study, shard: ItemShard = WHOLE) -> Run:
    """Make the traces that the study's folder lacks."""
    if shard == WHOLE:
        return _route(study).trace(study)
    if study.subject.is_remote:
        raise UserError("--shard is for a model that is loaded here. For a served or closed one, raise --concurrency.")
    return _route(study).trace(study, shard)


def dry_run(study: Study) -> str:
    """What `trace` would do and cost."""
    return _route(study).dry_run(study)


def _route(study: Study) -> ModuleType:
    subject = study.subject
    name = "closed.backend" if subject.is_closed else "served.backend" if subject.server else "local"
    return import_module(f"secondthoughts.experiments.backends.{name}")
