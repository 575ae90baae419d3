"""What the stage `probe` finds. Each r is Pearson's, and within traces unless it says otherwise."""

from secondthoughts.experiments.stages.stage import StoredResult
from secondthoughts.experiments.statistics import Array, Estimate, Result, Skipped


class Score(Result):
    """How well one predictor follows the forced answers."""

    within_r: Estimate
    adjusted_r: Estimate
    """The same, with position and the first answer removed."""
    adjusted_r_by_answer: dict[str, Estimate]
    pooled_auc: float | None


class SiteScore(Score):
    extra_tokens: int
    """What the model has to read for one estimate."""


class HeldOut(Result):
    """The answer probe against its best baseline, on the traces outside `train`."""

    traces: int
    within_r: Estimate
    adjusted_r: Estimate
    best_baseline: str
    baseline_r: Estimate
    lead: Estimate


class Calibration(Result):
    """In bins of equally many cuts, the mean estimated probability and the mean forced one."""

    estimated: list[float]
    forced: list[Estimate]
    error: float


class HeatMap(Result):
    layers: list[int]
    edges: Array
    r: Array
    """[layer, stretch of the trace], across all cuts in that stretch."""


class LearningStep(Result):
    groups: int
    traces: int
    within_r: Estimate


class Transfer(Result):
    """Scores by the level that was fitted on, and then by the level that is scored."""

    across: str
    levels: list[str]
    within_r: list[list[Estimate]]
    adjusted_r: list[list[Estimate]]


class FinalProbe(Result):
    r: dict[str, list[Estimate]]
    """Each predictor's correlation across traces, in each quarter of their length."""


class Separation(Result):
    r: Estimate
    auc: float | None


class CancelledProbe(Result):
    traces: int
    cuts: int
    scores: dict[str, Separation]


class OptionsProbe(Score):
    options: list[str]
    traces: int
    same_answer: Estimate


class ParaphraseProbe(Score):
    paraphrases: int
    layer: int
    layers_tried: int
    told_apart: Estimate
    answers_follow: Estimate


class TriggerProbe(Result):
    """How well the `probe`, and the `family` alone, predict a trace's first and final answer, across traces."""

    traces: int
    first: dict[str, Estimate]
    final: dict[str, Estimate]


class ProbeResult(StoredResult):
    stage = "probe"

    reading: str
    layer: int
    features: list[str]
    traces: int
    cuts: int
    scores: dict[str, Score]
    """The score of the `probe` and of each baseline."""
    calibration: Calibration
    sides: list[str] = []
    one_map: Score | None = None
    """If the answer probe has a map for each of some `sides`, the score of its one map for all questions."""
    kept: str = ""
    """Says why a stored result was not fitted again."""

    # With enough item groups to fit the baselines:
    within_r: Estimate | None = None
    adjusted_r: Estimate | None = None
    best_baseline: str = ""
    baseline_r: Estimate | None = None
    lead: Estimate | None = None
    beyond_text: Estimate | None = None
    held_out: HeldOut | None = None

    # For a saved probe:
    used: str = ""
    target: str = "current"
    seen: int = 0
    """The traces whose prompts it was fitted on."""

    # For a probe that was fitted here:
    basis: str = ""
    """What it was fitted from, so that it is not fitted again."""
    full: bool = True
    method: str = "linear"
    heat_map: HeatMap | None = None
    sites: dict[str, SiteScore] = {}
    methods: dict[str, Score] = {}
    learning_curve: list[LearningStep] = []
    transfer: list[Transfer] = []
    final: FinalProbe | Skipped | None = None
    cancelled: CancelledProbe | Skipped | None = None
    options: OptionsProbe | Skipped | None = None
    paraphrase: ParaphraseProbe | Skipped | None = None
    trigger: TriggerProbe | Skipped | None = None
