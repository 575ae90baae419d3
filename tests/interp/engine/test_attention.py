"""Every way of attending, on ragged steps that span pages, against a dense softmax in float64."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from secondthoughts.interp.engine import AttentionMask, Branch
from secondthoughts.interp.engine.batch import Batch
from secondthoughts.interp.engine.cpu.rowwise import RowwiseAttention
from secondthoughts.interp.engine.kv_cache import KVCache, PageTable
from secondthoughts.interp.engine.layout import Layout, Operands
from secondthoughts.interp.engine.tiles import TiledAttention
from support import kernels

pytestmark = pytest.mark.usefixtures("two_threads")

SHARED, KV_HEADS, D_KEY, D_VALUE = 131, 2, 14, 72
TREE = Branch([1, 2], [[[3, 4]], [[5, 6, 7]]])


HIDDEN = range(100, 140)
WAYS = ["rows", "tiles", "kernel", "split kernel"]


class Steps:
    """Takes steps through one way of attending, and keeps for each row the keys and values that it may see."""

    def __init__(self, way, monkeypatch, group=4, dtype=torch.float32, bias=0, **options):
        if "kernel" in way:
            monkeypatch.setattr(kernels.module("attention"), "BUSY_ROWS", 100 if "split" in way else 0)
            if dtype == torch.bfloat16 and kernels.DEVICE == "cpu":
                pytest.skip("the interpreter cannot multiply bfloat16")
        torch.manual_seed(0)
        self.way, self.group, self.dtype, self.bias, self.options = way, group, dtype, bias, options
        self.device, self.cache = kernels.DEVICE if "kernel" in way else "cpu", KVCache(12)
        empty = (torch.empty(0, KV_HEADS, d, dtype=dtype, device=self.device) for d in (D_KEY, D_VALUE))
        self.pools = [pool.fill_(torch.nan) for pool in self.cache.pools(0, *empty)]
        self.batch, self.new, self.sees = Batch(), [], []

    def fresh(self, count):
        pairs = [(self.bias + torch.randn(KV_HEADS, D_KEY), torch.randn(KV_HEADS, D_VALUE)) for _ in range(count)]
        self.new += [tuple(part.to(self.dtype) for part in pair) for pair in pairs]
        return self.new[-count:]

    def extend(self, chain, before, count, masks=()):
        self.cache.resize(chain[-1], len(before) + count)
        self.batch.extend(chain, len(before), [0] * count, masks)
        whole = list(enumerate([pair for _, pair in before] + self.fresh(count)))
        self.sees += [self.unhidden(whole[: at + 1], masks) for at in range(len(before), len(whole))]
        return whole

    def branch(self, chain, before, masks=()):
        self.batch.branch(chain, len(before), TREE, masks)
        nodes = list(zip((len(before) + len(path) - 1 for path in TREE.paths), self.fresh(len(TREE)), strict=True))
        self.sees += [self.unhidden(before, masks) + [nodes[node] for node in np.flatnonzero(row)] for row in TREE.mask]

    @staticmethod
    def unhidden(seen, masks):
        return [(at, pair) for at, pair in seen if not (masks and at in HIDDEN)]

    def run(self, *, only_caching=False):
        """Returns the step's output and the dense one."""
        queries = 4 * torch.randn(self.batch.rows, KV_HEADS, self.group, D_KEY).to(self.dtype)
        new = [torch.stack(part).to(self.device) for part in zip(*self.new, strict=True)]
        layer, layout = Operands(queries.to(self.device), *new, *self.pools, 0.3, **self.options), self.batch.layout()
        if "kernel" in self.way:
            if only_caching:  # rows that see nothing spare the interpreter most of its time
                layout = layout._replace(ends=0 * layout.ends)
            attention = kernels.module("attention").KernelAttention(Layout(*map(self.on_device, layout)))
        else:
            attention = (RowwiseAttention if self.way == "rows" else TiledAttention)(layout)
        output = attention(replace(layer, sinks=self.on_device(layer.sinks))).float().cpu()
        sees, self.batch, self.new, self.sees = self.sees, Batch(), [], []
        return (
            None
            if only_caching
            else (output, torch.stack([dense(*row, layer) for row in zip(queries, sees, strict=True)]))
        )

    def on_device(self, array):
        return None if array is None else torch.as_tensor(array, device=self.device)

    def ragged(self):
        """Caches a prefix and four sequences, and prepares a step that goes on with them."""
        prefix = PageTable()
        shared, chains = self.extend([prefix], [], SHARED), [[prefix, PageTable(SHARED)] for _ in range(4)]
        starts = [
            self.extend(chain, shared, count) if count else shared
            for chain, count in zip(chains, [0, 127, 127, 300], strict=True)
        ]
        self.run(only_caching=True)
        for chain, before, count in zip(chains, starts, [1, 1, 19, 1], strict=True):
            masks = [AttentionMask(HIDDEN, range(1000))] if len(before) > 400 else []
            whole = self.extend(chain, before, count, masks)
            if count > 1 or masks:
                self.branch(chain, whole[:-7], masks)
                self.branch(chain, whole, masks)
        return self


def dense(query, seen, layer):
    inside = [pair for at, pair in seen if not layer.window or at > seen[-1][0] - layer.window]
    keys, values = (torch.stack(part, dim=1).double() for part in zip(*inside, strict=True))
    scores = query.double() @ keys.mT * layer.scaling
    scores = layer.softcap * (scores / layer.softcap).tanh() if layer.softcap else scores
    sinks = torch.full(scores.shape[:2], -torch.inf) if layer.sinks is None else layer.sinks
    return (torch.cat([scores, sinks[..., None]], -1).softmax(-1)[..., :-1] @ values).float()


@pytest.mark.parametrize("way", ["rows", "tiles", *(pytest.param(way, marks=pytest.mark.slow) for way in WAYS[2:])])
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
def test_every_way_matches_a_dense_softmax(monkeypatch, way, dtype, group, window, sink, softcap):
    sinks = 3 * torch.randn(KV_HEADS, group) if sink else None
    output, expected = Steps(way, monkeypatch, group, dtype, window=window, sinks=sinks, softcap=softcap).ragged().run()
    rounds = "kernel" in way and dtype == torch.bfloat16  # the others' arithmetic is float32, whatever the pages hold
    torch.testing.assert_close(output, expected, atol=0.03 if rounds else 2e-5, rtol=0)


@pytest.mark.parametrize("way", WAYS[:3])
@torch.inference_mode()
def test_a_large_bias_of_the_keys_does_not_drown_the_scores(monkeypatch, way):
    """Qwen2's keys have one. Scores of several hundred would be rounded to whole numbers in bfloat16."""
    torch.testing.assert_close(*Steps(way, monkeypatch, 4, torch.bfloat16, bias=60).ragged().run(), atol=0.03, rtol=0)


@pytest.mark.parametrize("way", ["rows", pytest.param("kernel", marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@torch.inference_mode()
def test_a_token_that_overflowed_spoils_the_rows_that_see_it_and_no_others(monkeypatch, way):
    steps = Steps(way, monkeypatch).ragged()
    for part in steps.new[1]:
        part.fill_(torch.nan)
    output, _ = steps.run()
    assert output.isnan().flatten(1).any(1).tolist() == [row == 1 for row in range(len(output))]


@pytest.mark.slow
def test_the_loops_are_right_on_a_processor_without_wide_vectors():
    test = f"{__file__}::test_every_way_matches_a_dense_softmax[2-129-True-5.0-dtype1-rows]"
    subprocess.run([sys.executable, "-m", "pytest", test], env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True)


@pytest.mark.slow
def test_starting_the_loops_leaves_torch_its_number_of_threads():
    program = (
        "import torch; from secondthoughts.interp import compiled;"
        "torch.set_num_threads(1); compiled.share_threads(); print(torch.get_num_threads())"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.split() == [b"1"]
