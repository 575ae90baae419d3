"""What a probe keeps when it learns from some rows only, or with another estimator."""

from collections import Counter

import numpy as np

from secondthoughts.activations.digests import digest
from secondthoughts.experiments.stages.probe.result import LearningStep, Score, Transfer
from secondthoughts.experiments.stages.probe.scores import Scorer
from secondthoughts.experiments.statistics import Estimate
from secondthoughts.probes import ProbeFit
from secondthoughts.probes.features import Feature, features_of
from secondthoughts.probes.fitting.crossfit import CrossFit
from secondthoughts.probes.fitting.probe import ESTIMATORS, refit
from secondthoughts.probes.fitting.spool import feature_rows
from secondthoughts.probes.fitting.targets import Rows
from secondthoughts.probes.splits import FOLDS

MOST_LEVELS = 4
HALF_LIVES = (0.0, 32.0)
SHARES = (0.125, 0.25, 0.5, 1.0)


class Variations:
    """Further fits on a probe's rows. Training and test rows never share an item group, in any cell of a table."""

    def __init__(self, fit: ProbeFit) -> None:
        # The learning curve and the transfer tables count the groups that they learn from, so `test` is left out.
        self._rows = rows = fit.rows.only(fit.rows.fitted)
        self._fits, self._scorer, self._levels = fit.ridge.fits[None], Scorer(rows), _levels(rows)
        groups = sorted(set(self._scorer.groups.tolist()), key=digest)
        counts = [count for share in SHARES if (count := round(share * len(groups))) >= FOLDS]
        self._portions = {count: np.isin(self._scorer.groups, groups[:count]) for count in counts}
        by_level = {(axis, name): kept for axis, levels in self._levels.items() for name, kept in levels.items()}
        # The main probe's choice of features has seen every level, so these start from features that nothing chose.
        layers = sorted({feature.layer for feature in self._fits})
        features = features_of([layers[len(layers) // 2]], HALF_LIVES)
        fits = {name: CrossFit[Feature](rows, kept) for name, kept in (self._portions | by_level).items()}
        for feature, spool in feature_rows(rows.traces, rows.cuts, features):
            for variation in fits.values():
                variation.add(feature, spool)
        self._estimates = {name: variation.out_of_fold()[:, 0] for name, variation in fits.items()}

    def methods(self) -> dict[str, Score]:
        refits = refit(self._rows, self._fits, list(ESTIMATORS), views=FOLDS)
        return {name: self._scorer.score(fitted.out_of_fold[:, 0]) for name, fitted in refits.items()}

    def learning_curve(self) -> list[LearningStep]:
        trace_of_row, r = self._rows.trace, self._scorer.r
        return [
            LearningStep(groups=count, traces=len(set(trace_of_row[kept])), within_r=r(self._estimates[count]))
            for count, kept in self._portions.items()
        ]

    def transfer(self) -> list[Transfer]:
        def table(axis: str, without: np.ndarray | None) -> list[list[Estimate]]:
            levels, r = self._levels[axis], self._scorer.r
            return [[r(self._estimates[axis, name], kept, without) for kept in levels.values()] for name in levels]

        usual = self._scorer.usual
        return [
            Transfer(across=axis, levels=list(levels), within_r=table(axis, None), adjusted_r=table(axis, usual))
            for axis, levels in self._levels.items()
        ]


def _levels(rows: Rows) -> dict[str, dict[str, np.ndarray]]:
    """Returns for each axis along which the rows differ the rows of its largest levels with enough item groups."""
    late = 2 * rows.positions > rows.each(lambda trace: trace.thinking_tokens)
    asked = "formats" if any("format" in t.item.extra or t.item.pragmatic for t in rows.traces) else "correct options"
    axes = {
        "families": rows.each(lambda trace: trace.item.family),
        asked: rows.each(lambda t: ", ".join(filter(None, [t.item.extra.get("format"), t.item.target]))),
        "positions": np.where(late, "second half", "first half"),
        "seeds": rows.each(lambda trace: f"seed {trace.seed}"),
    }
    groups, levels = rows.each(lambda trace: trace.item.group), {}
    for axis, labels in axes.items():
        common = [
            name for name, _ in Counter(labels.tolist()).most_common() if len(set(groups[labels == name])) >= FOLDS
        ]
        if len(common) > 1:
            levels[axis] = {name: labels == name for name in sorted(common[:MOST_LEVELS])}
    return levels
