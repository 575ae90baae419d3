"""A trace is the same whatever shares its batch."""

import pytest

from secondthoughts.interp import Reasoner
from secondthoughts.interp.models.hardware import Hardware
from support import oracle, tiny


def traces_of(reasoner, items=tiny.ITEMS, **settings):
    settings = {"doses": ["off", 9, "natural"], "seeds": 2, "max_thinking": 40, "max_answer": 4} | settings
    return {trace.id: trace for trace in reasoner.trace(items, **settings)}


def assert_same(ours, theirs):
    assert ours
    for id_, trace in ours.items():
        oracle.assert_same(trace, theirs[id_])


@pytest.mark.parametrize("architecture", tiny.slow_but([*tiny.PACKED, *tiny.HYBRID], "llama"))
def test_tokens_do_not_depend_on_the_batch(architecture):
    reasoner = Reasoner(tiny.model(architecture), tiny.tokenizer())
    settings = {"seeds": 1, "max_thinking": 20}
    together = traces_of(reasoner, **settings)
    assert_same(traces_of(reasoner, batch_size=1, **settings), together)
    assert_same(traces_of(reasoner, tiny.ITEMS[:0:-1], batch_size=3, **settings), together)


def test_seeds_differ_and_a_budget_is_the_start_of_the_natural_trace():
    traces = traces_of(Reasoner(tiny.model(), tiny.tokenizer()))
    natural, budget = traces["short/plain/natural/0"], traces["short/plain/9/0"]
    assert natural.token_ids != traces["short/plain/natural/1"].token_ids
    assert (budget.token_ids, budget.ending) == (natural.token_ids[:9], "budget")


@pytest.mark.slow
def test_preempted_traces_go_on_unchanged(monkeypatch):
    reasoner = Reasoner(tiny.model(vocab_size=2000), tiny.tokenizer())
    settings = {"items": tiny.ITEMS[:1], "doses": ["natural"], "seeds": 3, "max_thinking": 400, "temperature": 1.0}
    read, run = [], reasoner.engine.run

    def counting(*arguments):
        read.append(0)
        for count in run(*arguments):
            read[-1] += count
            yield count

    monkeypatch.setattr(reasoner.engine, "run", counting)
    roomy = traces_of(reasoner, **settings)
    tiny.limit_engine(monkeypatch, reasoner, cache_tokens=640)
    assert_same(traces_of(reasoner, **settings), roomy)
    assert read[1] > read[0], "no trace was preempted and read again"


@pytest.mark.parametrize("architecture", tiny.slow_but(["gpt2", "mistral"], "gpt2"))
def test_drafts_save_steps_and_change_nothing(monkeypatch, architecture):
    """With few tokens to choose from, a trace repeats itself. This one runs to the model's last position."""
    model, steps = tiny.model(architecture, max_position_embeddings=200, initializer_range=0.05), []
    reasoner = Reasoner(model, tiny.tokenizer())
    model.register_forward_pre_hook(lambda *_: steps.append(Hardware.free_rows))
    runs = []
    for free_rows in (0, 16):
        monkeypatch.setattr(Hardware, "free_rows", free_rows)
        runs.append(traces_of(reasoner, tiny.ITEMS[:1], max_thinking=500, max_answer=30, top_k=2, temperature=0.05))
    assert_same(*runs)
    assert steps.count(16) < 0.9 * steps.count(0)


def test_each_token_is_read_once(monkeypatch):
    monkeypatch.setattr(Hardware, "free_rows", 0)
    reasoner, counts = Reasoner(tiny.model(), tiny.tokenizer()), []
    reasoner.model.register_forward_pre_hook(
        lambda _, __, given: counts.append(given["input_ids"].numel()), with_kwargs=True
    )
    settings = {"doses": ["natural"], "seeds": 4, "max_thinking": 32, "max_answer": 0}
    traces = traces_of(reasoner, tiny.ITEMS[1:2], **settings).values()
    first = next(iter(traces))
    paths = {tuple(ids[:end]) for option in first.option_ids for ids in option for end in range(1, len(ids))}
    branch = len(first.suffix_ids) + len(paths)
    unshared = sum(1 + trace.thinking_tokens + branch * len(trace.cuts) for trace in traces)
    assert sum(counts) == len(first.prompt_ids) - 1 + unshared
