"""A linear map of a trace's past residuals, and fitting one out of fold."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, fields, replace
from functools import cached_property
from typing import Self

import h5py
import numpy as np
from jaxtyping import Bool, Float, Int

from secondthoughts.activations import Trace, UserError
from secondthoughts.probes.features import Feature
from secondthoughts.probes.splits import FOLDS, TooFewTraces, assign_folds
from secondthoughts.probes.spool import feature_rows
from secondthoughts.probes.tuning import Blend, Tuned


@dataclass(frozen=True, eq=False)
class LinearMap:
    """A bias, and a term for each feature. The weightiest term comes first."""

    features: tuple[Feature, ...]
    weight: Float[np.ndarray, "feature d_model output"]
    bias: Float[np.ndarray, " output"]

    @property
    def layers(self) -> tuple[int, ...]:
        return tuple(sorted({feature.layer for feature in self.features}))

    def project(self, residuals: Callable[[int], np.ndarray]) -> Float[np.ndarray, "token feature output"]:
        """Each token's own share of each term, from a function that gives a layer's residuals."""
        terms: dict[int, np.ndarray] = {}
        width = self.weight.shape[1]
        for layer in self.layers:  # one at a time, as all of a long trace would fill the memory
            if (rows := residuals(layer)).shape[1] != width:
                raise UserError(f"This was fitted on residuals of width {width}, and these have {rows.shape[1]}.")
            terms |= {at: rows @ self.weight[at] for at, feature in enumerate(self.features) if feature.layer == layer}
        return np.stack([terms[at] for at in range(len(terms))], axis=1)

    def gather(
        self, projected: Float[np.ndarray, "token feature output"], tokens: Sequence[str]
    ) -> Float[np.ndarray, "token output"]:
        terms = [feature.along(projected[:, index], tokens) for index, feature in enumerate(self.features)]
        return np.sum(terms, axis=0) + self.bias

    def along(self, trace: Trace) -> Float[np.ndarray, "token output"]:
        """Row t is the output after t thinking tokens."""
        return self.gather(self.project(trace.residuals), trace.tokens)

    def write(self, group: h5py.Group) -> None:
        for field, values in zip(fields(Feature), zip(*map(astuple, self.features), strict=True), strict=True):
            group.attrs[field.name] = values
        group.create_dataset("weight", data=self.weight.astype(np.float32), fletcher32=True)
        group.create_dataset("bias", data=self.bias, fletcher32=True)

    @classmethod
    def read(cls, group: h5py.Group) -> Self:
        """A map of one feature may be stored without that axis, and without the settings that it leaves off."""
        columns = [np.atleast_1d(group.attrs[f.name]).tolist() for f in fields(Feature) if f.name in group.attrs]
        return cls(tuple(map(Feature, *columns)), np.array(group["weight"], ndmin=3), group["bias"][:])


@dataclass(frozen=True, eq=False)
class CrossFit:
    """Ridge fits on many features, tuned and blended without the groups that they are applied to."""

    groups: dict[str, int]
    """Each item group's fold."""
    folds: Int[np.ndarray, " row"]
    targets: Float[np.ndarray, "row output"]
    fits: dict[Feature, Tuned]
    learns: Bool[np.ndarray, " row"]
    """The rows that have a say."""

    @classmethod
    def of(
        cls,
        traces: Sequence[Trace],
        cuts: Sequence[Int[np.ndarray, " _cut"]],
        targets: Float[np.ndarray, "row output"],
        features: Sequence[Feature],
    ) -> Self:
        """`targets` has a row for each of the given cuts of each trace, in order."""
        return cls.with_sides(traces, cuts, targets, features, [])[0]

    @classmethod
    def with_sides(
        cls,
        traces: Sequence[Trace],
        cuts: Sequence[Int[np.ndarray, " _cut"]],
        targets: Float[np.ndarray, "row output"],
        features: Sequence[Feature],
        sides: Sequence[Bool[np.ndarray, " row"]],
    ) -> list[Self]:
        """One on all rows and one for each side, from one reading of the residuals."""
        groups = assign_folds(traces)
        if not features:
            raise TooFewTraces("No layer is recorded for all traces. `secondthoughts record` adds residuals.")
        folds = np.repeat([groups[trace.item.group] for trace in traces], list(map(len, cuts)))
        subsets = [np.ones(len(targets), bool), *sides]
        results = [cls(groups, folds, targets, {}, learns) for learns in subsets]
        for feature, rows in feature_rows(traces, cuts, features):
            for result, fit in zip(results, Tuned.with_sides(rows, targets, folds, subsets), strict=True):
                result.fits[feature] = fit
        return results

    def only(self, keep: Callable[[Feature], bool]) -> "CrossFit":
        """As it would be, had there been just these features."""
        return replace(self, fits={feature: fit for feature, fit in self.fits.items() if keep(feature)})

    @cached_property
    def blend(self) -> Blend:
        return Blend.of(list(self.fits.values()), self.targets, self.folds, self.learns)

    @cached_property
    def maps(self) -> list[LinearMap]:
        """One without each fold, and last the one that was fitted on all."""
        features, fits, maps = list(self.fits), list(self.fits.values()), []
        for view, (shares, bias) in enumerate(zip(self.blend.shares, self.blend.bias, strict=True)):
            sizes = shares.sum(axis=0) * [fit.estimates[view, self.learns].std() for fit in fits]
            used = np.argsort(-sizes, kind="stable")[: max(np.count_nonzero(shares.any(axis=0)), 1)]
            weight = np.stack([fits[index].weight[view].T * shares[:, index] for index in used]).astype(np.float32)
            bias = bias + sum(fits[index].bias[view] * shares[:, index] for index in used)
            maps.append(LinearMap(tuple(features[index] for index in used), weight, bias))
        return maps

    def without(self, group: str) -> LinearMap:
        """A map that never saw this group."""
        return self.maps[self.groups.get(group, FOLDS)]

    def best_alone(self, view: int) -> Feature:
        """The feature that does best for the first output, in the folds that a view keeps."""
        return min(self.fits, key=lambda feature: self.fits[feature].error[view, 0])
