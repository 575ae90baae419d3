"""What a probe keeps when it learns from some rows only, or with another estimator."""

from collections import Counter
from typing import Any

import numpy as np

from secondthoughts.activations.digests import digest
from secondthoughts.experiments.stages.probe.scores import Scorer
from secondthoughts.experiments.stages.results import Result
from secondthoughts.probes import ProbeFit
from secondthoughts.probes.features import features_of
from secondthoughts.probes.fitting.estimates import Estimator
from secondthoughts.probes.fitting.refits import ESTIMATORS, refit
from secondthoughts.probes.fitting.spool import feature_rows
from secondthoughts.probes.splits import FOLDS

MOST_LEVELS = 4
HALF_LIVES = (0.0, 32.0)
SHARES = (0.125, 0.25, 0.5, 1.0)


def variations(fit: ProbeFit, scorer: Scorer) -> Result:
    """Training and test rows never share an item group, off the diagonal of a transfer table as on it."""
    rows, levels = fit.rows, _levels(fit)
    groups = sorted(set(scorer.groups.tolist()), key=digest)
    portions = {count: np.isin(scorer.groups, groups[:count]) for count in (round(s * len(groups)) for s in SHARES)}
    subsets: dict[Any, np.ndarray] = {count: kept for count, kept in portions.items() if count >= FOLDS}
    subsets |= {(axis, name): kept for axis, own in levels.items() for name, kept in own.items()}
    # The main probe's choice of features has seen every level, so these start from features that nothing chose.
    layers = sorted({feature.layer for feature in fit.fit.fits})
    estimators = {name: Estimator(rows, kept) for name, kept in subsets.items()}
    for _, spool in feature_rows(rows.traces, rows.cuts, features_of([layers[len(layers) // 2]], HALF_LIVES)):
        for estimator in estimators.values():
            estimator.add(spool)
    estimates = {name: estimator.out_of_fold()[:, 0] for name, estimator in estimators.items()}
    methods = refit(fit.fit, list(ESTIMATORS), FOLDS)
    return {
        "methods": {name: scorer.score(one.out_of_fold[:, 0]) for name, one in methods.items()},
        "learning_curve": [
            {"groups": count, "traces": len(set(rows.trace[kept])), "within_r": scorer.r(estimates[count])}
            for count, kept in portions.items()
            if count in estimates
        ],
        "transfer": [
            {
                "across": axis,
                "levels": list(own),
                "within_r": [[scorer.r(estimates[axis, name], kept) for kept in own.values()] for name in own],
                "adjusted_r": [
                    [scorer.r(estimates[axis, name], kept, scorer.usual) for kept in own.values()] for name in own
                ],
            }
            for axis, own in levels.items()
        ],
    }


def _levels(fit: ProbeFit) -> dict[str, dict[str, np.ndarray]]:
    """For each axis along which the rows differ, the rows of its largest levels that span enough item groups."""
    rows = fit.rows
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
