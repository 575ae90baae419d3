"""The logit lens, without the model: its final norm and the output rows of the options' first tokens."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from secondthoughts.activations.files import reading_h5, writing_h5


@dataclass(frozen=True, eq=False)
class Lens:
    """Maps a residual to logits, before any scaling or capping. The norm's gain and bias are folded into the rows."""

    token_ids: Int[np.ndarray, " vocab"]
    weight: Float[np.ndarray, "vocab d_model"]
    bias: Float[np.ndarray, " vocab"]
    centred: bool
    epsilon: float

    def logits(self, residuals: Float[np.ndarray, "token d_model"]) -> Float[np.ndarray, "token vocab"]:
        """Returns the logits of `token_ids` for each residual."""
        if self.centred:
            residuals = residuals - residuals.mean(axis=1, keepdims=True)
        scale = np.sqrt(np.square(residuals).mean(axis=1, keepdims=True) + self.epsilon)
        return (residuals / scale) @ self.weight.T + self.bias

    def save(self, path: Path) -> None:
        with writing_h5(path, "lens") as file:
            file.attrs.update(centred=self.centred, epsilon=self.epsilon)
            for name in ("token_ids", "weight", "bias"):
                file.create_dataset(name, data=getattr(self, name), fletcher32=True, compression="gzip")

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading_h5(path, "lens") as file:
            arrays = file["token_ids"][:], file["weight"][:], file["bias"][:]
            return cls(*arrays, centred=bool(file.attrs["centred"]), epsilon=float(file.attrs["epsilon"]))
