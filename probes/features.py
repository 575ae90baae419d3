"""What a probe reads. Each feature is linear in the residuals, and sees only the past."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int

from secondthoughts.activations import UserError
from secondthoughts.activations.residuals import to_bits, to_float
from secondthoughts.activations.sentences import ends_sentence

HALF_LIVES = (0.0, 8.0, 32.0, 128.0)
"""Half-lives in tokens. A residual is mostly about its own token, so running averages are read beside it."""
SENTENCE_HALF_LIFE = 3.0
STRETCH = 64


@dataclass(frozen=True)
class Feature:
    """A running average of one layer's residuals. With a half-life of 0 it is the latest one alone."""

    layer: int
    half_life: float = 0.0
    from_start: bool = False
    """Whether the state before any thinking is subtracted."""
    sentence_ends: bool = False
    """Whether it averages only that state and the ends of sentences. The half-life then counts sentences."""
    start_only: bool = False
    """Whether it is no average, but the state before any thinking, which fades with the half-life."""
    in_sentence: bool = False
    """Whether it is the plain mean over the current sentence so far. It then has no half-life."""

    def __post_init__(self) -> None:
        if self.in_sentence and (self.half_life or self.sentence_ends or self.start_only):
            raise UserError("A feature `in_sentence` takes no `half_life`, `sentence_ends` or `start_only`.")

    def along(self, rows: Float[np.ndarray, "token d"], tokens: Sequence[str]) -> Float[np.ndarray, "token d"]:
        """Returns the feature after each token, where `rows[t]` is the state after t tokens.

        Averaging commutes with a linear map, so the rows may be projected already.
        """
        if self.start_only:
            return rows[0] * fading(np.arange(len(rows)), self.half_life)[:, None].astype(rows.dtype)
        if self.from_start:
            rows = rows - rows[0]
        if self.in_sentence:
            return _means_so_far(rows, [cut for cut in range(len(rows)) if begins_sentence(tokens, cut)])
        if not self.sentence_ends:
            return running_average(rows, self.half_life)
        ends = np.array([cut == 0 or ends_sentence(tokens, cut) for cut in range(len(rows))])
        return running_average(rows[ends], self.half_life)[np.cumsum(ends) - 1]

    def __str__(self) -> str:
        parts = [
            f"layer {self.layer} at cut 0" if self.start_only else f"layer {self.layer}",
            f"half-life {self.half_life:g}" if self.half_life else "",
            "sentence ends" if self.sentence_ends else "",
            "sentence mean" if self.in_sentence else "",
            "from the start" if self.from_start else "",
        ]
        return ", ".join(filter(None, parts))


def begins_sentence(tokens: Sequence[str], cut: int) -> bool:
    """Returns whether the token up to a cut is its sentence's first. The state before any thinking stands alone."""
    return cut <= 1 or ends_sentence(tokens, cut - 1)


def _means_so_far(rows: Float[np.ndarray, "token d"], starts: Sequence[int]) -> Float[np.ndarray, "token d"]:
    """Returns each row's mean with those since the last start. A product is several times as fast as `cumsum`."""
    means = np.empty_like(rows)
    for start, end in pairwise([*starts, len(rows)]):
        total = np.zeros_like(rows[0])
        for at in range(start, end, STRETCH):
            part = slice(at, min(at + STRETCH, end))
            means[part] = np.tri(part.stop - at, dtype=rows.dtype) @ rows[part] + total
            total = means[part.stop - 1].copy()
        means[start:end] /= np.arange(1, end - start + 1, dtype=rows.dtype)[:, None]
    return means


def as_stored(residuals: np.ndarray) -> np.ndarray:
    """Returns residuals rounded as a run rounds them, so that a live trace and its stored copy are judged alike."""
    return to_float(to_bits(residuals))


def features_of(layers: Iterable[int], half_lives: Sequence[float]) -> list[Feature]:
    return [Feature(layer, half_life) for layer in layers for half_life in half_lives]


def nearest_layers(layers: Sequence[int], n_layers: int, depths: Sequence[float]) -> list[int]:
    """Returns the layers that are nearest to these shares of a model's depth."""
    return sorted({min(layers, key=lambda layer: abs(layer - depth * n_layers)) for depth in depths if layers})


def usual_features(layers: Sequence[int]) -> list[Feature]:
    """Returns a probe's default features, which are those that a search on development items kept."""
    ends = [Feature(layer, SENTENCE_HALF_LIFE, sentence_ends=True) for layer in layers]
    return features_of(layers, HALF_LIVES) + ends


def fading(positions: Int[np.ndarray, " row"], half_life: float) -> Float[np.ndarray, " row"]:
    """Returns 0.5 ** (position / half_life). With a half-life of 0 that is 1 at position 0, and 0 after it."""
    return 0.5 ** (positions / half_life) if half_life else (positions == 0) * 1.0


def running_average(rows: Float[np.ndarray, "token d"], half_life: float) -> Float[np.ndarray, "token d"]:
    """Returns each row's exponentially weighted mean with the rows before it. No row depends on a later one."""
    if not half_life:
        return rows
    decays, sums = _decays(half_life), np.empty_like(rows)
    # A product for each stretch of tokens is several times as fast as a recursive filter.
    for start in range(0, len(rows), STRETCH):
        part = rows[start : start + STRETCH]
        stretch = sums[start : start + STRETCH]
        np.matmul(decays[: len(part), 1 : len(part) + 1], part, out=stretch)
        if start:
            stretch += decays[: len(part), :1] * sums[start - 1]
    sums /= np.cumsum(0.5 ** (np.arange(len(rows)) / half_life), dtype=rows.dtype)[:, None]
    return sums


@cache
def _decays(half_life: float) -> Float[np.ndarray, "token earlier"]:
    """Returns for each token of a stretch the weights of the sum before the stretch, and of the stretch's tokens."""
    ages = np.arange(1, STRETCH + 1)[:, None] - np.arange(STRETCH + 1)
    return np.where(ages < 0, 0, 0.5 ** (np.abs(ages) / half_life)).astype(np.float32)
