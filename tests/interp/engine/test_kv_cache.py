"""The paged cache, beside a plain dictionary that is told the same."""

import random

import pytest
import torch

from secondthoughts.interp.engine.kv_cache import PAGE_TOKENS, KVCache, PageTable


@pytest.mark.parametrize("seed", range(6))
@torch.inference_mode()
def test_pages_keep_their_contents_as_sequences_grow_and_shrink(seed):
    chance, cache = random.Random(seed), KVCache(capacity=20)
    keys, values = cache.pools(0, torch.zeros(1, 1, 2), torch.zeros(1, 1, 2))
    written = {PageTable(chance.randrange(200)): [] for _ in range(5)}
    for mark in range(1, 80):
        table, length = chance.choice(list(written)), chance.randrange(4 * PAGE_TOKENS)
        cache.resize(table, table.start + length)
        written[table] = [(at, old) for at, old in written[table] if at < table.start + length - 1]
        if length:
            page, slot = divmod(table.slot(table.start + length - 1), PAGE_TOKENS)
            keys[page, :, slot] = values[page, :, slot] = mark
            written[table].append((table.start + length - 1, mark))
        taken = [page for other in written for page in other.pages]
        assert len(set(taken)) == len(taken) == cache.capacity - cache.free
        for other, marks in written.items():
            for at, old in marks:
                page, slot = divmod(other.slot(at), PAGE_TOKENS)
                assert keys[page, 0, slot, 0] == values[page, 0, slot, 1] == old
