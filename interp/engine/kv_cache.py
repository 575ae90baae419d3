"""The paged key/value cache."""

from dataclasses import dataclass, field

import torch
from jaxtyping import Float

PAGE_TOKENS = 128
"""A page is what vLLM calls a block, a word that is kept here for the model's blocks."""


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


@dataclass(eq=False)
class PageTable:
    """The pages of one sequence, in order. The first holds position `start`; a shared prefix holds those before."""

    start: int = 0
    pages: list[int] = field(default_factory=list)
    state: int | None = None
    """In a model with recurrent layers, where the state after its last token is kept."""

    def slot(self, position: int) -> int:
        """Returns where a position is cached, counted through all pages."""
        page, offset = divmod(position - self.start, PAGE_TOKENS)
        return self.pages[page] * PAGE_TOKENS + offset

    def lacking(self, end: int) -> int:
        """Returns how many more pages it needs for the positions before `end`, or minus how many it has to spare."""
        return (-((self.start - end) // PAGE_TOKENS) if end > self.start else 0) - len(self.pages)


class KVCache:
    """A pool of pages for each layer. A slot that was not written holds anything, NaN included."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._free = list(reversed(range(capacity)))
        """The last page to be freed is the first to be taken, so that a processor touches no more than it needs."""
        self._pools: list[tuple[torch.Tensor, torch.Tensor]] = []

    @property
    def free(self) -> int:
        return len(self._free)

    def pools(
        self,
        layer: int,
        key: Float[torch.Tensor, "token kv_head d_key"],
        value: Float[torch.Tensor, "token kv_head d_value"],
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns a layer's keys and values, each [page, kv_head, slot, d]. The first call allocates them."""
        if layer == len(self._pools):
            keys, values = (x.new_empty(self.capacity, x.shape[1], PAGE_TOKENS, x.shape[2]) for x in (key, value))
            self._pools.append((keys, values))
        return self._pools[layer]

    def resize(self, table: PageTable, end: int) -> None:
        """Gives the table just the pages for the positions before `end`."""
        if lacking := table.lacking(end):
            taking, giving = (table.pages, self._free) if lacking > 0 else (self._free, table.pages)
            taking.extend(giving.pop() for _ in range(abs(lacking)))
