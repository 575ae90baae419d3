"""What the stage `locate` finds. Rates are in percent, and places in thinking tokens."""

from secondthoughts.experiments.stages.label.result import LabelResult
from secondthoughts.experiments.stages.probe.result import ProbeResult
from secondthoughts.experiments.stages.reading.result import ReadingResult
from secondthoughts.experiments.stages.stage import StoredResult
from secondthoughts.experiments.statistics import Array, Band, Estimate, Result


class Survival(Result):
    """Of the traces that hold the answer throughout or abandon it, the share that still hold it."""

    traces: int
    positions: Array
    rate: Band


class FamilyCourses(Result):
    family: str
    reading: str
    """Which answer is followed: `pragmatic` or `correct`."""
    traces: int
    kinds: dict[str, int]
    cancellations: int
    cancelled: Estimate
    """The number and the share of the traces with a reversal of the answer."""
    quartiles: Array | None
    survival: Survival | None


class Settling(Result):
    """Where the forced answer becomes the final one for good, in the traces in which it does."""

    traces: int
    at_once: Estimate
    """The share that hold it before any thinking."""
    tokens_after: Estimate
    """The mean share of a trace's thinking that comes after that cut."""
    median_cut: float | None
    """Among those that settle later."""


class Word(Result):
    """In how many windows a word stands, before a reversal and elsewhere."""

    word: str
    before: int
    elsewhere: int
    p: float


class PrecedingWords(Result):
    window: int
    cancellations: int
    unchanged: int
    tested: int
    top: list[Word]


class Detection(Result):
    """How one detector's reversals agree with those of the forced answers."""

    near: int
    pairs: list[tuple[int, int | None]]
    """Each reversal's cut by forced answers, and by the detector."""
    found: int
    recall: Estimate
    precision: Estimate
    others: int
    flagged: int
    """Of the `others`, whose answer never changes, those in which it finds a reversal."""
    false_alarms: Estimate
    lead: Estimate | None = None
    """The answer probe's recall less this detector's, if it is a rival."""


class Detectors(Result):
    probe: Detection
    rivals: dict[str, Detection]


class Lag(Result):
    """The answer probe's cut less the forced one."""

    traces: int
    mean: Estimate
    quartiles: Array


class Aligned(Result):
    traces: int
    offsets: Array
    log_odds: dict[str, Array]
    """By a layer's number, `probe` or `forced`, the mean at each offset from the reversal."""


class ReadingCounts(Result):
    """What became of the reading in some traces, by their labels."""

    traces: int
    """Those that state a reading, of which the shares are."""
    kinds: dict[str, int]
    cancelled: Estimate
    entertained_then_cancelled: Estimate
    """The part of `cancelled` that had stated the pragmatic reading."""
    several_turns: int


class ProbeCounts(Result):
    traces: int
    cancelled: Estimate


class AnswerLink(Result):
    """How turns of the reading and changes of the answer go together."""

    turning: int
    without_change: Estimate
    changing: int
    without_turn: Estimate
    lag: Lag | None
    """The answer's last change less the last turn, where they go the same way."""


class TurnDetection(Result):
    """How one detector's last turns agree with those of the labels."""

    turns: int
    exact: Estimate
    near: Estimate
    """On the labelled sentence or next to it."""
    spoken: int
    near_if_spoken: Estimate
    """The same for the `spoken` turns, which give up a stated reading and not just the starting one."""
    unchanged: int
    false_alarms: Estimate
    covered: Estimate
    set_size: Estimate
    is_calibrated: bool
    """Whether there were enough labelled turns to calibrate every set."""
    lead: Estimate | None = None
    """The probe's `near` less this detector's, if it is a rival."""


class Turns(Result):
    overall: ReadingCounts
    families: dict[str, ReadingCounts]
    formats: dict[str, ReadingCounts]
    answers: AnswerLink
    openings: PrecedingWords | None
    """The first words of cancelling sentences, against those of literal statements that keep the reading."""
    detection: dict[str, dict[str, TurnDetection]]
    """By the scopes of the reading probe's scores, those of the `probe` and of the `text`."""


class LocateResult(StoredResult):
    stage = "locate"
    tables = ("cancellations.csv", "turns.csv")
    made_from = (LabelResult, ProbeResult, ReadingResult)

    turns: Turns | None = None
    turns_by_probe: ProbeCounts | None = None
    """What became of the reading, by the labels and by the reading probe. All other fields are about the answer."""
    families: list[FamilyCourses]
    settling: Settling | None = None
    words: PrecedingWords | None
    probe: Detection | None
    rivals: dict[str, Detection] = {}
    held_out: Detectors | None = None
    lag: Lag | None = None
    aligned: Aligned | None = None
