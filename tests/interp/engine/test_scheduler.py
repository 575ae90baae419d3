"""Whatever the scheduler's limits, each trace is made once, and is the one that its item gets alone."""

import random

import pytest

from secondthoughts.activations import Item
from secondthoughts.interp import Reasoner
from secondthoughts.interp.engine import scheduler
from secondthoughts.interp.models.hardware import Hardware
from support import oracle, tiny


@pytest.mark.parametrize("seed", tiny.slow_but(range(24), 1))
def test_random_jobs_under_random_limits(monkeypatch, seed):
    chance, model = random.Random(seed), tiny.model("llama" if seed < 15 else "qwen3_5_text")
    monkeypatch.setattr(scheduler, "SPARE_SLOTS", 2)
    reasoner = Reasoner(model, tiny.tokenizer())
    starts = ["", "Tea? " * 24, "Tea? " * 24 + "Milk? " * 20]
    items = [
        Item(f"{chance.choice(starts)}{'ab' * chance.randrange(9)}{n}?", chance.choice(tiny.ITEMS).options)
        for n in range(chance.randint(2, 5))
    ]
    settings = {
        "doses": chance.sample(["off", "empty", 3, 11, "natural"], 3),
        "max_thinking": chance.randint(12, 30),
        "max_answer": chance.randrange(3),
        "cut_every": chance.choice([5, 16]),
        "top_k": chance.choice([0, 2]),
    }
    alone = {trace.id: trace for item in items for trace in reasoner.trace([item], batch_size=1, **settings)}
    tiny.limit_engine(monkeypatch, reasoner, cache_tokens=chance.choice([512, 640, 4096]))
    monkeypatch.setattr(Hardware, "step_tokens", chance.choice([16, 50, 512]))
    monkeypatch.setattr(Hardware, "free_rows", chance.choice([0, 4, 64]))
    monkeypatch.setattr(Hardware, "overlap_from", [100, 2, 4][seed % 3])
    chance.shuffle(items)
    together = list(reasoner.trace(items, batch_size=chance.randint(2, 8), **settings))
    assert sorted(trace.id for trace in together) == sorted(alone) and len(alone) == 3 * len(items)
    for trace in together:
        oracle.assert_same(trace, alone[trace.id])
    oracle.assert_exact(reasoner.model, chance.choice(together))
