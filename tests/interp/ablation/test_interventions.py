"""Interventions through the engine, against plain forward passes with hooks that are written out here."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
import torch

from secondthoughts.activations import Condition, Recording, Sampling, UserError
from secondthoughts.interp import Ablator, Arm, Intervention, Reasoner
from secondthoughts.interp.ablation import Trial
from secondthoughts.interp.ablation.ablator import tokens_for
from secondthoughts.interp.ablation.spans import MissingSpan
from secondthoughts.interp.engine import PaddedEngine
from secondthoughts.interp.engine.cpu import rowwise
from secondthoughts.interp.generation.jobs import plan_jobs
from support import oracle, planted, tiny

SETTINGS = {"max_thinking": 40, "max_answer": 4, "temperature": 1.0, "top_k": 20}
VECTOR = np.random.default_rng(0).normal(size=32)
UNIT = torch.tensor(VECTOR / np.linalg.norm(VECTOR), dtype=torch.float32)
POST = "blocks.1.hook_resid_post"


@cache
def traced(architecture="llama"):
    model = Reasoner(tiny.model(architecture), tiny.tokenizer())
    # Its stop tokens are never among the likeliest, so every trace runs to the cap.
    model.model.lm_head.weight.data[[*model.chat.stop_ids, *model.chat.encode("</think>")]] = 0
    traces = sorted(model.trace(tiny.ITEMS, layers="all", cut_every=8, **SETTINGS), key=lambda trace: trace.id)
    return model, traces


def padded(model):
    other = Reasoner(model.model, model.tokenizer)
    other.engine, other.why_slower = PaddedEngine(model.model), "it was asked not to"
    return other


def hooked(network, site, rows, function):
    """Plain hooks on a Llama-like model. `rows` is a slice of the sequence, and may lie past its end."""
    _, layer, *_, kind = site.split(".")
    block = network.model.layers[int(layer)]

    def change(values):
        values = values.clone()
        values[0, rows] = function(values[0, rows])
        return values

    if kind in ("hook_z", "hook_resid_pre"):
        module = block.self_attn.o_proj if kind == "hook_z" else block
        return module.register_forward_pre_hook(lambda _, args: (change(args[0]), *args[1:]))
    if kind == "hook_attn_out":
        return block.self_attn.register_forward_hook(lambda _, args, out: (change(out[0]), *out[1:]))
    return (block.mlp if kind == "hook_mlp_out" else block).register_forward_hook(lambda _, args, out: change(out))


def expected(network, trace, hooks):
    """`hooks` gives, for the number of tokens before a cut, the arguments of `hooked`."""
    rows = []
    for cut in trace.cuts:
        with ExitStack() as stack:
            for arguments in hooks(len(trace.prompt_ids) + cut):
                stack.enter_context(hooked(network, *arguments))
            rows.append(oracle.option_logprobs(network, trace, cut))
    return np.stack(rows)


def assert_same(outcome, wanted):
    np.testing.assert_allclose(outcome.after.option_logprobs, wanted, atol=1e-4, rtol=0)
    if outcome.arm.mode == "replay":
        assert np.abs(wanted - outcome.before.option_logprobs).max() > 1e-3


def silence_head_2(values):
    return values * (torch.arange(32) // 8 != 2)


OPERATIONS = [
    (Intervention("add", POST, direction=VECTOR, strength=0.5), lambda x: x + 0.5 * torch.tensor(VECTOR).float()),
    (Intervention("project", "blocks.1.hook_resid_pre", direction=VECTOR), lambda x: x - (x @ UNIT)[:, None] * UNIT),
    (Intervention("clamp", POST, direction=UNIT, strength=3), lambda x: x + (3 - x @ UNIT)[:, None] * UNIT),
    (Intervention("zero", "blocks.0.attn.hook_z", heads=[2]), silence_head_2),
    (Intervention("zero", "blocks.1.hook_mlp_out", strength=0.5), lambda x: x / 2),
    (Intervention("zero", "blocks.0.hook_attn_out"), torch.zeros_like),
]


CASES = list(product(["prompt", "trace", "5:19", "answer"], ["packed", "padded"]))


@pytest.mark.parametrize(
    ("case", "items"),
    [
        *(pytest.param(case, slice(2), marks=pytest.mark.slow) for case in CASES),
        (("5:19", "packed"), slice(2, 3)),
        (("answer", "padded"), slice(2, 3)),
    ],
    ids=str,
)
def test_each_operation_on_each_span_matches_plain_hooks(case, items):
    (span, path), (model, traces) = case, traced()
    traces = traces[items]
    interventions = [intervention.but(span=span) for intervention, _ in OPERATIONS]
    outcomes = Ablator(padded(model) if path == "padded" else model).run(traces, interventions, batch_size=5)
    for outcome, (intervention, function) in zip(outcomes, OPERATIONS * len(traces), strict=True):
        prompt, suffix = len(outcome.before.prompt_ids), len(outcome.before.suffix_ids)

        def hooks(end, prompt=prompt, suffix=suffix, site=intervention.site, function=function):
            rows = {
                "prompt": slice(prompt),
                "trace": slice(prompt, end),
                "5:19": slice(prompt + 5, min(prompt + 19, end)),
                "answer": slice(end + suffix - 1, end + suffix),
            }
            return [(site, rows[span], function)]

        assert_same(outcome, expected(model.model, outcome.before, hooks))


@pytest.mark.parametrize("architecture", tiny.slow_but(["llama", "qwen3_5_text"], "llama"))
def test_fresh_thinking_is_that_of_the_changed_model_and_its_answer_is_left_alone(architecture):
    model, _ = traced(architecture)
    steer, function = OPERATIONS[0]
    arms = [Arm(interventions=[steer.but(span=span)], mode="fresh") for span in ("10:20", "trace")]
    greedy = {"temperature": 0, "max_thinking": 30, "max_answer": 3, "cut_every": 8}
    (trace,) = model.trace(tiny.ITEMS[:1], doses=[24], **greedy)
    prompt = len(trace.prompt_ids)
    for outcome, (start, stop) in zip(Ablator(model).run(trace, arms, **greedy), [(10, 20), (0, 24)], strict=True):
        after, tokens = outcome.after, list(trace.prompt_ids)
        with torch.no_grad(), hooked(model.model, POST, slice(prompt + start, prompt + stop), function):
            for forced in [None] * 24 + model.chat.closing_ids + [None] * 3:
                tokens.append(
                    forced or int(model.model(torch.tensor([tokens]), use_cache=False).logits[0, -1].argmax())
                )
        assert after.prompt_ids + after.token_ids + after.answer_ids == tokens
        assert after.token_ids[: start + 1] == trace.token_ids[: start + 1] and after.token_ids != trace.token_ids

        def hooks(end, start=start, stop=stop):
            return [(POST, slice(prompt + start, min(prompt + stop, end)), function)]

        assert_same(outcome, expected(model.model, after, hooks))


def test_doing_nothing_thinks_the_same_trace_and_resampling_another():
    model, traces = traced()
    nothing = Arm(interventions=[Intervention("none", POST, span="11:20")], mode="fresh")
    arms = [nothing, nothing.but(start=0), Arm(mode="fresh"), nothing.but(stream=1)]
    for outcome in Ablator(model).run(traces, arms, cut_every=8, **SETTINGS):
        before, after = outcome.before, outcome.after
        if outcome.arm.stream:
            assert after.token_ids[:11] == before.token_ids[:11] and after.token_ids != before.token_ids
        else:
            assert after.token_ids == before.token_ids and outcome.answer == outcome.answer_before
            np.testing.assert_allclose(after.option_logprobs, before.option_logprobs, atol=1e-4)


def test_a_later_window_thinks_afresh_from_the_same_cut_as_the_window():
    _, (trace, *_) = traced()
    window, later = (
        Trial(trace, Arm(interventions=[Intervention("zero", POST, span=span, window=(40, 2))], mode="fresh"))
        for span in ("window", "elsewhere")
    )
    assert later.spans[0].start == window.spans[0].stop and later.kept == window.kept


@pytest.mark.slow
def test_draft_tokens_do_not_carry_an_edit_into_the_written_answer(monkeypatch):
    model = Reasoner(planted.model(), planted.tokenizer())
    settings = {"temperature": 1, "top_p": 1, "cut_every": 1, "max_thinking": 80, "max_answer": 4}
    traces = list(model.trace(planted.items(2), **settings))
    closer = model.model.get_input_embeddings().weight[model.chat.encode("</think>")[0]] == 1
    deaf = Intervention("project", "blocks.0.hook_resid_pre", span="trace", direction=closer.float())
    monkeypatch.setattr(type(model.hardware), "free_rows", 32)
    for outcome in Ablator(model).run(traces, deaf, "fresh", batch_size=1, **settings):
        assert outcome.after.answer_ids == outcome.before.answer_ids


def test_patching_a_trace_with_itself_changes_nothing_and_with_another_takes_its_values():
    model, (first, second, _) = traced()
    itself = [
        Intervention("patch", site, span=span, offset=0)
        for site in (POST, "blocks.0.attn.hook_z")
        for span in ("prompt", "4:20", "answer")
    ]
    for outcome in Ablator(model).run(first, itself):
        np.testing.assert_allclose(outcome.after.option_logprobs, first.option_logprobs, atol=1e-4)
    patches = [Intervention("patch", POST, span="12:20", source=second.id), Intervention("patch", POST, span="12:20")]
    outcomes = Ablator(model, sources=[second]).run(first, patches, layers=1)
    prompt = len(first.prompt_ids)
    for outcome, rows in zip(outcomes, (second.residuals(1)[13:21], first.residuals(1)[5:13]), strict=True):
        np.testing.assert_allclose(outcome.after.residuals(1)[13:21], rows, atol=1e-5)

        def hooks(end, rows=rows):
            return [(POST, slice(prompt + 12, min(prompt + 20, end)), lambda x: torch.tensor(rows[: len(x)]))]

        assert_same(outcome, expected(model.model, first, hooks))


def test_a_patch_of_the_last_layer_at_the_answer_gives_the_sources_answer():
    model, (_, first, second) = traced()
    first, second = (oracle.without_ends(model.model, trace) for trace in (first, second))
    last = Intervention("patch", "blocks.2.hook_resid_post", span="answer")
    other, earlier = Ablator(model, sources=[second]).run(first, [last.but(source=second.id), last.but(offset=-8)])
    # Rare spellings of several tokens go on from positions that are not patched.
    np.testing.assert_allclose(other.after.log_odds, second.log_odds[-1], atol=5e-3)
    np.testing.assert_allclose(earlier.after.log_odds[1:], first.log_odds[:-1], atol=5e-3)
    assert np.abs(np.diff(first.log_odds)).max() > 2e-2


def test_a_mean_is_that_of_the_traces_to_fit_on():
    model, (first, *others) = traced()
    means = []
    with model.model.model.layers[1].mlp.register_forward_hook(lambda *hook: means.append(hook[2][0])):
        for other in others:
            oracle.residuals(model.model, other)
    mean = torch.stack([rows[len(t.prompt_ids) - 1 :].mean(0) for rows, t in zip(means, others, strict=True)]).mean(0)
    (outcome,) = Ablator(model, others).run(first, "mean blocks.1.hook_mlp_out span=trace")
    site, prompt = "blocks.1.hook_mlp_out", len(first.prompt_ids)
    assert_same(outcome, expected(model.model, first, lambda end: [(site, slice(prompt, end), lambda _: mean)]))


def test_erasing_leaves_no_linear_trace_of_the_forced_answer():
    model, _ = traced()
    traces = list(model.trace(tiny.ITEMS[:2], seeds=6, layers=1, cut_every=1, **SETTINGS))
    holds = np.concatenate([trace.log_odds[1:] > 0 for trace in traces])

    def gap(traces):
        rows = np.concatenate([trace.residuals(1)[1:] for trace in traces])
        return np.linalg.norm(rows[holds].mean(axis=0) - rows[~holds].mean(axis=0))

    outcomes = Ablator(model, traces).run(traces, f"erase {POST} span=trace", layers=1)
    assert gap([outcome.after for outcome in outcomes]) < 0.1 * gap(traces)


@pytest.mark.parametrize("operation", ["project", "add"])
def test_a_random_control_moves_each_token_just_as_far_and_elsewhere(operation):
    model, (trace, *_) = traced()
    arms = [Intervention(operation, POST, span="trace", direction=VECTOR, random=number) for number in range(3)]
    moves = [
        outcome.after.residuals(1)[1:] - trace.residuals(1)[1:] for outcome in Ablator(model).run(trace, arms, layers=1)
    ]
    lengths = np.linalg.norm(moves, axis=2)
    np.testing.assert_allclose(lengths[1:], lengths[[0, 0]], atol=1e-4)
    longest = np.array(moves)[:, lengths[0].argmax()] / lengths[0].max()
    assert np.abs(longest @ longest.T - np.eye(3)).max() < 0.5


@pytest.mark.parametrize("by_rows", tiny.slow_but([True, False], True))
@pytest.mark.parametrize("span", ["trace", "0:25", "answer"])
def test_blocked_sentences_are_as_if_masked(span, by_rows, monkeypatch):
    model, traces = traced()
    monkeypatch.setattr(rowwise, "suits", lambda _: by_rows)
    trace, network = traces[1], model.model
    sentences = ["x"] * trace.thinking_tokens
    sentences[3] = sentences[7] = sentences[12] = sentences[15] = "."
    trace = replace(trace, tokens=sentences)
    (outcome,) = Ablator(model).run(trace, Intervention("block", sentences=[1, 3], span=span))
    prompt, rows = len(trace.prompt_ids), []
    for cut in trace.cuts:

        def mask(_, args, kwargs, cut=cut):
            size = args[0].shape[1]
            sees = torch.ones(size, size).tril().bool()
            for start, stop in ((4, 8), (13, 16)):
                last = {"trace": cut, "0:25": min(cut, 25), "answer": 0}[span]
                sees[prompt + stop : prompt + last, prompt + start : prompt + stop] = False
                if cut >= stop and (span != "0:25" or cut <= 25):
                    sees[prompt + cut :, prompt + start : prompt + stop] = False
            return args, kwargs | {"attention_mask": torch.where(sees, 0.0, -1e9)[None, None]}

        with network.register_forward_pre_hook(mask, with_kwargs=True):
            rows.append(oracle.option_logprobs(network, trace, cut))
    assert_same(outcome, np.stack(rows))
    with pytest.raises(UserError, match="needs the packed engine"):
        Ablator(padded(model)).run(trace, outcome.arm)


def test_arms_read_their_untouched_start_once_and_agree_when_memory_is_short(monkeypatch):
    model, traces = traced()
    steer = OPERATIONS[0][0]
    arms = [
        Arm(interventions=[steer.but(span=f"{a}:36", strength=s)], curve=False) for a in (16, 30) for s in (1, 2, 3)
    ]
    trials, counts = [Trial(trace, arm) for trace in traces[1:] for arm in arms], []
    roomy = list(Ablator(model).run_trials(trials, Sampling(), Recording(), on_step=counts.append))
    assert sum(counts) == tokens_for(trials) < sum(len(t.trace.prompt_ids) + 40 for t in trials) / 2
    tiny.limit_engine(monkeypatch, model, cache_tokens=640, step_tokens=7)
    tight = Ablator(model).run(traces[1:], arms)
    wanted = {(outcome.before, outcome.arm): outcome.log_odds for outcome in roomy}
    assert [outcome.log_odds for outcome in tight] == pytest.approx([wanted[o.before, o.arm] for o in tight], abs=1e-4)


def test_a_trace_with_a_stop_phrase_is_replayed_but_not_ended_afresh_without_it():
    model, _ = traced()
    chat, sampling = model.chat.under(Condition(name="hurried", stop_phrase=" some")), Sampling(**SETTINGS)
    (trace,) = model.run_jobs(plan_jobs(chat, tiny.ITEMS[:1], [8], [0], sampling, 512), sampling, Recording())
    (outcome,) = Ablator(model).run(trace, f"zero {POST} span=trace strength=0")
    assert outcome.log_odds == pytest.approx(outcome.log_odds_before, abs=1e-4)
    with pytest.raises(UserError, match="not thought afresh"):
        Ablator(model).run(trace, outcome.arm.interventions[0], "fresh")


def test_an_exception_leaves_no_hook_behind():
    model, traces = traced()
    too_short = Intervention("add", "blocks.1.attn.hook_z", direction=VECTOR, heads=[0], span="trace")
    with pytest.raises(UserError, match="has 32 numbers, and its site has 8"):
        Ablator(model).run(traces, [OPERATIONS[0][0], too_short])
    assert not any(module._forward_pre_hooks for module in model.model.modules())
    oracle.assert_exact(model.model, model.think(tiny.ITEMS[0], layers="all", **SETTINGS))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("add blocks.1.hook_resid_post", "needs its direction"),
        ("zero", "needs a site"),
        ("zero layer.1", "is no site"),
        ("shake blocks.1.hook_mlp_out", "'project', 'add'"),
        ("zero blocks.3.hook_mlp_out", "no layer 3"),
        ("zero blocks.1.hook_z heads=4", "no head 4"),
        ("zero blocks.1.hook_mlp_out heads=1", "only at hook_z"),
        ("zero blocks.1.hook_mlp_out span=9:3", "START:END"),
        ("zero blocks.1.hook_mlp_out spam=trace", "spam"),
        ("zero blocks.1.hook_mlp_out strength=nan", "finite"),
        ("mean blocks.1.hook_mlp_out", "Give some as fit_on"),
        ("add blocks.1.hook_mlp_out direction=nowhere.npy", "not difference, probe"),
        ("patch blocks.1.hook_mlp_out source=nobody", "no trace 'nobody'"),
        ("zero blocks.1.hook_mlp_out + zero blocks.2.hook_mlp_out span=answer", "kept apart"),
    ],
)
def test_a_bad_intervention_is_told_its_fault(text, message):
    model, traces = traced()
    with pytest.raises(UserError, match=message):
        Ablator(model).run(traces, text)


@pytest.mark.parametrize("text", [f"zero {POST} span=50:60", "block sentences=30", f"patch {POST} span=0:10"])
def test_a_trace_without_the_tokens_is_refused(text):
    model, traces = traced()
    with pytest.raises(MissingSpan):
        Ablator(model).run(traces, text)


@pytest.mark.parametrize(
    "text",
    ["add blocks.2.attn.hook_z span=3:9 strength=-0.5 direction=probe heads=1,3", "block span=window sentences=other"],
)
def test_an_intervention_reads_back_from_its_text(text):
    assert str(Intervention.parse(text)) == text
