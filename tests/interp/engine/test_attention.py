"""Both ways of attending, on ragged steps that span pages, against a dense softmax in float64."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from secondthoughts.interp.engine import Branch
from secondthoughts.interp.engine.batch import Batch
from secondthoughts.interp.engine.cpu import rowwise
from secondthoughts.interp.engine.cuda import tiles
from secondthoughts.interp.engine.kv_cache import KVCache, PageTable

pytestmark = pytest.mark.usefixtures("two_threads")

SHARED, KV_HEADS, D_KEY, D_VALUE = 131, 2, 14, 72
TREE = Branch([1, 2], [[[3, 4]], [[5, 6, 7]]])


def ragged_step(group, dtype):
    """A step, its operands, and for each row the keys and values that it may see, oldest first."""
    torch.manual_seed(0)
    cache, batch, prefix, sees, fresh = KVCache(12), Batch(), PageTable(), [], []
    keys, values = cache.pools(0, *(torch.empty(0, KV_HEADS, d, dtype=dtype) for d in (D_KEY, D_VALUE)))

    def fill(table, end):
        cache.resize(table, end)
        keys[table.pages], values[table.pages] = (torch.randn_like(pool[table.pages]) for pool in (keys, values))
        slots = map(table.slot, range(table.start, end))
        return [(keys[page, :, slot], values[page, :, slot]) for page, slot in slots]

    shared = fill(prefix, SHARED)
    for length, new in [(1, 1), (128, 1), (130, 3), (301, 1)]:
        table, end = PageTable(SHARED), SHARED + length
        whole = shared + fill(table, end)
        batch.extend([prefix, table], end - new, [0] * new)
        sees += [whole[:position] for position in range(end - new + 1, end + 1)]
        fresh += whole[-new:]
        if length > 128:
            batch.branch([prefix, table], end - 7, TREE)
            nodes = [tuple(torch.randn(KV_HEADS, d).to(dtype) for d in (D_KEY, D_VALUE)) for _ in range(len(TREE))]
            sees += [whole[: end - 7] + [nodes[node] for node in np.flatnonzero(row)] for row in TREE.mask]
            fresh += nodes
    queries = 4 * torch.randn(len(batch), KV_HEADS, group, D_KEY).to(dtype)
    return batch.tiles(cache), (queries, keys, values, *map(torch.stack, zip(*fresh, strict=True))), sees


def dense(query, seen, sinks, scaling, softcap):
    keys, values = (torch.stack(part, dim=1).double() for part in zip(*seen, strict=True))
    scores = query.double() @ keys.mT * scaling
    scores = softcap * (scores / softcap).tanh() if softcap else scores
    sinks = torch.full(scores.shape[:2], -torch.inf) if sinks is None else sinks
    return torch.cat([scores, sinks[..., None]], -1).softmax(-1)[..., :-1] @ values


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("group", "window", "sink", "softcap"),
    [
        pytest.param(4, None, False, None, marks=pytest.mark.slow),
        pytest.param(1, 3, False, 2.0, marks=pytest.mark.slow),
        pytest.param(7, 150, True, None, marks=pytest.mark.slow),
        (2, 129, True, 5.0),
    ],
)
@torch.inference_mode()
def test_both_ways_match_a_dense_softmax(dtype, group, window, sink, softcap):
    batch_tiles, operands, sees = ragged_step(group, dtype)
    rest = 3 * torch.randn(KV_HEADS, group) if sink else None, 0.3, softcap
    expected = torch.stack(
        [dense(query, seen[-(window or 0) :], *rest) for query, seen in zip(operands[0], sees, strict=True)]
    ).float()
    by_rows = rowwise.attend(rowwise.spans_of(batch_tiles, len(sees), window), *operands, *rest)
    torch.testing.assert_close(by_rows, expected, atol=1e-5, rtol=0)  # float32 arithmetic, whatever the pages hold
    by_tiles = tiles.attend(batch_tiles, window, *operands, *rest)
    torch.testing.assert_close(by_tiles, expected, atol=1e-5 if dtype == torch.float32 else 0.1, rtol=0)


@torch.inference_mode()
def test_a_token_that_overflowed_spoils_the_rows_that_see_it_and_no_others():
    batch_tiles, operands, sees = ragged_step(4, torch.float32)
    for part in sees[1][-1]:
        part.fill_(torch.nan)
    output = rowwise.attend(rowwise.spans_of(batch_tiles, len(sees), None), *operands, None, 0.3, None)
    assert output.isnan().flatten(1).any(1).tolist() == [row == 1 for row in range(len(sees))]


@pytest.mark.slow
def test_the_loops_are_right_on_a_processor_without_wide_vectors():
    test = f"{__file__}::test_both_ways_match_a_dense_softmax[2-129-True-5.0-dtype1]"
    subprocess.run([sys.executable, "-m", "pytest", test], env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True)


@pytest.mark.slow
def test_starting_the_loops_leaves_torch_its_number_of_threads():
    program = (
        "import torch; from secondthoughts.interp import compiled;"
        "torch.set_num_threads(1); compiled.share_threads(); print(torch.get_num_threads())"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.split() == [b"1"]
