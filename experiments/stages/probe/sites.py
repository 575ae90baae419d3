"""Probes at other sites than the trace's own tokens."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from sklearn.preprocessing import OneHotEncoder

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.residuals import Site
from secondthoughts.activations.trace import CUT_SITES
from secondthoughts.activations.triggers import read_triggers
from secondthoughts.experiments.stages.cells import groups_of
from secondthoughts.experiments.stages.probe.scores import Scorer
from secondthoughts.experiments.stages.results import Result
from secondthoughts.experiments.statistics.intervals import pearson
from secondthoughts.probes import TooFewTraces
from secondthoughts.probes.fitting.estimates import Estimator, estimate
from secondthoughts.probes.fitting.spool import spool
from secondthoughts.probes.targets import Rows


def cut_sites(scorer: Scorer) -> Result:
    """Those that are recorded, each with the extra tokens that the model must read for one estimate."""
    rows, results = scorer.rows, Result()
    for site, tokens in zip(CUT_SITES, (1, len(rows.traces[0].suffix_ids)), strict=True):
        if layers := _layers(rows.traces, site):
            estimates = _out_of_fold(rows, site, layers, lambda trace, cuts: np.searchsorted(trace.cuts, cuts))
            results[site] = {"extra_tokens": tokens} | scorer.score(estimates[:, 0])
    return results


def trigger_site(run: Run, traces: Sequence[Trace]) -> Result:
    """The first and the last forced answer of a trace, from its trigger word. The score is across traces."""
    places = read_triggers(run)
    traces = [trace for trace in traces if trace.id in places]
    if not (layers := _layers(traces, "prompt")):
        raise TooFewTraces(
            "It takes items with a `trigger`, and their prompts: `secondthoughts record --record-prompt`."
        )
    rows = Rows(traces, [trace.cuts[:1] for trace in traces], np.array([trace.log_odds[[0, -1]] for trace in traces]))
    probe = _out_of_fold(rows, "prompt", layers, lambda trace, _: np.array([places[trace.id]]))
    families = OneHotEncoder(sparse_output=False).fit_transform([[trace.item.family] for trace in traces])
    family = estimate(rows, families)
    centred = partial(rows.less_sides, kept=np.ones(len(traces), bool))
    return {"traces": len(traces)} | {
        answer: {
            name: pearson(centred(estimates[:, index]), centred(rows.targets[:, index]), groups_of(traces))
            for name, estimates in (("probe", probe), ("family", family))
        }
        for index, answer in enumerate(("first", "final"))
    }


def _layers(traces: Sequence[Trace], site: Site) -> list[int]:
    return sorted(set.intersection(*(set(trace.layers_at(site)) for trace in traces))) if traces else []


def _out_of_fold(
    rows: Rows, site: Site, layers: Iterable[int], places: Callable[[Trace, np.ndarray], np.ndarray]
) -> np.ndarray:
    estimator = Estimator(rows)
    for layer in layers:
        with spool() as features:
            for trace, cuts in zip(rows.traces, rows.cuts, strict=True):
                features.append(trace.residuals(layer, site)[places(trace, cuts)])
            estimator.add(features)
    return estimator.out_of_fold()
