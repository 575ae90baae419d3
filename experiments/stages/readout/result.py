"""What the stage `readout` finds. Rates and savings are in percent, and gains in points."""

from secondthoughts.experiments.stages.stage import StoredResult
from secondthoughts.experiments.statistics import Array, Estimate, Number, Result, Skipped

STOPS = "stages/stops.json"


class MethodScore(Result):
    """One way to answer, against natural thinking."""

    traces: int
    accuracy: Estimate
    gain: Estimate
    unchanged: Estimate
    stopped: int
    tokens: float
    saving: Estimate


class Cell(Result):
    """Every method on one kind of item. A method that has none of these traces has no score."""

    traces: int
    groups: int
    methods: dict[str, MethodScore | None]
    over_prompt_gate: dict[str, Estimate]

    def score(self, readout: str) -> MethodScore:
        """Returns the score of a readout, which has every trace."""
        score = self.methods[readout]
        assert score
        return score


class UnseenFamily(Result):
    """The scores on a family that had no part in the fit."""

    family: str
    promise: str
    cells: dict[str, Cell]


class ReadoutReport(Result):
    """What one readout promises, and where it stopped."""

    promise: str
    threshold: Number
    layers: list[int]
    forced: bool
    unsuited: int
    """The traces whose options it does not know."""
    unfamiliar: int | None = None
    """Those that are unlike its calibration. Results of format 1 do not count them."""
    has_domain: bool = False
    faithful: Estimate | None
    """How often its answer is the one forced at the same cut."""
    after_cut_0: int
    median_cut: float | None
    needed: int | None = None
    """The item groups that a guarantee takes, if it has none."""
    waiting: int = 0
    """For `steered`: the traces that it acts on, if they have yet to think on. It then has no scores."""
    unseen: list[UnseenFamily] = []


class Sweep(Result):
    """Means over the traces at each threshold, from never stopping down to the lowest."""

    thresholds: Array
    tokens: Array
    accuracy: Array
    unchanged: Array


class BudgetMatch(Result):
    """The lowest fixed budget that leaves as many answers unchanged, and what the readout saves against it."""

    budget: Number
    """NaN where it takes all the thinking."""
    tokens: float
    saving: Estimate


class ReadoutResult(StoredResult):
    stage = "readout"
    tables = ("readout.csv", STOPS)
    reads_written_answers = True

    held_out: bool = False
    """Whether the scored traces had no say in the fit. Otherwise they are scored out of fold."""
    used: str = ""
    seen: int = 0
    """For saved readouts, the names of their files and the traces whose prompts they were fitted on."""
    kept: str = ""
    """Says why a stored result was not fitted again."""
    readouts: dict[str, ReadoutReport | Skipped]
    checked: bool
    """Whether any item is one on which always answering pragmatically would fail."""
    cells: dict[str, Cell]
    sweeps: dict[str, Sweep]
    against_budget: dict[str, BudgetMatch]
