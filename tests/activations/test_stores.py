"""The run on disk and the engine's pages, each beside a plain dictionary that is told the same."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from secondthoughts.activations import Run
from secondthoughts.activations.storage import verification
from secondthoughts.interp.engine.kv_cache import PAGE_TOKENS, KVCache, PageTable
from support import synthetic


@pytest.mark.parametrize("seed", range(6))
def test_a_run_holds_the_fullest_copy_of_each_trace_whatever_the_order(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("secondthoughts.activations.storage.index.FEWEST_INDEXED", [1, 2000][seed % 2])
    chance, expected = random.Random(seed), {}
    pool = [
        synthetic.trace(synthetic.item(n), synthetic.step(3, length=chance.choice([0, 1, 9, 130])), dose=dose, seed=own)
        for n in range(3)
        for dose in ("natural", "low")
        for own in range(2)
    ]
    pool += [replace(t, cuts=t.cuts[[0, -1]], option_logprobs=t.option_logprobs[[0, -1]]) for t in pool if t.cuts[-1]]
    for _ in range(5):
        synthetic.run(tmp_path, given := chance.choices(pool, k=chance.randint(1, 8)))
        for trace in given:
            expected[trace.id] = max(expected.get(trace.id, trace), trace, key=lambda one: len(one.cuts))
        found = Run.open(tmp_path).traces
        assert sorted(trace.id for trace in found) == sorted(expected)
        for trace in found:
            assert trace.export() == expected[trace.id].export()
            np.testing.assert_allclose(trace.residuals(1), expected[trace.id].residuals(1), rtol=2**-8)
    assert not verification.damaged_files(tmp_path)


@pytest.mark.parametrize("seed", range(6))
@torch.inference_mode()
def test_pages_keep_their_contents_as_sequences_grow_and_shrink(seed):
    chance, store = random.Random(seed), KVCache(capacity=20)
    keys, values = store.pools(0, torch.zeros(1, 1, 2), torch.zeros(1, 1, 2))
    written = {PageTable(chance.randrange(200)): [] for _ in range(5)}
    for mark in range(1, 80):
        lease, length = chance.choice(list(written)), chance.randrange(4 * PAGE_TOKENS)
        store.resize(lease, lease.start + length)
        written[lease] = [(at, old) for at, old in written[lease] if at < lease.start + length - 1]
        if length:
            page, slot = lease.slot(lease.start + length - 1)
            keys[page, :, slot] = values[page, :, slot] = mark
            written[lease].append((lease.start + length - 1, mark))
        assert sorted(page for one in written for page in one.pages) == list(range(store.used))
        for one, marks in written.items():
            for at, old in marks:
                page, slot = one.slot(at)
                assert keys[page, 0, slot, 0] == values[page, 0, slot, 1] == old
