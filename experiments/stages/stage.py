"""What a stage is: a result that can be stored in a run, and a section of the report."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

from markupsafe import Markup
from matplotlib.figure import Figure

from secondthoughts import probes
from secondthoughts.activations import Run, UserError
from secondthoughts.activations.digests import digest, file_digest
from secondthoughts.activations.errors import validated
from secondthoughts.activations.files import write_text
from secondthoughts.activations.storage.folder import REPORT, move_outdated
from secondthoughts.experiments.display.images import Image, draw_all
from secondthoughts.experiments.display.links import Links, Selection
from secondthoughts.experiments.display.pages import render
from secondthoughts.experiments.display.terminal import show
from secondthoughts.experiments.statistics import Result, Skipped

CLOSED = Skipped(skipped="A model behind an API has no activations and no cuts, and this stage needs them.")
Found = TypeVar("Found", bound=Result)
Question = Literal["change", "probes", "turn", "cause", "remedy", "checks"]
"""The report's sections."""


class Lead(NamedTuple):
    """What a stage has to say first, in a sentence or two."""

    text: str
    figure: str = ""
    weight: int = 1
    """A section opens with its weightiest. At 0 it is no finding, and says what the run lacks for one."""
    selection: Selection | None = None


@dataclass(frozen=True, kw_only=True)
class Stage(Generic[Found]):
    """All that `report` and `run` know of a stage. The functions that show a result are never given a skipped one."""

    name: str
    load: Callable[[Run], Found | Skipped]
    """Returns the stored result, or computes it if that is quick."""
    findings: Callable[[Run, Found], Iterable[str]]
    """Says what was found, in sentences."""
    headline: Callable[[Run, Found], str]
    """Says it in one line, for the terminal. An empty line is left out."""
    template: Path
    """Its folds of the page. It is given `run`, `result`, `findings`, `images`, the `helpers`, and `pragmatic`:
    whether any trace's item has a pragmatic option."""
    question: Question = "change"
    lead: Callable[[Run, Found], Lead | None] | None = None
    """By default the section may open with its headline and its first figure."""
    is_about_readings: bool = False
    """If it was not run, a run on other questions is not told so."""
    helpers: Mapping[str, object] = field(default_factory=dict)
    figures: Sequence[Callable[[Run, Found], Figure | None]] = ()
    """Each is saved under the function's name, unless it has nothing to show."""
    compute: Callable[[Run], object] | None = None
    """What the command `run` calls once the traces are made."""
    write_tables: Callable[[Run], None] | None = None
    """Writes the tables that follow from the traces alone, whenever those change."""
    write_result: Callable[[Run, Found], None] | None = None
    """Writes the tables that only `report` makes, from the result."""

    def sentences(self, run: Run, result: Found | Skipped) -> list[str]:
        """Returns the findings, or the reason why there are none."""
        return [result.skipped] if isinstance(result, Skipped) else list(self.findings(run, result))

    def show(self, run: Run, result: Found | Skipped) -> None:
        """Prints those sentences, as a stage's command does."""
        show("\n".join(self.sentences(run, result)))

    def lead_of(self, run: Run, result: Found) -> Lead | None:
        if self.lead:
            return self.lead(run, result)
        figure = self.figures[0].__name__ if self.figures else ""
        return Lead(line, figure) if (line := self.headline(run, result)) else None

    def draw(self, run: Run, result: Found | Skipped) -> dict[str, Image]:
        """Saves its figures in the run, and returns them."""

        def drawn(figure: Callable[[Run, Found], Figure | None]) -> Figure | None:
            return None if isinstance(result, Skipped) else figure(run, result)

        return draw_all({figure.__name__: partial(drawn, figure) for figure in self.figures}, run.path)

    def section(
        self,
        run: Run,
        result: Found,
        images: Mapping[str, Image],
        links: Links,
        place_figure: Callable[[str, Markup], Markup],
    ) -> Markup:
        """Writes the tables that only the report makes, and returns its folds of the page."""
        if self.write_result:
            self.write_result(run, result)
        return render(
            self.template,
            run=run,
            result=result,
            findings=self.sentences(run, result),
            images=images,
            links=links,
            place_figure=place_figure,
            pragmatic=any(trace.item.pragmatic for trace in run.traces),
            **self.helpers,
        )


def basis_of(run: Run, *settings: object) -> str:
    """Returns a hash of what a fit depends on beside the traces: the settings, items, residuals and fitting code."""
    items = {trace.item.to_json() for trace in run.traces}
    shards = [path.relative_to(run.path).as_posix() for path in run.path.glob("**/residuals/*.h5")]
    code = (path for folder in (Path(__file__).parent, Path(probes.__file__).parent) for path in folder.rglob("*.py"))
    return digest([settings, sorted(items), sorted(shards), sorted(map(file_digest, code))])


class StoredResult(Result):
    """A result that is kept as `stages/STAGE.json`, stamped so that it is not taken for current once the run changes.

    A stage computes everything first, so that a kill in that time leaves its old files as they were. It then calls
    `clear`, writes its new files, and calls `save` last. At no moment does the folder hold the files of two fits.
    """

    stage: ClassVar[str]
    command: ClassVar[str] = ""
    """The command that makes it, unless that has the stage's name."""
    tables: ClassVar[tuple[str, ...]] = ()
    """The files that are outdated with it."""
    made_from: ClassVar[tuple[type["StoredResult"], ...]] = ()
    """Clearing one of these results clears this one too."""
    reads_written_answers: ClassVar[bool] = False

    @classmethod
    def load(cls, run: Run) -> Self | Skipped:
        """Returns the run's current result, or says how to get one."""
        if run.manifest.is_closed:
            return CLOSED
        command = f"`secondthoughts {cls.command or cls.stage}`"
        if not (stored := cls._stored(run)):
            return Skipped(skipped=f"{command} has not been run here yet.")
        if not cls.is_current(run):
            return Skipped(skipped=f"The run has grown since, or changed. {command} updates it.")
        result, complaint = stored.get("result"), f"{cls._path(run)} is damaged, and has to be removed"
        if not (isinstance(result, dict) and result):
            raise UserError(f"{complaint}: it holds no result.")
        return validated(Skipped, result, complaint) if "skipped" in result else validated(cls, result, complaint)

    @classmethod
    def irreplaceable(cls, run: Run) -> Self | None:
        """Returns the current result of a run that was copied without its residuals, and cannot be fitted again."""
        if run.layers or isinstance(result := cls.load(run), Skipped):
            return None
        note = "The run has no residuals, so this is its stored result. `secondthoughts record` adds them."
        return result.but(kept=note)

    @classmethod
    def reusable(cls, run: Run, basis: str, file: str, *, full: bool) -> Self | None:
        """Returns the current result if it has the same `basis`, is at least as `full`, and its file is still there."""
        if isinstance(result := cls.load(run), Skipped) or not (run.path / file).exists():
            return None
        stored = dict(result)
        return result if stored["basis"] == basis and stored["full"] >= full else None

    @classmethod
    def is_current(cls, run: Run) -> bool:
        stamp = {name: value for name, value in cls._stored(run).items() if name != "result"}
        return stamp == cls._stamp(run)

    @classmethod
    def clear(cls, run: Run) -> None:
        """Removes the result, its tables and all that was made from it. The report is moved to `outdated/`."""
        move_outdated(run.path, REPORT)
        cls._path(run).unlink(missing_ok=True)
        cls.remove_tables(run)
        for later in StoredResult.__subclasses__():
            if cls in later.made_from:
                later.clear(run)

    @classmethod
    def remove_tables(cls, run: Run) -> None:
        for name in cls.tables:
            (run.path / name).unlink(missing_ok=True)

    @classmethod
    def save(cls, run: Run, result: Self | Skipped) -> Self | Skipped:
        """Stores a result, or the reason why there is none, and returns it as it reads back."""
        stamped = cls._stamp(run) | {"result": result.as_json()}
        if stamped != cls._stored(run):
            move_outdated(run.path, REPORT)
            write_text(cls._path(run), json.dumps(stamped))
        return result.rounded()

    @classmethod
    def _path(cls, run: Run) -> Path:
        return run.path / "stages" / f"{cls.stage}.json"

    @classmethod
    def _stamp(cls, run: Run) -> dict[str, Any]:
        """Returns the state of all that the result rests on."""
        if cls.reads_written_answers and run.revised_answers:
            return {"fingerprint": run.fingerprint, "revised_answers": run.revised_answers}
        return {"fingerprint": run.fingerprint}

    @classmethod
    def _stored(cls, run: Run) -> dict[str, Any]:
        """Returns nothing if the file is missing, cut short or no JSON object. Running the stage again mends that."""
        try:
            stored = json.loads(cls._path(run).read_text(encoding="utf-8"))
        except (FileNotFoundError, ValueError):
            return {}
        return stored if isinstance(stored, dict) else {}
