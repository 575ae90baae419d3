"""An order in which the first few are a fair sample."""

from collections.abc import Iterable
from itertools import chain, zip_longest
from typing import TypeVar

Anything = TypeVar("Anything")


def in_turn(kinds: Iterable[Iterable[Anything]]) -> list[Anything]:
    """The first of each kind, then the second of each, and so on."""
    return [one for one in chain.from_iterable(zip_longest(*kinds)) if one is not None]
