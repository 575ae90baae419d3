"""A linear map of a trace's past residuals."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Self

import h5py
import numpy as np
from jaxtyping import Float

from secondthoughts.activations import Trace, UserError
from secondthoughts.probes.features import Feature


@dataclass(frozen=True, eq=False)
class LinearMap:
    """A bias, and a term for each feature. The weightiest term comes first."""

    features: tuple[Feature, ...]
    weight: Float[np.ndarray, "feature d_model output"]
    bias: Float[np.ndarray, " output"]
    offset: Float[np.ndarray, "feature output"] | float = 0.0
    """Added to each token's share of a term, so that it fades with a term that does."""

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
        return np.stack([terms[at] for at in range(len(terms))], axis=1) + self.offset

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
        group.create_dataset("offset", data=self.offset + np.zeros_like(self.weight[:, 0]), fletcher32=True)

    @classmethod
    def read(cls, group: h5py.Group) -> Self:
        features = map(Feature, *(group.attrs[field.name].tolist() for field in fields(Feature)))
        return cls(tuple(features), group["weight"][:], group["bias"][:], group["offset"][:])
