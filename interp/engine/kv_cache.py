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

    def slot(self, position: int) -> tuple[int, int]:
        page, offset = divmod(position - self.start, PAGE_TOKENS)
        return self.pages[page], offset


class KVCache:
    """A pool of pages for each layer, with those in use kept at its front.

    A decoding tile is then one slice of the pool in place, however ragged the sequences are.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._owners: list[PageTable] = []
        self._pools: list[tuple[torch.Tensor, torch.Tensor]] = []

    @property
    def used(self) -> int:
        return len(self._owners)

    @property
    def free(self) -> int:
        return self.capacity - self.used

    def pools(
        self,
        layer: int,
        key: Float[torch.Tensor, "token kv_head d_key"],
        value: Float[torch.Tensor, "token kv_head d_value"],
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns a layer's keys and values, each [page, kv_head, slot, d]. The first call allocates them."""
        if layer == len(self._pools):
            keys, values = (x.new_empty(self.capacity, x.shape[1], PAGE_TOKENS, x.shape[2]) for x in (key, value))
            if key.is_cpu:  # its compiled loops read the slots side by side
                keys = keys.view(keys.mT.shape).mT
            keys[: self.used] = values[: self.used] = 0
            self._pools.append((keys, values))
        return self._pools[layer]

    def lacking(self, table: PageTable, end: int) -> int:
        """Returns how many more pages the table needs for the positions before `end`."""
        return pages_for(max(end - table.start, 0)) - len(table.pages)

    @torch.inference_mode()
    def resize(self, table: PageTable, end: int) -> None:
        """Gives the table just the pages for the positions before `end`."""
        while self.lacking(table, end) > 0:
            for keys, values in self._pools:
                keys[self.used] = values[self.used] = 0  # masking cannot silence a stray NaN
            table.pages.append(self.used)
            self._owners.append(table)
        while self.lacking(table, end) < 0:
            hole, last, owner = table.pages.pop(), self.used - 1, self._owners.pop()
            if hole != last:
                for keys, values in self._pools:
                    keys[hole], values[hole] = keys[last], values[last]
                owner.pages[owner.pages.index(last)] = hole
                self._owners[hole] = owner
