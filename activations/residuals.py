"""Residuals in memory and in shards.

Shards hold bfloat16, as its bit patterns: HDF5 has no such type, and float16 overflows on real models.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float, Shaped, UInt16

from secondthoughts.activations.files import leaving_out_damage, reading_h5, writing_h5

CHUNK_TOKENS = 64

Site = Literal["trace", "prompt", "branch", "answer"]


def to_bits(values: Shaped[np.ndarray, "token d_model"]) -> UInt16[np.ndarray, "token d_model"]:
    """Returns the bit patterns of the nearest bfloat16 values, with ties to even. Bit patterns pass through."""
    if values.dtype == np.uint16:
        return values
    bits = np.ascontiguousarray(values, dtype=np.float32).view(np.uint32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)


def to_float(values: Shaped[np.ndarray, "token d_model"]) -> Float[np.ndarray, "token d_model"]:
    """Returns bfloat16 bit patterns widened to float32. Floats pass through."""
    return np.left_shift(values, 16, dtype=np.uint32).view(np.float32) if values.dtype == np.uint16 else values


@dataclass(frozen=True)
class HeldResiduals:
    """One trace's residuals as they were computed, by site and layer: float32, or bfloat16 bit patterns."""

    arrays: Mapping[tuple[str, int], np.ndarray] = field(default_factory=dict)

    def layers(self, key: str, site: str) -> tuple[int, ...]:
        return tuple(sorted(layer for held, layer in self.arrays if held == site))

    def read(self, key: str, site: str, layer: int, rows: slice) -> Float[np.ndarray, "token d_model"]:
        return to_float(self.arrays[site, layer][rows])


class StoredResiduals:
    """The residual shards of a run. They are listed on first use, and read a trace and a layer at a time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def _index(self) -> dict[tuple[str, str], dict[int, Path]]:
        index: dict[tuple[str, str], dict[int, Path]] = {}
        for path in sorted(self.folder.glob("*.h5")):
            with leaving_out_damage(), reading_h5(path, "residuals") as file:
                for key, sites in file.items():
                    for site, layers in sites.items():
                        index.setdefault((key, site), {}).update(dict.fromkeys(map(int, layers), path))
        return index

    def layers(self, key: str, site: str) -> tuple[int, ...]:
        return tuple(sorted(self._index.get((key, site), ())))

    def read(self, key: str, site: str, layer: int, rows: slice) -> Float[np.ndarray, "token d_model"]:
        with reading_h5(self._index[key, site][layer], "residuals") as file:
            return to_float(file[f"{key}/{site}/{layer}"][rows])


Residuals = HeldResiduals | StoredResiduals
"""Where a trace finds its residuals."""


def write_residual_shard(path: Path, residuals: Mapping[tuple[str, str, int], np.ndarray]) -> None:
    """Writes one shard of residuals, which are given by key, site and layer."""
    with writing_h5(path, "residuals") as file:
        for (key, site, layer), values in residuals.items():
            # HDF5 pads the last chunk to full size, so the rows are spread evenly over the chunks.
            chunks = -(-len(values) // CHUNK_TOKENS)
            shape = (-(-len(values) // chunks), values.shape[1])
            file.create_dataset(f"{key}/{site}/{layer}", data=to_bits(values), chunks=shape, fletcher32=True)
