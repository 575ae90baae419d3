"""Probes at other sites than the trace's own tokens."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from sklearn.preprocessing import OneHotEncoder

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.residuals import Site
from secondthoughts.activations.storage.triggers import read_triggers
from secondthoughts.activations.trace import CUT_SITES
from secondthoughts.experiments.stages.cells import groups_of
from secondthoughts.experiments.stages.probe.result import SiteScore, TriggerProbe
from secondthoughts.experiments.stages.probe.scores import Scorer
from secondthoughts.experiments.statistics import Estimate, Skipped, pearson
from secondthoughts.probes import TooFewTraces
from secondthoughts.probes.fitting.crossfit import CrossFit, estimate
from secondthoughts.probes.fitting.spool import spool
from secondthoughts.probes.fitting.targets import Rows


def cut_sites(scorer: Scorer) -> dict[str, SiteScore]:
    """Returns the scores at those sites of a cut that the run has recorded."""
    rows, results = scorer.rows, {}
    for site, tokens in zip(CUT_SITES, (1, len(rows.traces[0].suffix_ids)), strict=True):
        if layers := _layers(rows.traces, site):
            estimates = _out_of_fold(rows, site, layers, lambda trace, cuts: np.searchsorted(trace.cuts, cuts))
            results[str(site)] = SiteScore(**dict(scorer.score(estimates[:, 0])), extra_tokens=tokens)
    return results


def trigger_site(run: Run, traces: Sequence[Trace]) -> TriggerProbe | Skipped:
    """Predicts the first and the last forced answer of a trace from the trigger word of its prompt."""
    places = read_triggers(run)
    traces = [trace for trace in traces if trace.id in places]
    if not (layers := _layers(traces, "prompt")):
        advice = "`secondthoughts record --record-prompt`"
        return Skipped(skipped=f"It takes items with a `trigger`, and their prompts: {advice}.")
    rows = Rows(traces, [trace.cuts[:1] for trace in traces], np.array([trace.log_odds[[0, -1]] for trace in traces]))
    families = OneHotEncoder(sparse_output=False).fit_transform([[trace.item.family] for trace in traces])
    try:
        probe = _out_of_fold(rows, "prompt", layers, lambda trace, _: np.array([places[trace.id]]))
        predictors = {"probe": probe, "family": estimate(rows, families)}
    except TooFewTraces as reason:
        return Skipped(skipped=str(reason))
    centred = partial(rows.less_sides, kept=np.ones(len(traces), bool))

    def scores(column: int) -> dict[str, Estimate]:
        actual, groups = centred(rows.targets[:, column]), groups_of(traces)
        return {name: pearson(centred(values[:, column]), actual, groups) for name, values in predictors.items()}

    return TriggerProbe(traces=len(traces), first=scores(0), final=scores(1))


def _layers(traces: Sequence[Trace], site: Site) -> list[int]:
    return sorted(set.intersection(*(set(trace.layers_at(site)) for trace in traces))) if traces else []


def _out_of_fold(
    rows: Rows, site: Site, layers: Iterable[int], places: Callable[[Trace, np.ndarray], np.ndarray]
) -> np.ndarray:
    fit = CrossFit[int](rows)
    for layer in layers:
        with spool() as features:
            for trace, cuts in zip(rows.traces, rows.cuts, strict=True):
                features.append(trace.residuals(layer, site)[places(trace, cuts)])
            fit.add(layer, features)
    return fit.out_of_fold()
