"""What the stage `curves` finds. Rates are in percent, and changes in points."""

from secondthoughts.experiments.display.phrases import cell_name
from secondthoughts.experiments.statistics import Array, Band, Estimate, Result


class Curve(Result):
    """R(t) for one family, format and condition."""

    family: str
    format: str
    condition: str
    reading: str
    target: str | None
    """The pragmatic or correct option, if it is the same in all of the traces."""
    traces: int
    reworded: bool
    """Whether these are a public set's further wordings."""
    positions: Array
    rate: Band
    running: Array
    """The share of the traces that are still thinking."""
    gained: Band
    lost: Band
    """R(t) = R(0) + gained - lost."""
    relative_positions: Array
    relative_rate: Band
    early_cut: int
    early: Estimate
    rise: Estimate
    fall: Estimate
    """The rise is from cut 0 to the early cut, the fall from there to the end, and the change is both."""
    change: Estimate

    @property
    def name(self) -> str:
        return cell_name(self.family, self.format, self.condition)


class Pooled(Result):
    """The forced answers of all the `main_traces` together."""

    reading: str
    traces: int
    before: Estimate
    after: Estimate
    change: Estimate
    positions: Array
    rate: Band
    sides: dict[str, Band]
    """The same by the option that is pragmatic, if there are two. A mere drift towards one would part them."""


class CurvesResult(Result):
    curves: list[Curve]
    pooled: Pooled | None = None
