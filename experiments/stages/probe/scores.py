"""How well estimates follow the forced answers.

Pooled scores mostly tell which item a row is from. Removing each trace's mean leaves the change along it.
"""

import numpy as np
import scipy.special
from sklearn.metrics import roc_auc_score

from secondthoughts.experiments.stages.probe.result import Calibration, Score
from secondthoughts.experiments.statistics import Estimate, mean
from secondthoughts.experiments.statistics.intervals import bootstrap, correlation, correlation_lead, correlation_rows
from secondthoughts.probes.fitting.baselines import ramps
from secondthoughts.probes.fitting.targets import Rows

CALIBRATION_BINS = 10
MOST_ANSWERS = 4


def auc(classes: np.ndarray, estimates: np.ndarray) -> float | None:
    return float(roc_auc_score(classes, estimates)) if len(np.unique(classes)) == 2 else None


class Scorer:
    """Scores estimates, one for each of its rows, against those rows' targets."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.targets = rows, rows.targets[:, 0]
        self.groups = rows.groups
        names = np.unique(rows.answers).tolist()
        self.sides = {name: rows.answers == name for name in names} if 1 < len(names) <= MOST_ANSWERS else {}
        """The rows of plain and of flipped questions, by the option that positive log-odds stand for."""
        position = ramps(rows.positions)
        usual = np.hstack([position, position * rows.each(lambda trace: trace.log_odds[0])[:, None]])
        self.usual = np.hstack([usual * side[:, None] for side in self.sides.values()] or [usual])
        """They span the course that is usual for a position and a first answer, on each side."""

    def _columns(self, estimates: np.ndarray, kept: np.ndarray, without: np.ndarray | None) -> np.ndarray:
        values = np.column_stack([estimates, self.targets, *([] if without is None else [without])])[kept]
        _, trace, counts = np.unique(self.rows.trace[kept], return_inverse=True, return_counts=True)
        sums = np.zeros((len(counts), values.shape[1]))
        np.add.at(sums, trace, values)
        both, others = np.hsplit(values - (sums / counts[:, None])[trace], [2])
        if others.size:
            both = both - others @ np.linalg.lstsq(others, both, rcond=1e-6)[0]
        return correlation_rows(*both.round(6).T)  # what is left of a constant is rounding, and must not correlate

    def r(self, estimates: np.ndarray, kept: np.ndarray | bool = True, without: np.ndarray | None = None) -> Estimate:
        """Returns r within traces, over the kept rows, once all that the columns of `without` explain is removed."""
        rows = kept & ~np.isnan(estimates)
        return bootstrap(self._columns(estimates, rows, without), self.groups[rows].tolist(), correlation)

    def lead(self, ours: np.ndarray, theirs: np.ndarray, kept: np.ndarray | bool = True) -> Estimate:
        """Returns our r less theirs, resampling both together."""
        rows = kept & np.ones(len(ours), bool)
        our_rows, their_rows = (self._columns(estimates, rows, None) for estimates in (ours, theirs))
        return correlation_lead(our_rows, their_rows, self.groups[rows].tolist())

    def score(self, estimates: np.ndarray) -> Score:
        known = ~np.isnan(estimates)
        return Score(
            within_r=self.r(estimates),
            adjusted_r=self.r(estimates, without=self.usual),
            adjusted_r_by_answer={name: self.r(estimates, side, self.usual) for name, side in self.sides.items()},
            pooled_auc=auc(self.targets[known] > 0, estimates[known]),
        )

    def calibration(self, estimates: np.ndarray) -> Calibration:
        bins = [rows for rows in np.array_split(np.argsort(estimates), CALIBRATION_BINS) if len(rows)]
        estimated, forced = scipy.special.expit([estimates, self.targets])
        gaps = [abs(estimated[rows].mean() - forced[rows].mean()) for rows in bins]
        return Calibration(
            estimated=[estimated[rows].mean() for rows in bins],
            forced=[mean(forced[rows], self.groups[rows].tolist()) for rows in bins],
            error=np.average(gaps, weights=list(map(len, bins))),
        )
