"""An open model on a server: the same plan, jobs and scripts as for a local one, without the residuals."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from secondthoughts.activations import Recording, Run, Trace, UserError
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.storage.locks import ItemShard
from secondthoughts.activations.trace import SERVED
from secondthoughts.experiments.backends import Backend, Emit
from secondthoughts.experiments.backends.redaction import public_address
from secondthoughts.experiments.backends.served.connection import Connection
from secondthoughts.experiments.backends.served.engine import ServedStream
from secondthoughts.experiments.backends.served.servers import Server, check_server, find_server
from secondthoughts.experiments.display.progress import Meter
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.study.forecast import PendingJobs
from secondthoughts.experiments.study.plan import Plan
from secondthoughts.interp.generation.jobs import Job, repeats_plain
from secondthoughts.interp.generation.thinking import TraceGenerator
from secondthoughts.interp.models.chat import Chat


class ServedBackend(Backend[PendingJobs]):
    """Traces through vLLM or llama.cpp. Only a session contacts the server, which need not be up for a dry run."""

    _server: Server

    def __init__(self, study: Study, address: str) -> None:
        public_address(address)
        if study.readout:
            raise UserError("A readout watches activations, and a server gives none. Leave out --readout or --server.")
        self._address, self._plan = address, Plan(study)
        self.study, self.design, self.manifest = study, self._plan.design, self._plan.manifest
        self._made: list[Trace] = []

    def plan(self, run: Run | None, shard: ItemShard) -> PendingJobs:
        pending = self._plan.pending(run, shard)
        # The manifest keeps the layers and sites, for `record` to add.
        cuts_only = Recording(**pending.recording.model_dump(include={"cut_every", "cut_sentences", "refine"}))
        return replace(pending, recording=cuts_only)

    def forecast(self, pending: PendingJobs) -> list[str]:
        context = max((job.most_tokens for job in pending.jobs), default=0)
        return [
            pending.tokens_line(),
            f"Context {context:,} tokens for each request to {public_address(self._address)}",
        ]

    @contextmanager
    def session(self, pending: PendingJobs) -> Iterator[None]:
        with closing(Connection(self._address)) as connection, connection.redactor.redacting_logs():
            self._server = find_server(connection, self._plan.checkpoint)
            check_server(self._server, self._plan.checkpoint, pending.jobs)
            say(f"{pending} in {self.study.folder}. {connection.name} is {self._server.kind}.")
            yield
        total = sum(trace.option_logprobs.size for trace in self._made)
        if missing := total - sum(trace.measured for trace in self._made):
            say(f"{missing:,} of {total:,} log-probabilities are missing: the server did not list those options.")
        added = "the residuals and these" if missing else "the residuals"
        say(f"`secondthoughts record {self.study.folder}` adds {added}, from the weights.")

    def generate(self, pending: PendingJobs, meter: Meter, emit: Emit) -> None:
        server, foreseen = self._server, _plain_thinking(pending.stored, self._server.chat)

        def keep(trace: Trace) -> None:
            emit(trace)
            self._made.append(trace)

        def think(job: Job) -> None:
            generator = TraceGenerator(
                job, server.chat, pending.sampling, pending.recording, SERVED + server.kind, None
            )
            repeats = repeats_plain(job.under) and not job.unfinished
            known = foreseen.get((job.item.id, job.seed), []) if repeats else []
            ServedStream(server, job, pending.sampling, meter.step).serve(generator.script(keep), known)

        server.connection.pool.run(think, pending.jobs, int(min(self.study.concurrency, server.slots)))


def _plain_thinking(stored: Sequence[Trace], chat: Chat) -> dict[tuple[str, int], list[int]]:
    """Returns the plain condition's longest thinking with its end, by item and seed.

    On a local model the random stream repeats it for a stop phrase, but a server would draw it afresh.
    """
    thinking = {}
    plain = (trace for trace in stored if trace.condition == PLAIN and trace.dose.sequence == "natural")
    for trace in sorted(plain, key=lambda trace: (trace.thinking_tokens, trace.ending != "budget")):
        end = trace.answer_ids if trace.ending in ("closed", "unclosed") else []
        if chat.protocol.kind == "prompted" and end[: len(chat.closing_ids)] == chat.closing_ids:
            end = sorted(chat.stop_ids)[:1]  # its turn ended, and the closing was written for it
        thinking[trace.item.id, trace.seed] = trace.token_ids + end
    return thinking
