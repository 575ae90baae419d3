"""Rows of features at the cuts of many traces, on disk once they outgrow memory."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby
from operator import attrgetter
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np
from jaxtyping import Float, Int

from secondthoughts.activations import Trace
from secondthoughts.probes.features import Feature

IN_MEMORY = 2**27
"""Bytes, for each feature."""
CHUNK_ROWS = 2048


class Spool:
    """Rows that are written once, and can then be read in chunks any number of times."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._rows, self._width = file, 0, 0

    def append(self, rows: Float[np.ndarray, "row d"]) -> None:
        self._file.write(rows.astype(np.float32).tobytes())
        self._rows, self._width = self._rows + len(rows), rows.shape[1]

    def __iter__(self) -> Iterator[np.ndarray]:
        size = 4 * self._width
        for start in range(0, self._rows, CHUNK_ROWS):
            self._file.seek(start * size)
            yield np.frombuffer(self._file.read(CHUNK_ROWS * size), np.float32).reshape(-1, self._width)


@contextmanager
def spool() -> Iterator[Spool]:
    """Yields an empty spool, which lasts until the block ends."""
    with SpooledTemporaryFile(IN_MEMORY) as file:
        yield Spool(file)


def feature_rows(
    traces: Sequence[Trace], cuts: Sequence[Int[np.ndarray, " _cut"]], features: Sequence[Feature]
) -> Iterator[tuple[Feature, Spool]]:
    """Yields each feature with its rows, which last until the next layer's. Each residual is read once."""
    for layer, of_layer in groupby(sorted(features, key=attrgetter("layer")), attrgetter("layer")):
        with ExitStack() as stack:
            spools = {feature: stack.enter_context(spool()) for feature in of_layer}
            for trace, at in zip(traces, cuts, strict=True):
                residuals = trace.residuals(layer)[: at[-1] + 1]
                for feature, rows in spools.items():
                    rows.append(feature.along(residuals, trace.tokens)[at])
            yield from spools.items()
