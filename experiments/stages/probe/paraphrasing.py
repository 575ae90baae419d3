"""`paraphrase`: the model reads thinking in which the reading is beyond doubt, for a probe to learn from."""

from dataclasses import replace
from typing import Unpack

from secondthoughts.activations import Item, Recording, Run, RunWriter, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.trace import trace_id
from secondthoughts.experiments.items import round_robin
from secondthoughts.experiments.items.paraphrases import COLUMNS, paraphrased
from secondthoughts.experiments.stages.probe.paraphrase import PARAPHRASES
from secondthoughts.experiments.study import ModelOptions
from secondthoughts.experiments.study.forecast import PendingJobs
from secondthoughts.experiments.tracing.reopening import add_traces, reopen
from secondthoughts.interp.generation.jobs import plan_jobs


def paraphrase(run: Run, limit: int = 64, **options: Unpack[ModelOptions]) -> Run:
    """Returns a run inside this one, with a trace for each reading of up to `limit` items. It resumes, and can grow."""
    model = reopen(run, options)
    if not (items := _balanced([item for item in run.items if paraphrased(item)])[:limit]):
        raise UserError(
            f"No item of {run.path} can be paraphrased. It needs `pragmatic`, `literal` and a `trigger`; and unless "
            f"that is 'some' or 'or', the columns {' and '.join(COLUMNS)}."
        )
    if not (layers := run.manifest.recording.layers):
        raise UserError(f"{run.path} records no layers. `secondthoughts record --layers` adds them.")
    chat, context = model.checkpoint.chat, model.checkpoint.shape.context
    sampling = run.manifest.sampling.model_copy(update={"max_answer": 0})
    recording = Recording.ends_only(sampling, layers)
    # The manifest names no layers, so that those which the outer run gains later are no change of settings.
    manifest = run.manifest.model_copy(
        update={"sampling": sampling, "recording": recording.model_copy(update={"layers": ()})}
    )
    with RunWriter(run.path / PARAPHRASES, manifest, items) as writer:
        done = {trace.id for trace in writer.run.traces if set(layers) <= set(trace.layers)}
        jobs = [
            replace(job, condition=reading, given=chat.continuation(chat.as_text(text), after=chat.protocol.opener))
            for job in plan_jobs(chat, items, ["natural"], [0], sampling, context)
            for reading, text in paraphrased(job.item).items()
            if trace_id(job.item.id, reading, "natural", 0) not in done
        ]
        if any(len(job.given or ()) > job.cap for job in jobs):
            raise UserError(f"A paraphrase is longer than the run's cap of {sampling.max_thinking} thinking tokens.")
        add_traces(model, PendingJobs(jobs, sampling, recording), writer, "paraphrases")
    return Run.open(writer.path)


def _balanced(items: list[Item]) -> list[Item]:
    """The pragmatic options take turns, so that a reading does not go with an answer."""
    items = sorted(items, key=lambda item: digest(item.id))
    sides = [[item for item in items if item.pragmatic == option] for option in sorted({i.target for i in items})]
    return round_robin(sides)
