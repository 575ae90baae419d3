"""`sweep`: every model of a study gets a run, and then they are compared."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

from secondthoughts.activations import Run, UserError
from secondthoughts.activations.files import write_text
from secondthoughts.activations.storage.folder import MANIFEST
from secondthoughts.activations.storage.triggers import write_triggers
from secondthoughts.experiments.display.phrases import count
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.report import compare, write_tables
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.sweep.cluster import Node, cause_of, check_nodes, connected
from secondthoughts.experiments.sweep.work import ShardQueue
from secondthoughts.experiments.tracing import trace
from secondthoughts.experiments.tracing.rating import rating_of


def sweep(
    study: Study, workers: int | None = None, address: str | None = None, cores: int | None = None
) -> dict[str, str]:
    """Traces and compares the study's models, and returns by model why it failed, or "" if it did not.

    The same call again resumes. `cores` are those of each worker.
    """
    if not find_spec("ray"):
        raise UserError('`sweep` needs Ray: pip install ".[ray]". `trace --shard I/N` does without.')
    if (study.sweep_folder / MANIFEST).exists():
        raise UserError(f"{study.sweep_folder} is a run. A sweep needs a folder of its own, for a run of each model.")
    study.load_items()  # a mistake in them would fail every model alike
    study.sweep_folder.mkdir(parents=True, exist_ok=True)
    studies = {each.model_spec.name: each for each in study.each_model()}
    with ExitStack() as stack:
        (sweeper := Sweeper(study, stack, workers, address, cores)).trace(studies)
        ratings = {}
        for name in sweeper.without_failure(studies):
            with sweeper.catching(name):
                if rating := rating_of(Run.open(studies[name].folder), studies[name]):
                    ratings[name] = rating
        sweeper.trace(ratings)
    folders = {name: each.folder for name, each in studies.items() if (each.folder / MANIFEST).exists()}
    readable = []
    for name, folder in folders.items():
        with sweeper.catching(name):
            write_tables(run := Run.open(folder))
            if run.traces:
                readable.append(folder)
    failures = {name: sweeper.failures.get(name, "") for name in studies}
    summary = [{"model": name, "run": studies[name].folder.name, "failure": why} for name, why in failures.items()]
    write_text(study.sweep_folder / "sweep.json", json.dumps(summary, indent=1) + "\n")
    # Runs of the folder that this command did not name stay in the report.
    others = sorted({path.parent for path in study.sweep_folder.glob(f"*/{MANIFEST}")} - set(folders.values()))
    if readable:
        compare([*readable, *others], study.sweep_folder)
    return failures


class Sweeper:
    """Starts Ray when there is first work for it, and keeps one model's failure from the others."""

    def __init__(self, study: Study, stack: ExitStack, workers: int | None, address: str | None, cores: int | None):
        self._folder, self._stack, self._address = study.sweep_folder, stack, address
        self._workers, self._cores = workers, cores
        self._nodes: list[Node] = []
        self.failures: dict[str, str] = {}

    @contextmanager
    def catching(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(name, cause_of(error))

    def _fail(self, name: str, reason: str) -> None:
        self.failures.setdefault(name, reason)
        say(f"{name} failed: {reason}")

    def without_failure(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self.failures]

    def trace(self, studies: dict[str, Study]) -> None:
        queues = {}
        for name, study in studies.items():
            with self.catching(name):
                if not study.model_spec.is_remote:
                    queues[name] = ShardQueue(study)
                    for reason in queues[name].plan.design.notes:
                        say(f"{name}: {reason}")
        if unfinished := [queue for queue in queues.values() if queue.lacking]:
            self._schedule(unfinished)
        for name in self.without_failure(studies):
            if name in queues and queues[name].failure:
                self._fail(name, queues[name].failure)
                continue
            with self.catching(name):
                if name not in queues:  # its work is done elsewhere, and needs no worker
                    trace(studies[name])
                elif studies[name].record_prompt:
                    write_triggers(Run.open(studies[name].folder), queues[name].plan.checkpoint.chat.spell)

    def _schedule(self, queues: Sequence[ShardQueue]) -> None:
        if not self._nodes:
            self._stack.enter_context(connected(self._address))
            self._nodes = check_nodes(self._folder)
        from secondthoughts.experiments.sweep.schedule import Scheduler  # Ray is imported only by `connected`

        scheduler = Scheduler(queues, self._nodes, self._workers, self._cores)
        traces = count(sum(queue.lacking.total() for queue in queues), "trace")
        say(f"Adding {traces} to {count(len(queues), 'run')}, with {count(scheduler.workers, 'worker')}.")
        scheduler.run()
