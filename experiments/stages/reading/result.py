"""What the stage `reading` finds. Each AUC is for pragmatic against literal, and each angle is in degrees."""

from secondthoughts.experiments.stages.label.result import LabelResult
from secondthoughts.experiments.stages.stage import StoredResult
from secondthoughts.experiments.stages.tracks import READINGS
from secondthoughts.experiments.statistics import Estimate, Number, Result, Skipped


class Contest(Result):
    """The `probe` and its controls on the same sentences."""

    sentences: int
    auc: dict[str, Estimate]
    best_text: str
    lead: Estimate
    """The probe's AUC less that of the `best_text` baseline."""


class Scores(Result):
    """The scores on some of the traces. A contest is None where a reading is missing."""

    traces: int
    stated: Contest | None
    opposed: Contest | None
    """Among the statements at which the forced answer goes with the other reading."""
    coming: Contest | None
    """For the next stated reading, from sentences that state none."""
    kappa: dict[str, Estimate]
    """For each sentence's label: pragmatic, literal or neither."""


class Transfer(Result):
    """The AUC on the statements at one level of a column, by fits on other levels and other item groups."""

    column: str
    level: str
    sentences: int
    probe: Estimate
    text: Estimate


class LayerScore(Result):
    """One layer alone. A direction is a difference of mean residuals."""

    layer: int
    auc: Estimate
    to_answer: Number
    """The angle between the reading's direction and that of the forced option."""
    between_halves: Number
    """The angle between the reading's directions in two halves of the item groups, which shows the noise."""


class StartSite(Result):
    """The starting reading at one site."""

    auc: dict[str, Estimate]
    """On `other groups`, and on each frame by a fit on the other frames."""
    to_stated: Number | None = None
    """The angle between its direction and the stated reading's."""
    along_stated: Estimate | None = None
    """The AUC of the residual's component along the stated reading's direction."""


class Unspoken(Result):
    pragmatic: int
    literal: int
    unknown: int
    """The prompts, by their starting reading."""
    layer: int
    """The layer of the directions."""
    sites: dict[str, StartSite]


class ReadingResult(StoredResult):
    stage = "reading"
    command = "probe --target reading"
    tables = (READINGS,)
    made_from = (LabelResult,)

    layers: tuple[int, ...]
    labellers: list[str] = []
    scores: dict[str, Scores]
    """For `all` traces with familiar triggers, for those of the `test split`, and for each family of unseen ones."""
    kept: str = ""
    """Says why a stored result was not fitted again."""

    # For a saved probe:
    used: str = ""
    seen: int = 0
    """The traces whose prompts it was fitted on."""

    # For a probe that was fitted here:
    basis: str = ""
    """What it was fitted from, so that it is not fitted again."""
    full: bool = True
    shuffled: Estimate | None = None
    transfer: list[Transfer] = []
    sweep: list[LayerScore] = []
    unspoken: Unspoken | Skipped | None = None
