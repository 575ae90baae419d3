"""`sweep`: every model of a study gets a run, and then they are compared."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

from secondthoughts.activations import Run, UserError
from secondthoughts.activations.files import write_text
from secondthoughts.activations.storage.manifest import MANIFEST
from secondthoughts.activations.triggers import write_triggers
from secondthoughts.experiments.display.phrases import count
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.report import compare, write_tables
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.sweep.cluster import Node, cause_of, connected, survey
from secondthoughts.experiments.sweep.work import Work
from secondthoughts.experiments.tracing import routes
from secondthoughts.experiments.tracing.rating import rating_of


def sweep(
    study: Study, workers: int | None = None, address: str | None = None, cores: int | None = None
) -> dict[str, str]:
    """By model, why it failed, or "" if it did not. It resumes. `cores` are those of each worker."""
    if not find_spec("ray"):
        raise UserError('`sweep` needs Ray: pip install ".[ray]". `trace --shard I/N` does without.')
    if (study.sweep_folder / MANIFEST).exists():
        raise UserError(f"{study.sweep_folder} is a run. A sweep needs a folder of its own, for a run of each model.")
    study.load_items()  # a mistake in them would fail every model alike
    study.sweep_folder.mkdir(parents=True, exist_ok=True)
    studies = {one.subject.name: one for one in study.each_model()}
    with ExitStack() as stack:
        (sweeper := Sweeper(study, stack, workers, address, cores)).trace(studies)
        ratings = {}
        for name in sweeper.unharmed(studies):
            with sweeper.blaming(name):
                if rating := rating_of(Run.open(studies[name].folder), studies[name]):
                    ratings[name] = rating
        sweeper.trace(ratings)
    folders = {name: one.folder for name, one in studies.items() if (one.folder / MANIFEST).exists()}
    readable = []
    for name, folder in folders.items():
        with sweeper.blaming(name):
            write_tables(run := Run.open(folder))
            readable += [folder] * bool(run.traces)
    failures = {name: sweeper.failures.get(name, "") for name in studies}
    summary = [{"model": name, "run": one.folder.name, "failure": failures[name]} for name, one in studies.items()]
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
    def blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(name, cause_of(error))

    def _fail(self, name: str, reason: str) -> None:
        self.failures.setdefault(name, reason)
        say(f"{name} failed: {reason}")

    def unharmed(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self.failures]

    def trace(self, studies: dict[str, Study]) -> None:
        works = {}
        for name, study in studies.items():
            with self.blaming(name):
                if not study.subject.is_remote:
                    works[name] = Work.of(study)
                    for reason in works[name].plan.design.left_out:
                        say(f"{name}: {reason}")
        if open_ := [work for work in works.values() if work.lacking]:
            self._schedule(open_)
        for name in self.unharmed(studies):
            if name in works and works[name].failure:
                self._fail(name, works[name].failure)
                continue
            with self.blaming(name):
                if name not in works:  # its work is done elsewhere, and needs no worker
                    routes.trace(studies[name])
                elif studies[name].record_prompt:
                    write_triggers(Run.open(studies[name].folder), works[name].plan.checkpoint.chat.spell)

    def _schedule(self, works: Sequence[Work]) -> None:
        if not self._nodes:
            self._stack.enter_context(connected(self._address))
            self._nodes = survey(self._folder)
        from secondthoughts.experiments.sweep.schedule import Schedule  # Ray is imported only by `connected`

        schedule = Schedule(works, self._nodes, self._workers, self._cores)
        traces = sum(work.lacking.total() for work in works)
        say(f"Adding {count(traces, 'trace')} to {count(len(works), 'run')}, with {count(schedule.workers, 'worker')}.")
        schedule.run()
