"""`import`: a run from completions that were made elsewhere. The model reads them, and writes nothing."""

from collections.abc import Sequence
from dataclasses import replace

from secondthoughts.activations import Run, RunWriter, Sampling, UserError
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.doses import NATURAL
from secondthoughts.activations.errors import errors_at
from secondthoughts.activations.storage.triggers import write_triggers
from secondthoughts.experiments.backends.local import LocalModel
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.items.logs import Logged
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.study.forecast import Forecast, PendingJobs, check_disk
from secondthoughts.experiments.study.plan import manifest_of
from secondthoughts.experiments.tracing.generating import write_traces
from secondthoughts.interp.generation.jobs import Job, plan_jobs
from secondthoughts.interp.models.checkpoint import Checkpoint


def import_log(completions: Sequence[Logged], study: Study) -> Run:
    """Records residuals and forces answers along those completions that the study's folder lacks."""
    checkpoint, sampling = Checkpoint.open(study.model, study.protocol), study.sampling
    jobs, recording = [], study.recording(checkpoint.shape.layers(study.layers))
    for logged in completions:
        with errors_at(f"{study.items}: {logged.place}"):
            jobs.append(_job(logged, checkpoint, sampling))
    items = list(dict.fromkeys(job.item for job in jobs))
    writer = RunWriter(study.folder, manifest_of(checkpoint, sampling, recording), items)
    if lacking := _lacking(jobs, writer.stored()):
        forecast = Forecast(PendingJobs(lacking, sampling, recording), checkpoint, study)
        check_disk(study.folder, forecast.disk)
        say(f"Reading {len(lacking):,} traces into {study.folder}, in {forecast.place}.")
        model = LocalModel(checkpoint, study)
        model.load()
        with writer:
            model.save_lens(study.folder)
            pending = PendingJobs(_lacking(jobs, writer.run), sampling, writer.run.manifest.recording)
            write_traces(model.generate, pending, writer)
    write_triggers(run := Run.open(study.folder), checkpoint.chat.spell)
    return run


def _lacking(jobs: Sequence[Job], run: Run | None) -> list[Job]:
    stored = {(t.item.id, t.seed): t for t in (run.traces if run else ()) if (t.dose, t.condition) == (NATURAL, PLAIN)}
    for job in jobs:
        if (trace := stored.get((job.item.id, job.seed))) and trace.token_ids != job.given:
            raise UserError(f"The run has a trace {trace.id} with other thinking already. Choose another --out.")
    return [job for job in jobs if (job.item.id, job.seed) not in stored]


def _job(logged: Logged, checkpoint: Checkpoint, sampling: Sampling) -> Job:
    chat, protocol, item = checkpoint.chat, checkpoint.chat.protocol, logged.item
    thinking, answer = protocol.parted(logged.text) if logged.thinking is None else (logged.thinking, logged.text)
    (job,) = plan_jobs(chat, [item], [NATURAL], [logged.seed], sampling, checkpoint.shape.context)
    if not item.history and chat.as_text(item.prompt) != item.prompt:  # it has control tokens, and so has its template
        job = replace(job, prompt_ids=chat.encode(protocol.opened(logged.prompt)))
    given = chat.continuation(chat.as_text(thinking), after=protocol.opener) if thinking.strip() else []
    if len(given) > job.cap:
        raise UserError(f"It thinks for {len(given):,} tokens, and --max-thinking or the model allows {job.cap:,}.")
    if answer is None:
        return replace(job, given=given, given_answer=[])
    written = [*chat.continuation(chat.as_text(answer.strip()), after="\n"), min(chat.stop_ids)]
    if len(job.prompt_ids) + len(given) + len(chat.closing_ids) + len(written) > job.context:
        raise UserError(f"It is longer than the model's {job.context:,} positions.")
    return replace(job, given=given, given_answer=written, tail=job.tail + len(written))
