"""Where a probe or a readout applies: to which model, and to which questions.

A question is judged from the state before any thinking, which is row 0 of a trace's residuals. Nothing is known of how
a linear map behaves far from its data, so a question outside the domain is left alone.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import h5py
import numpy as np
from jaxtyping import Float

from secondthoughts.activations import Item, ModelInfo, Trace, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.settings import Frozen
from secondthoughts.probes.features import as_stored

FirstState = Callable[[int], np.ndarray]
"""A function that gives a layer's state before any thinking."""


class Origin(Frozen):
    """The model and the prompts that a probe or a readout was fitted on."""

    model: ModelInfo
    prompts: frozenset[str]
    """Hashes of the training prompts. They tell a score on new items from a score on old ones."""

    def saw(self, trace: Trace) -> bool:
        """Returns whether a trace's very prompt was among those of the fit."""
        return digest(trace.item.text) in self.prompts

    def at_commit_of(self, model: ModelInfo) -> Self:
        """Returns the origin moved to another commit of the same hub model, with a warning.

        This is for the packaged files: a hub makes a new commit for every edit of a model card, and seldom for weights.
        """
        if model.name != self.model.name or model.commit == self.model.commit:
            return self
        logging.getLogger(__name__).warning(
            "What comes with the package was fitted on commit %s, and this is another.", self.model.commit[:12]
        )
        return self.model_copy(update={"model": model})

    def check(self, model: ModelInfo | None) -> None:
        """Raises a `UserError` for a model with other weights. One that is not known passes."""
        if model and model.commit != self.model.commit:
            ours, theirs = (f"{info.name} ({info.commit[:12]})" for info in (self.model, model))
            raise UserError(f"This was fitted on {ours}, and means nothing for the residuals of {theirs}.")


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
        """Returns the root mean square, over all directions, of the standard deviations from the mean."""
        centred = states.astype(np.float64) - self.mean
        along = centred @ self.components.T
        across = centred - along @ self.components
        squares = (along**2 / self.variances).sum(axis=-1) + (across**2).sum(axis=-1) / self.noise
        return np.asarray(np.sqrt(squares / len(self.mean)))

    def holds(self, state: Float[np.ndarray, " d_model"]) -> bool:
        """Returns whether a state of its layer, from before any thinking, is inside once it is rounded for storage."""
        return bool(self.distance(as_stored(state[None])[0]) <= self.limit)

    def write(self, group: h5py.Group) -> None:
        group.attrs.update(layer=self.layer, noise=self.noise, limit=self.limit)
        for name in ("mean", "components", "variances"):
            group.create_dataset(name, data=getattr(self, name), fletcher32=True)

    @classmethod
    def read(cls, group: h5py.Group) -> Self:
        arrays = group["mean"][:], group["components"][:], group["variances"][:]
        return cls(int(group.attrs["layer"]), *arrays, float(group.attrs["noise"]), float(group.attrs["limit"]))


def why_outside(domain: Domain | None, origin: Origin, item: Item, first_state: FirstState) -> str:
    """Returns why a question is not known to be like the calibration's, or "" if it is. Format 1 has no domain."""
    if domain is None:
        why = "its file is of format 1, and cannot tell whether a new question is like its own until it is fitted again"
        return "" if digest(item.text) in origin.prompts else why
    state = first_state(domain.layer)
    if domain.holds(state):
        return ""
    distance = f"a distance of {domain.distance(as_stored(state[None])[0]):.2f}, against a limit of {domain.limit:.2f}"
    return f"the question is unlike those that it was calibrated on ({distance})"
