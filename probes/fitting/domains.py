"""Fitting what says where a map applies: its origin, and the domain of its questions."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from sklearn.utils.extmath import randomized_svd

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.digests import digest
from secondthoughts.probes.domain import Domain, Origin
from secondthoughts.probes.features import as_stored, nearest_layers
from secondthoughts.probes.probe import OTHER_OPTIONS
from secondthoughts.probes.splits import FOLDS, assign_folds, assign_wording_folds, without_test, wording_of

DEPTH = 0.5
COMPONENTS = 8
COVERAGE = 0.9
"""The share of new questions of the same kind that fall inside."""
ROUNDING = 2.0**-8
"""The relative precision of stored residuals, below which a difference means nothing."""


def origin_of(run: Run, traces: Sequence[Trace]) -> Origin:
    """Returns the origin of a map that was fitted on these traces of the run."""
    prompts = frozenset(digest(trace.item.text) for trace in without_test(traces))
    return Origin(model=run.manifest.model, prompts=prompts)


def domain_layer(layers: Sequence[int], n_layers: int) -> int:
    """Returns the one of these layers that a domain is fitted on."""
    return nearest_layers(layers, n_layers, [DEPTH])[0]


def fit_domain(
    traces: Sequence[Trace], layer: int, *, by_wording: bool = False
) -> tuple[Domain, Callable[[Trace], Domain]]:
    """Returns a domain for new questions, and for any trace a domain that never saw its item group, or its wording.

    The limit is a quantile of distances out of fold, since a state is close to any fit that saw its group.
    """
    known_folds = assign_wording_folds(traces) if by_wording else assign_folds(traces)

    def fold_of(trace: Trace) -> int:
        return known_folds.get(wording_of(trace) if by_wording else trace.item.group, FOLDS)

    prompts = list({(trace.item.id, trace.condition, trace.dose): trace for trace in without_test(traces)}.values())
    states = as_stored(np.stack([trace.first_state(layer) for trace in prompts]))
    folds = np.array(list(map(fold_of, prompts)))
    fits = [_unbounded(states[folds != fold], layer) for fold in range(FOLDS + 1)]
    distances = np.concatenate([fits[fold].distance(states[folds == fold]) for fold in range(FOLDS)])
    # Where all the states are the same, their distances are 0, and rounding alone gives up to 1.
    limit = max(float(np.quantile(distances, COVERAGE, method="higher")), 1)
    domains = [replace(fit, limit=limit) for fit in fits]
    return domains[FOLDS], lambda trace: domains[fold_of(trace)]


def fit_domains(traces: Sequence[Trace], layer: int, *, by_option: bool = True) -> dict[str, Domain]:
    """Returns a domain for each option that is the target in enough item groups, and one for all the rest.

    They tell a flipped question from a plain one, whose map would read it with the wrong sign.
    """
    traces = without_test(traces)
    groups = Counter(option for option, _ in {(trace.item.target, trace.item.group) for trace in traces})
    parts: dict[str, list[Trace]] = {}
    for trace in traces:
        is_common = by_option and trace.item.side and groups[trace.item.target] >= FOLDS
        parts.setdefault(trace.item.target if is_common else OTHER_OPTIONS, []).append(trace)
    enough = {option: part for option, part in parts.items() if len({trace.item.group for trace in part}) >= FOLDS}
    return {option: fit_domain(part, layer)[0] for option, part in sorted(enough.items())}


def _unbounded(states: Float[np.ndarray, "item d_model"], layer: int) -> Domain:
    count, width = states.shape
    mean = states.mean(axis=0, dtype=np.float64)
    centred = states - mean
    # At least half of the directions are left over, so that the noise is estimated from something.
    kept = max(min(COMPONENTS, count // 2, width // 2), 1)
    _, singular_values, components = randomized_svd(centred, kept, random_state=0)
    variances = singular_values**2 / count
    left_over = (np.square(centred).sum() / count - variances.sum()) / max(width - kept, 1)
    noise = float(max(left_over, ROUNDING**2 * np.square(states).mean(), np.finfo(np.float32).tiny))
    variances = np.maximum(variances, noise).astype(np.float32)
    return Domain(layer, mean.astype(np.float32), components.astype(np.float32), variances, noise)
