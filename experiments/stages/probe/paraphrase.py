"""Does a direction that tells unambiguous paraphrases apart follow the forced answers along real traces?"""

from dataclasses import replace

import numpy as np

from secondthoughts.activations import Run
from secondthoughts.experiments.stages.cells import groups_of
from secondthoughts.experiments.stages.probe.result import ParaphraseProbe
from secondthoughts.experiments.stages.probe.scores import Scorer
from secondthoughts.experiments.statistics import pearson, share
from secondthoughts.probes import Probe, TooFewTraces
from secondthoughts.probes.fitting.domains import domain_layer, fit_domains, origin_of
from secondthoughts.probes.fitting.paraphrase import ParaphraseFit
from secondthoughts.probes.splits import without_test

PARAPHRASES = "paraphrases"


def paraphrase_probe(run: Run, scorer: Scorer) -> tuple[Probe, ParaphraseProbe]:
    """Returns the probe and its scores. Its layer is the one that tells held-out paraphrases apart best."""
    inner = run.inner(PARAPHRASES)
    if inner:  # the run says which items count, and in which groups
        items = {item.id: item for item in run.items}
        inner = replace(inner, traces=[replace(t, item=items[t.item.id]) for t in inner.traces if t.item.id in items])
    if not inner or not (layers := [layer for layer in inner.layers if layer in run.layers]):
        raise TooFewTraces("`secondthoughts paraphrase` records what it learns from.")
    if not scorer.rows.traces[0].item.pragmatic:
        raise TooFewTraces("Too few traces have a pragmatic option.")
    pragmatic, groups = np.array([t.condition == "pragmatic" for t in inner.traces]), groups_of(inner.traces)
    fits = {layer: ParaphraseFit(inner.traces, layer) for layer in layers}
    choosing = np.isin(groups, groups_of(without_test(inner.traces)))

    def separation(layer: int) -> float:
        estimates, chosen_groups = fits[layer].estimates[choosing], np.array(groups)[choosing].tolist()
        return pearson(estimates, pragmatic[choosing] * 1.0, chosen_groups).value

    layer = max(fits, key=separation)
    fit = fits[layer]
    # It is applied to natural thinking, so its domains are those of the run's own traces.
    domains = fit_domains(scorer.rows.traces, domain_layer(layers, run.manifest.model.n_layers))
    probe = Probe(fit.maps[-1], origin_of(run, inner.traces), "pragmatic", "paraphrase", domains=domains)
    return probe, ParaphraseProbe(
        **dict(scorer.score(scorer.rows.at(lambda trace, cuts: fit.track(trace)[cuts]))),
        paraphrases=len(inner.traces),
        layer=layer,
        layers_tried=len(layers),
        told_apart=share((fit.estimates > 0) == pragmatic, groups),
        answers_follow=share(np.array([t.log_odds[-1] > 0 for t in inner.traces]) == pragmatic, groups),
    )
