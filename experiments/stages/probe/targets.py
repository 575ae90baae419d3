"""Probes for other targets than the current answer. To save time they read each layer at one half-life."""

import numpy as np

from secondthoughts.activations import Run
from secondthoughts.experiments.stages.probe.result import CancelledProbe, FinalProbe, OptionsProbe, Score, Separation
from secondthoughts.experiments.stages.probe.scores import Scorer, auc
from secondthoughts.experiments.statistics import Estimate, pearson, share
from secondthoughts.probes import Probe, ProbeFit
from secondthoughts.probes.features import Feature, features_of
from secondthoughts.probes.fitting.baselines import TEXT, baselines
from secondthoughts.probes.fitting.targets import Rows

HALF_LIFE = 32.0
QUARTERS = 4


def _fit(run: Run, target: str) -> ProbeFit:
    return ProbeFit.of(run, target, features=features_of(run.layers, [HALF_LIFE]))


def _predictors(fit: ProbeFit) -> dict[str, np.ndarray]:
    """Returns the probe's estimates, and what the answers so far and the text can do without one."""
    others = baselines(fit.rows)
    return {
        "probe": fit.out_of_fold[:, 0],
        "current answer": fit.rows.at(lambda trace, cuts: trace.log_odds_at(cuts)),
        "first answer": others["first answer"],
        "position": others["position"],
        "TF-IDF": others[TEXT[-1]],
    }


def shuffled(run: Run) -> Score:
    """Fits and scores a probe for shuffled labels, which only a leak between folds could predict."""
    fit = ProbeFit.of(run, "shuffled", features=[Feature(run.layers[len(run.layers) // 2], HALF_LIFE)])
    return Scorer(fit.rows).score(fit.out_of_fold[:, 0])


def final(run: Run) -> tuple[Probe, FinalProbe]:
    """Fits a probe for the final answer. That is the same along a trace, so it is scored across traces."""
    fit = _fit(run, "final")
    rows, groups = fit.rows, fit.rows.each(lambda trace: trace.item.group)
    quarter = np.minimum(QUARTERS * rows.positions // rows.each(lambda trace: trace.thinking_tokens), QUARTERS - 1)
    parts = [quarter == index for index in range(QUARTERS)]

    def score(values: np.ndarray, kept: np.ndarray) -> Estimate:
        return pearson(rows.less_sides(values, kept), rows.less_sides(rows.targets[:, 0], kept), groups[kept].tolist())

    scores = {name: [score(values, part) for part in parts] for name, values in _predictors(fit).items()}
    return fit.probe, FinalProbe(r=scores)


def cancelled(run: Run) -> tuple[Probe, CancelledProbe]:
    """Fits a probe that tells an answer that was abandoned from one that was never held."""
    fit = _fit(run, "cancelled")
    labels, groups = fit.rows.targets[:, 0], fit.rows.each(lambda trace: trace.item.group).tolist()
    scores = {
        name: Separation(r=pearson(values, labels, groups), auc=auc(labels > 0, values))
        for name, values in _predictors(fit).items()
    }
    return fit.probe, CancelledProbe(traces=len(fit.rows.traces), cuts=len(labels), scores=scores)


def options(run: Run) -> tuple[Probe, OptionsProbe]:
    """Fits a probe that knows the options by their text, and not which is pragmatic or correct."""
    fit = _fit(run, "options")
    rows, outputs = fit.rows, fit.out_of_fold
    groups = rows.each(lambda trace: trace.item.group).tolist()
    log_odds = [fit.probe.log_odds(outputs[rows.trace == index], t.item) for index, t in enumerate(rows.traces)]
    forced = Rows(rows.traces, rows.cuts, rows.at(lambda trace, cuts: trace.log_odds_at(cuts))[:, None])
    score = Scorer(forced).score(np.concatenate(log_odds))
    same = share(outputs.argmax(axis=1) == rows.targets.argmax(axis=1), groups)
    return fit.probe, OptionsProbe(**dict(score), options=list(rows.options), traces=len(rows.traces), same_answer=same)
