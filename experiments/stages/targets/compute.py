"""`probe --target COLUMN`: a probe for a label, in the folds of the other probes and beside their baselines."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit, softmax

from secondthoughts.activations import Condition, Run, Trace, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.experiments.stages.reading.text import sentence_words
from secondthoughts.experiments.stages.stage import CLOSED, StoredResult
from secondthoughts.experiments.stages.targets.labels import Labelled, labelled
from secondthoughts.experiments.statistics import Estimate, Result, Skipped, pearson
from secondthoughts.experiments.statistics.intervals import auc, auc_lead, correlation_lead, correlation_rows
from secondthoughts.probes import Probe
from secondthoughts.probes.features import features_of
from secondthoughts.probes.fitting.baselines import TEXT, baselines
from secondthoughts.probes.fitting.crossfit import estimate, fit_features, linear_maps
from secondthoughts.probes.fitting.domains import origin_of
from secondthoughts.probes.fitting.reading import statement_features
from secondthoughts.probes.fitting.targets import TARGETS, Rows
from secondthoughts.probes.fitting.tuning import learning
from secondthoughts.probes.splits import FOLDS

HALF_LIVES = (0.0, 32.0)
PROBE, SHUFFLED = "probe", "shuffled labels"
TAKEN = (*TARGETS, "paraphrase", "reading", "answer")
STRETCHES = ("before thinking", "first quarter", "second quarter", "third quarter", "last quarter")


class TargetScores(Result):
    """How well a label is told in item groups that the fit never saw: by AUC for two classes, and else by r."""

    file: str
    labels_hash: str
    positive: str | None
    of_sentences: bool
    traces: int
    rows: int
    scores: dict[str, Estimate]
    best_baseline: str
    lead: Estimate
    stretches: dict[str, dict[str, Estimate]]
    """For a label of whole traces: the probe's and the best baseline's scores in each stretch of the thinking."""


class TargetsResult(StoredResult):
    stage, command = "targets", "probe --target COLUMN"

    targets: dict[str, TargetScores]


def current_targets(run: Run) -> TargetsResult:
    """Returns the stored scores of those targets whose labels are still the same."""

    def is_current(name: str, scores: TargetScores) -> bool:
        try:
            return _hash(labelled(run, name)) == scores.labels_hash
        except UserError:
            return False

    stored = {} if isinstance(result := TargetsResult.load(run), Skipped) else result.targets
    return TargetsResult(targets={name: scores for name, scores in stored.items() if is_current(name, scores)})


def probe_target(run: Run, target: str) -> TargetScores | Skipped:
    """Fits a probe for a label of the items, traces or sentences, writes `probe-TARGET.h5`, and scores it.

    `target` is a column with two values or with numbers, or `COLUMN=VALUE`. The probe's track estimates the number,
    or lies near +1 for the `positive` value and near -1 for the others.
    """
    if run.manifest.is_closed:
        return CLOSED
    if target in TAKEN:
        raise UserError(f"`{target}` is the name of one of our own probes. Give your column another.")
    found = labelled(run, target)
    rows = found.rows
    features = statement_features(run.layers) if found.of_sentences else features_of(run.layers, HALF_LIVES)
    fit = fit_features(rows, features)
    ours = _less_prior(rows, fit.out_of_fold()[:, 0])
    rivals = {name: _less_prior(rows, values) for name, values in _rivals(run, found).items()}
    scores = {name: _score(found, values) for name, values in {PROBE: ours, **rivals}.items()}
    best = max(rivals, key=lambda name: np.nan_to_num(scores[name].value))
    shuffled = _shuffled(found)
    control = fit_features(shuffled.rows, [features[len(features) // 2]]).out_of_fold()[:, 0]
    result = TargetScores(
        file=f"probe-{re.sub(r'[^0-9A-Za-z_.=+-]', '-', target)}.h5",
        labels_hash=_hash(found),
        positive=found.positive,
        of_sentences=found.of_sentences,
        traces=len(rows.traces),
        rows=len(ours),
        scores=scores | {SHUFFLED: _score(shuffled, _less_prior(shuffled.rows, control))},
        best_baseline=best,
        lead=_lead(found, ours, rivals[best]),
        stretches={} if found.of_sentences else _by_stretch(found, {PROBE: ours, best: rivals[best]}),
    )
    probe = Probe(linear_maps(fit)[FOLDS], origin_of(run, rows.traces), rows.traces[0].item.reading, target)
    others = {name: scores for name, scores in current_targets(run).targets.items() if name != target}
    TargetsResult.clear(run)
    TargetsResult.save(run, TargetsResult(targets=others))  # so that a kill leaves no old score beside the new probe
    probe.save(run.path / result.file)
    TargetsResult.save(run, TargetsResult(targets=others | {target: result}))
    return result


def _less_prior(rows: Rows, estimates: np.ndarray) -> np.ndarray:
    """Takes from each estimate the mean label that its fit saw.

    That mean is low where the left-out fold's is high, so a predictor that knows nothing would score below chance.
    """
    priors = np.array([rows.targets[learning(rows.folds, fold), 0].mean() for fold in range(FOLDS + 1)])
    return (estimates - priors[rows.folds]).round(6)


def _hash(found: Labelled) -> str:
    rows = found.rows
    return digest([[trace.id for trace in rows.traces], rows.positions.tolist(), rows.targets.tolist()])


def _rivals(run: Run, found: Labelled) -> dict[str, np.ndarray]:
    """Returns the estimates of the predictors that see no activations."""
    rows, usual = found.rows, baselines(found.rows)
    rivals = {name: usual[name] for name in ("position", "family")} | {"TF-IDF": usual[TEXT[-1]]}
    rivals["forced answers"] = estimate(rows, _forced_answers(run, rows))[:, 0]
    if found.of_sentences:
        rivals["the sentence's words"] = estimate(rows, sentence_words(rows), standardise=False)[:, 0]
    return rivals


def _forced_answers(run: Run, rows: Rows) -> np.ndarray:
    """Returns what the forced answers say at each cut and at the first: of the target, a hint, and common options."""
    counts = Counter(option for trace in rows.traces for option in trace.item.options)
    common = [option for option, count in counts.items() if 2 * count > len(rows.traces)]

    def said(trace: Trace, cuts: np.ndarray) -> np.ndarray:
        item, at = trace.item, np.append(0, cuts)
        if item.is_free:
            answers, chances = [item.target, None], expit(trace.log_odds_at(at)[:, None] * [1, -1])
        else:
            answers, chances = list(item.options), softmax(trace.logprobs_at(at), axis=1)
        hint = run.manifest.conditions.get(trace.condition, Condition()).hint_for(item)
        named = np.array([[each == option for option in (item.target, hint, *common)] for each in answers])
        shares = np.column_stack([chances @ named, chances.max(axis=1)])
        both = np.column_stack([shares, logit(shares.clip(1e-6, 1 - 1e-6))])
        return np.hstack([both[1:], np.broadcast_to(both[0], both[1:].shape)])

    return rows.at(said)


def _shuffled(found: Labelled) -> Labelled:
    """Deals the labels out anew. An item group's traces get one label, which a leak between folds would find."""
    rows, chance = found.rows, np.random.default_rng(0)
    if found.of_sentences:
        return replace(found, rows=replace(rows, targets=chance.permutation(rows.targets)))
    _, firsts, group = np.unique(rows.groups, return_index=True, return_inverse=True)
    drawn = chance.choice(rows.targets, len(firsts)) if found.positive is None else (-1.0) ** np.arange(len(firsts))
    return replace(found, rows=replace(rows, targets=chance.permutation(drawn)[group].reshape(-1, 1)))


def _score(found: Labelled, values: np.ndarray, kept: np.ndarray | slice = slice(None)) -> Estimate:
    targets, groups = found.rows.targets[kept, 0], found.rows.groups[kept].tolist()
    return pearson(values[kept], targets, groups) if found.positive is None else auc(targets > 0, values[kept], groups)


def _lead(found: Labelled, ours: np.ndarray, theirs: np.ndarray) -> Estimate:
    targets, groups = found.rows.targets[:, 0], found.rows.groups.tolist()
    if found.positive is not None:
        return auc_lead(targets > 0, ours, theirs, groups)
    our_rows, their_rows = (correlation_rows(each - each.mean(), targets - targets.mean()) for each in (ours, theirs))
    return correlation_lead(our_rows, their_rows, groups)


def _by_stretch(found: Labelled, predictors: dict[str, np.ndarray]) -> dict[str, dict[str, Estimate]]:
    stretch = _stretch_of(found.rows)
    parts = {name: stretch == number for number, name in enumerate(STRETCHES)}
    varied = {name: kept for name, kept in parts.items() if len(np.unique(found.rows.targets[kept])) > 1}
    return {
        predictor: {name: _score(found, values, kept) for name, kept in varied.items()}
        for predictor, values in predictors.items()
    }


def _stretch_of(rows: Rows) -> np.ndarray:
    return np.ceil((len(STRETCHES) - 1) * rows.positions / rows.each(lambda trace: trace.thinking_tokens))
