"""`trace` for an open model on a server: the same plan, jobs and scripts as here, without the residuals."""

import threading
from collections.abc import Sequence

from secondthoughts.activations import Recording, Run, RunWriter, Trace, UserError
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.trace import SERVED
from secondthoughts.experiments.backends.secrecy import public_address
from secondthoughts.experiments.backends.served.connection import Connection
from secondthoughts.experiments.backends.served.engine import ServedStream
from secondthoughts.experiments.backends.served.sameness import check_server
from secondthoughts.experiments.backends.served.servers import Server, find_server
from secondthoughts.experiments.display.progress import Meter
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.study.forecast import Costs
from secondthoughts.experiments.study.plan import Plan, latest
from secondthoughts.interp.generation.jobs import Job, repeats_plain
from secondthoughts.interp.generation.thinking import TraceGenerator
from secondthoughts.interp.models.chat import Chat


def trace(study: Study) -> Run:
    """Make the traces that the study's folder lacks."""
    plan, writer, costs = _plan(study)
    for reason in plan.design.left_out:
        say(reason)
    if not costs.jobs and writer.stored():
        writer.register()
        say(f"{study.folder} already holds these traces.")
        return Run.open(study.folder)
    with Connection(study.subject.server or "") as connection, connection.secrets.kept_from_logs():
        server = find_server(connection, plan.checkpoint)
        check_server(server, plan.checkpoint, costs.jobs)
        say(f"{costs.work} in {study.folder}. {connection.name} is {server.kind}.")
        with writer:
            # Planned again under the lock, since another process may have added traces meanwhile.
            stored, recording = list(writer.run.traces), costs.recording
            jobs = plan.jobs(stored)
            made = _think(server, study, Costs([job for job in jobs if not job.waits], recording), writer, [])
            if any(job.waits for job in jobs):
                stored = latest([*stored, *made])
                made += _think(server, study, Costs(plan.jobs(stored), recording), writer, stored)
    if missing := sum(trace.option_logprobs.size - trace.measured for trace in made):
        total = sum(trace.option_logprobs.size for trace in made)
        say(f"{missing:,} of {total:,} log-probabilities are missing: the server did not list those options.")
    say(f"`secondthoughts record {study.folder}` adds the residuals{' and these' * bool(missing)}, from the weights.")
    return Run.open(study.folder)


def dry_run(study: Study) -> str:
    """The server is not contacted, so it need not be up yet."""
    plan, _, costs = _plan(study)
    longest = max((job.most_thinking for job in costs.jobs), default=0)
    usual, address = min(costs.usual, longest), public_address(study.subject.server or "")
    return "\n".join(
        [
            f"{plan.checkpoint.name} has {len(plan.design.items):,} items to answer at {address}, in {study.folder}.",
            *plan.design.left_out,
            f"Traces  {costs.traces:,} to make, of {plan.design.traces:,}",
            f"Tokens  {costs.total(usual):,} if traces average {usual}, and {costs.total(longest):,} at their caps",
            f"Context {max((job.most_tokens for job in costs.jobs), default=0):,} tokens for each request",
        ]
    )


def _plan(study: Study) -> tuple[Plan, RunWriter, Costs]:
    public_address(study.subject.server or "")
    if study.readout:
        raise UserError("A readout watches activations, and a server gives none. Leave out --readout or --server.")
    plan = Plan.of(study)
    writer = plan.writer()
    run = writer.stored()
    stored, recording = (run.traces, run.manifest.recording) if run else ([], plan.recording)
    # The manifest keeps the layers and sites, for `record` to add.
    cuts_only = Recording(**recording.model_dump(include={"cut_every", "cut_sentences", "refine"}))
    return plan, writer, Costs(plan.jobs(stored), cuts_only, stored)


def _think(server: Server, study: Study, costs: Costs, writer: RunWriter, stored: Sequence[Trace]) -> list[Trace]:
    if not costs.jobs:
        return []
    made, turn, foreseen = list[Trace](), threading.Lock(), _plain_thinking(stored, server.chat)

    def step(tokens: int) -> None:
        with turn:
            meter.step(tokens)

    def emit(trace: Trace) -> None:
        writer.add(trace)
        made.append(trace)
        meter.finished = len(made)

    def think(job: Job) -> None:
        thinker = TraceGenerator(job, server.chat, study.sampling, costs.recording, SERVED + server.kind, None)
        known = foreseen.get((job.item.id, job.seed), []) if repeats_plain(job.under) and not job.unfinished else []
        ServedStream(server, job, study.sampling, step).serve(thinker.script(emit), known)

    with Meter(costs.traces, costs.total(costs.usual)) as meter:
        server.connection.crew.run(think, costs.jobs, int(min(study.concurrency, server.slots)))
    return made


def _plain_thinking(stored: Sequence[Trace], chat: Chat) -> dict[tuple[str, int], list[int]]:
    """By item and seed, with how it ended. Here a random stream repeats that, but a server would draw it afresh."""
    thinking = {}
    plain = (trace for trace in stored if trace.condition == PLAIN and trace.dose.sequence == "natural")
    for trace in sorted(plain, key=lambda trace: (trace.thinking_tokens, trace.ending != "budget")):
        end = trace.answer_ids if trace.ending in ("closed", "unclosed") else []
        if chat.protocol.kind == "prompted" and end[: len(chat.closing_ids)] == chat.closing_ids:
            end = sorted(chat.stop_ids)[:1]  # its turn ended, and the closing was written for it
        thinking[trace.item.id, trace.seed] = trace.token_ids + end
    return thinking
