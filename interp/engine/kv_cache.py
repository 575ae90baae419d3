"""Keys and values, in pages that sequences take as they grow."""

from dataclasses import dataclass, field

import torch
from jaxtyping import Float

PAGE_TOKENS = 128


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
        """A layer's pools, each [page, kv_head, slot, d], made on first use in the shape and place of its keys."""
        if layer == len(self._pools):
            keys, values = (x.new_empty(self.capacity, x.shape[1], PAGE_TOKENS, x.shape[2]) for x in (key, value))
            if key.is_cpu:  # its compiled loops read the slots side by side
                keys = keys.view(keys.mT.shape).mT
            keys[: self.used] = values[: self.used] = 0
            self._pools.append((keys, values))
        return self._pools[layer]

    def lacking(self, lease: PageTable, end: int) -> int:
        """How many more pages the lease needs for the positions before `end`."""
        return pages_for(max(end - lease.start, 0)) - len(lease.pages)

    @torch.inference_mode()
    def resize(self, lease: PageTable, end: int) -> None:
        """Give the lease just the pages for the positions before `end`."""
        while self.lacking(lease, end) > 0:
            for keys, values in self._pools:
                keys[self.used] = values[self.used] = 0  # masking cannot silence a stray NaN
            lease.pages.append(self.used)
            self._owners.append(lease)
        while self.lacking(lease, end) < 0:
            hole, last, owner = lease.pages.pop(), self.used - 1, self._owners.pop()
            if hole != last:
                for keys, values in self._pools:
                    keys[hole], values[hole] = keys[last], values[last]
                owner.pages[owner.pages.index(last)] = hole
                self._owners[hole] = owner
