"""`trace`, for any back end: plan what the run lacks, say what it costs, take the lock, generate and write."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from secondthoughts.activations import Manifest, Run, RunWriter, Trace, UserError
from secondthoughts.activations.residuals import HeldResiduals
from secondthoughts.activations.storage.locks import WHOLE, ItemShard
from secondthoughts.experiments.backends import Backend, Emit, Work
from secondthoughts.experiments.display.progress import Meter
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.study import Study


def trace(study: Study, shard: ItemShard = WHOLE) -> Run:
    """Makes the traces that the study's folder lacks, and returns the run. The same call again resumes.

    With a `shard`, it makes and returns only the traces of every Nth item, so that processes can share the folder.
    """
    if shard != WHOLE and study.model_spec.is_remote:
        raise UserError("--shard is for a model that is loaded here. For a served or closed one, raise --concurrency.")
    backend = choose_backend(study)
    for note in backend.design.notes:
        say(note)
    return trace_shard(backend, shard)


def dry_run(study: Study) -> str:
    """Returns what `trace` would do and cost. Nothing is loaded, sent or written."""
    backend = choose_backend(study)
    design = backend.design
    writer = RunWriter(study.folder, backend.manifest, design.items, sources=design.sources, dry_run=True)
    pending = backend.plan(writer.stored(), WHOLE)
    lines = [
        f"{study.model_spec.name} has {len(design.items):,} items to answer, in {study.folder}.",
        *design.notes,
        f"Traces  {pending.traces:,} to make, of {design.traces:,}",
        *backend.forecast(pending),
    ]
    return "\n".join(lines)


def choose_backend(study: Study) -> Backend:
    """Returns the back end of the study's model. Only that one is imported, so a closed model needs no torch."""
    if study.model_spec.is_closed:
        from secondthoughts.experiments.backends.closed.backend import ClosedBackend

        return ClosedBackend(study)
    if address := study.model_spec.server:
        from secondthoughts.experiments.backends.served.backend import ServedBackend

        return ServedBackend(study, address)
    from secondthoughts.experiments.backends.local import LocalBackend

    return LocalBackend(study)


def trace_shard(backend: Backend[Work], shard: ItemShard) -> Run:
    """Makes the traces that a shard lacks, and returns the run with that shard's traces."""
    folder, design = backend.study.folder, backend.design
    writer = RunWriter(folder, backend.manifest, design.items, shard, sources=design.sources)
    pending = backend.plan(run := writer.stored(), shard)
    if run and not pending.traces:
        writer.register()
        say(f"{folder} already holds these traces.")
    else:
        with backend.session(pending), writer:
            if set(writer.run.index) != set(run.index if run else ()):  # another process has added traces meanwhile
                pending = backend.plan(writer.run, shard)
            made = write_traces(backend.generate, ready := pending.ready(), writer)
            if ready.traces < pending.traces:
                latest = {trace.id: trace for trace in (*writer.run.traces, *made)}
                rest = backend.plan(replace(writer.run, traces=list(latest.values())), shard)
                write_traces(backend.generate, rest, writer)
    run = writer.stored() or writer.run
    backend.finish(run, shard)
    return run


def write_traces(generate: Callable[[Work, Meter, Emit], None], pending: Work, writer: RunWriter) -> list[Trace]:
    """Makes and stores the pending traces under a progress bar, and returns them without their residuals."""
    made = []

    def emit(trace: Trace) -> None:
        writer.add(trace)
        made.append(replace(trace, source=HeldResiduals()))
        meter.finish()

    if pending.traces:
        with Meter(pending.traces, pending.tokens) as meter:
            generate(pending, meter, emit)
    return made


@contextmanager
def locked(run: Run) -> Iterator[RunWriter]:
    """Holds the lock of an existing run. The writer's `run` is the given one, unless the folder has changed since."""
    with RunWriter(run.path, Manifest.read(run.path), []) as writer:
        now = writer.run
        if (now.manifest, now.items, now.index.keys()) == (run.manifest, run.items, run.index.keys()):
            writer.run = run
        yield writer
