"""Telling whether a question is like those that a probe or a readout was calibrated on.

It is judged from the state before any thinking, which is row 0 of a trace's residuals. Nothing is known of how a linear
map behaves far from its data, so a question outside the domain is left alone.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import h5py
import numpy as np
from jaxtyping import Float
from sklearn.utils.extmath import randomized_svd

from secondthoughts.activations import Item, Trace
from secondthoughts.probes.features import as_stored, nearest_layers
from secondthoughts.probes.origin import Origin
from secondthoughts.probes.splits import FOLDS, assign_folds, without_test

DEPTH = 0.5
COMPONENTS = 8
COVERAGE = 0.9
"""The share of new questions of the same kind that fall inside."""
ROUNDING = 2.0**-8
"""The relative precision of stored residuals, below which a difference means nothing."""

FirstState = Callable[[int], np.ndarray]
"""A function that gives a layer's state before any thinking."""


@dataclass(frozen=True, eq=False)
class Domain:
    """The states within a Mahalanobis distance of `limit`, under probabilistic PCA of the calibration's states."""

    layer: int
    mean: Float[np.ndarray, " d_model"]
    components: Float[np.ndarray, "component d_model"]
    """Orthonormal directions in which the states vary most."""
    variances: Float[np.ndarray, " component"]
    noise: float
    """The variance in every other direction."""
    limit: float = np.inf

    def distance(self, states: Float[np.ndarray, "*item d_model"]) -> Float[np.ndarray, "*item"]:
        """The root mean square, over all directions, of the standard deviations from the mean."""
        centred = states.astype(np.float64) - self.mean
        along = centred @ self.components.T
        across = centred - along @ self.components
        squares = (along**2 / self.variances).sum(axis=-1) + (across**2).sum(axis=-1) / self.noise
        return np.asarray(np.sqrt(squares / len(self.mean)))

    def holds(self, state: Float[np.ndarray, " d_model"]) -> bool:
        """Whether this state, of its layer and before any thinking, is inside."""
        return bool(self.distance(state) <= self.limit)

    def write(self, group: h5py.Group) -> None:
        group.attrs.update(layer=self.layer, noise=self.noise, limit=self.limit)
        for name in ("mean", "components", "variances"):
            group.create_dataset(name, data=getattr(self, name), fletcher32=True)

    @classmethod
    def read(cls, group: h5py.Group) -> Self:
        arrays = group["mean"][:], group["components"][:], group["variances"][:]
        return cls(int(group.attrs["layer"]), *arrays, float(group.attrs["noise"]), float(group.attrs["limit"]))


@dataclass(frozen=True, eq=False)
class DomainFit:
    """A domain for new questions, and for each of the calibration's own a domain that never saw its item group."""

    domain: Domain
    by_group: Mapping[str, Domain]

    @classmethod
    def of(cls, traces: Sequence[Trace], layer: int) -> Self:
        """The limit is a quantile of distances out of fold, since a state is close to any fit that saw its group."""
        group_folds = assign_folds(traces)
        prompts = list({(trace.item.id, trace.condition, trace.dose): trace for trace in without_test(traces)}.values())
        states = np.stack([_first_state(trace, layer) for trace in prompts])
        folds = np.array([group_folds[trace.item.group] for trace in prompts])
        fits = [_unbounded(states[folds != fold], layer) for fold in range(FOLDS + 1)]
        distances = np.concatenate([fits[fold].distance(states[folds == fold]) for fold in range(FOLDS)])
        # Where all the states are the same, their distances are 0, and rounding alone gives up to 1.
        limit = max(float(np.quantile(distances, COVERAGE, method="higher")), 1)
        domains = [replace(fit, limit=limit) for fit in fits]
        return cls(domains[FOLDS], {group: domains[fold] for group, fold in group_folds.items()})

    def holds(self, trace: Trace) -> bool:
        """Whether a trace of the run is inside, by a domain that never saw its item group."""
        domain = self.by_group.get(trace.item.group, self.domain)
        return domain.holds(_first_state(trace, domain.layer))


def why_outside(domain: Domain | None, origin: Origin, item: Item, first_state: FirstState) -> str:
    """Why a question is not known to be like the calibration's, or "" if it is. Files of format 1 have no domain."""
    if domain is None:
        if origin.knows(item):
            return ""
        return (
            "its file is of format 1, and cannot tell whether a new question is like its own until it is fitted again"
        )
    if domain.holds(state := as_stored(first_state(domain.layer)[None])[0]):
        return ""
    distance = f"a distance of {domain.distance(state):.2f}, against a limit of {domain.limit:.2f}"
    return f"the question is unlike those that it was calibrated on ({distance})"


def domain_layer(layers: Sequence[int], n_layers: int) -> int:
    """The one of these layers that a domain is fitted on."""
    return nearest_layers(layers, n_layers, [DEPTH])[0]


def _first_state(trace: Trace, layer: int) -> Float[np.ndarray, " d_model"]:
    return as_stored(trace.source.read(trace.residual_key, "trace", layer, slice(1)))[0]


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
