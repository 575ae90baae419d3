"""`rivals`: the two rows of the readouts' comparison that need the model, which are no thinking and an instruction."""

from typing import Unpack

from secondthoughts.activations import Recording, Run, RunWriter, UserError
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.digests import digest
from secondthoughts.activations.trace import trace_id
from secondthoughts.experiments.items import round_robin
from secondthoughts.experiments.stages.cells import by
from secondthoughts.experiments.stages.readout.remedy import kind_of
from secondthoughts.experiments.stages.readout.rivals import INSTRUCTED, RIVALS
from secondthoughts.experiments.study import CONDITIONS, ModelOptions
from secondthoughts.experiments.study.forecast import PendingJobs
from secondthoughts.experiments.tracing.reopening import add_traces, reopen
from secondthoughts.interp.generation.jobs import plan_answers, plan_jobs
from secondthoughts.probes.splits import held_out


def rivals(run: Run, limit: int = 96, **options: Unpack[ModelOptions]) -> Run:
    """Returns a run inside this one. It resumes, and can grow. Items outside `train` are taken if there are any.

    All of them answer without thinking, and `limit` of them think under the instruction, each kind and format in turn.
    """
    natural = [trace for trace in run.traces if (trace.dose, trace.condition, trace.seed) == ("natural", PLAIN, 0)]
    if not (traces := sorted(list(filter(held_out, natural)) or natural, key=lambda trace: digest(trace.id))):
        raise UserError(f"{run.path} has no traces of the dose `natural` to compare with.")
    model = reopen(run, options)
    chat, sampling, context = model.checkpoint.chat, run.manifest.sampling, model.checkpoint.shape.context
    cells = by(lambda t: (kind_of(t), t.item.extra.get("format") if kind_of(t) == "implicature" else None), traces)
    # The instruction is about what a speaker means, which is no help in other tasks.
    has_pragmatic = any(trace.item.pragmatic for trace in traces)
    chosen = [trace.item for trace in round_robin(cells.values())[:limit]] if has_pragmatic else []
    items, recording = [trace.item for trace in traces], Recording.ends_only(sampling)
    with RunWriter(run.path / RIVALS, run.manifest.model_copy(update={"recording": recording}), items) as writer:
        done = {trace.id for trace in (*run.traces, *writer.run.traces)}
        planned = plan_jobs(chat.under(CONDITIONS[INSTRUCTED]), chosen, ["natural"], [0], sampling, context)
        planned += plan_jobs(chat, items, [chat.protocol.baseline], [0], sampling, context)
        jobs = [job for job in planned if trace_id(job.item.id, job.condition, job.doses[0], 0) not in done]
        jobs += plan_answers(chat, CONDITIONS, writer.run.traces, sampling, context)
        add_traces(model, PendingJobs(jobs, sampling, recording, natural), writer)
    return Run.open(writer.path)
