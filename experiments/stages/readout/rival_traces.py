"""`rivals`: the two rows of the readouts' comparison that need the model, which are no thinking and an instruction."""

from typing import Any

from secondthoughts.activations import Recording, Run, RunWriter, UserError
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.digests import digest
from secondthoughts.activations.trace import trace_id
from secondthoughts.experiments.display.progress import Meter
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.items.order import in_turn
from secondthoughts.experiments.stages.cells import by
from secondthoughts.experiments.stages.readout.remedy import kind_of
from secondthoughts.experiments.stages.readout.rivals import INSTRUCTED, RIVALS
from secondthoughts.experiments.study.conditions import CONDITIONS
from secondthoughts.experiments.study.forecast import Costs
from secondthoughts.experiments.tracing.recording import reopen
from secondthoughts.interp import Reasoner
from secondthoughts.interp.generation.jobs import plan_answers, plan_jobs
from secondthoughts.probes.splits import held_out


def rivals(run: Run, limit: int = 96, **settings: Any) -> Run:
    """Returns a run inside this one. It resumes, and can grow. Items outside `train` are taken if there are any.

    All of them answer without thinking, and `limit` of them think under the instruction, each kind and format in turn.
    `settings` are those of a `Study` that concern the model's place and the machine.
    """
    natural = [trace for trace in run.traces if (trace.dose, trace.condition, trace.seed) == ("natural", PLAIN, 0)]
    if not (traces := sorted(list(filter(held_out, natural)) or natural, key=lambda trace: digest(trace.id))):
        raise UserError(f"{run.path} has no traces of the dose `natural` to compare with.")
    study, checkpoint = reopen(run, settings)
    chat, sampling, context = checkpoint.chat, run.manifest.sampling, checkpoint.shape.context
    cells = by(lambda t: (kind_of(t), t.item.extra.get("format") if kind_of(t) == "implicature" else None), traces)
    # The instruction is about what a speaker means, which is no help in other tasks.
    chosen = [trace.item for trace in in_turn(cells.values())][: limit * any(t.item.pragmatic for t in traces)]
    items, recording = [trace.item for trace in traces], Recording.ends_only(sampling)
    with RunWriter(run.path / RIVALS, run.manifest.model_copy(update={"recording": recording}), items) as writer:
        done = {trace.id for trace in (*run.traces, *writer.run.traces)}
        planned = plan_jobs(chat.under(CONDITIONS[INSTRUCTED]), chosen, ["natural"], [0], sampling, context)
        planned += plan_jobs(chat, items, [chat.protocol.baseline], [0], sampling, context)
        jobs = [job for job in planned if trace_id(job.item.id, job.condition, job.doses[0], 0) not in done]
        jobs += plan_answers(chat, CONDITIONS, writer.run.traces, sampling, context)
        if not jobs:
            say(f"{writer.path} already holds these traces.")
            return writer.run
        model = Reasoner.load(checkpoint, dtype=study.dtype, device=study.device)
        costs = Costs(jobs, recording, natural)
        with Meter(len(jobs), costs.total(costs.usual)) as meter:
            for trace in model.run_jobs(jobs, sampling, recording, batch_size=study.batch_size, on_step=meter.step):
                writer.add(trace)
                meter.finished += 1
    return Run.open(run.path / RIVALS)
