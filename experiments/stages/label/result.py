"""What the stage `label` finds."""

from secondthoughts.experiments.stages.stage import StoredResult
from secondthoughts.experiments.statistics import Estimate, Result


class Statements(Result):
    """What the fully labelled traces of one family state."""

    family: str
    traces: int
    courses: dict[str, int]
    """The traces by the readings that they state, and the one that they end on."""
    first_statement: float | None
    """The median number of tokens up to the end of a trace's first statement."""
    answer_follows: Estimate | None
    """The percentage of written answers that go with the last stated reading."""


class Agreement(Result):
    """The text labeller against the run's given labels, on traces whose prompts it was not fitted on."""

    sentences: int
    kappa: Estimate


class LabelResult(StoredResult):
    stage = "label"
    tables = ("sentences.csv",)
    reads_written_answers = True

    sentences: int
    labellers: dict[str, int]
    readings: dict[str, int]
    """The labelled sentences, by who labelled them and by the reading that they state."""
    families: list[Statements]
    text_labeller: Agreement | None
