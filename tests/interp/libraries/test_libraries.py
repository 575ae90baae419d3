"""TransformerLens and nnsight against the engine, and on a circuit that is known."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from secondthoughts.activations import Run, UserError
from secondthoughts.interp import Ablator, Arm, Intervention, Reasoner
from secondthoughts.interp.libraries import Nnsight, TransformerLens, layout
from secondthoughts.interp.models.hardware import has_fast_bfloat16
from secondthoughts.interp.models.weights import loading
from secondthoughts.interp.models.weights.linears import Blocked, Int8, Upcast
from support import oracle, planted, tiny

SETTINGS = {"max_thinking": 16, "max_answer": 1, "temperature": 1.0, "top_k": 20, "cut_every": 8, "layers": "all"}
VECTOR = np.random.default_rng(0).normal(size=32)
POST, Z = "hook_resid_post", "attn.hook_z"
ARMS = [
    Intervention("add", "blocks.1.hook_resid_pre", span="prompt", direction=VECTOR, strength=0.5),
    Intervention("project", "blocks.0.hook_attn_out", span="trace", direction=VECTOR),
    Intervention("clamp", "blocks.1.hook_mlp_out", span="3:12", direction=VECTOR, strength=3),
    "zero blocks.1.attn.hook_z heads=2 span=answer + mean blocks.0.hook_mlp_out span=answer",
    "patch blocks.0.hook_resid_post span=8:14",
]
ARCHITECTURES = ["llama", "smollm3", "qwen3", "gpt2", "granite", "gemma2", "olmo3"]
both = pytest.mark.parametrize("library", [TransformerLens, Nnsight])


@cache
def traced(architecture="llama"):
    """A trace with options of one token, and one with longer ones."""
    model = Reasoner(tiny.model(architecture), tiny.tokenizer())
    model.model.lm_head.weight.data[[*model.chat.stop_ids, *model.chat.encode("</think>")]] = 0
    return model, *(model.think(item, **SETTINGS) for item in tiny.ITEMS[::2])


@cache
def reversing():
    model = Reasoner(planted.model(), planted.tokenizer())
    traces = sorted(
        model.trace(planted.items(1)[:1], seeds=6, cut_every=4, temperature=1, top_p=1), key=lambda trace: trace.seed
    )
    return model, next(filter(planted.change_of, traces))


def close(actual, wanted, tolerance=1e-4):
    np.testing.assert_allclose(actual, wanted, atol=tolerance, rtol=0)


def assert_as_the_engine(libraries, model, trace, arms, **inputs):
    wanted = Ablator(model, **inputs).run(trace, arms, layers="all")
    for library in libraries:
        for ours, theirs in zip(library.replay(trace, arms, layers="all", **inputs), wanted, strict=True):
            assert np.abs(theirs.after.option_logprobs - trace.option_logprobs).max() > 1e-3
            close(ours.after.option_logprobs, theirs.after.option_logprobs)
            close(*([outcome.after.residuals(layer) for layer in trace.layers] for outcome in (ours, theirs)))


def hook_count(library):
    networks = [library.model.model, getattr(library.wrapped, "_module", library.wrapped)]
    return sum(len(part._forward_hooks) + len(part._forward_pre_hooks) for net in networks for part in net.modules())


@pytest.mark.parametrize("architecture", tiny.slow_but(ARCHITECTURES, "llama"))
def test_all_three_agree_at_every_kind_of_site_and_the_engine_stays_exact(architecture):
    model, trace, other = traced(architecture)
    libraries = TransformerLens(model), Nnsight(model)
    assert_as_the_engine(libraries, model, trace, ARMS, fit_on=[other])
    for library in libraries:
        held = library.residuals(trace.in_memory([]), "all")
        close([held.residuals(layer) for layer in range(3)], [trace.residuals(layer) for layer in range(3)])
    oracle.assert_exact(model.model, model.think(tiny.ITEMS[0], **SETTINGS))


def test_all_three_agree_on_long_options_erasing_and_patches_from_another_trace(monkeypatch):
    model, other, trace = traced()
    monkeypatch.setattr(layout, "MOST_ROWS", 150)
    # Erasing needs both answers, and this model never changes its mind.
    fit_on = [trace, replace(other, option_logprobs=-other.option_logprobs)]
    arms = [f"erase blocks.1.{POST} span=trace", f"patch blocks.1.{Z} heads=1 span=answer source={other.id}", ARMS[1]]
    libraries = TransformerLens(model), Nnsight(model)
    assert_as_the_engine(libraries, model, trace, arms, fit_on=fit_on, sources=[other])
    for library in libraries:
        close(library.replay(trace)[0].after.option_logprobs, trace.option_logprobs)


@pytest.mark.slow
def test_a_recurrent_model_is_replayed_and_patched_but_not_split_into_heads():
    model, trace, _ = traced("qwen3_5_text")
    assert_as_the_engine([TransformerLens(model), Nnsight(model)], model, trace, ARMS[0])
    trace = oracle.without_ends(model.model, trace)
    gap = trace.log_odds[0] - trace.log_odds[-1]
    close(Nnsight(model).patch(trace, 0, 16, kinds=[POST]).effects[POST][-1], gap, 0.02)
    assert abs(gap) > 0.1
    with pytest.raises(UserError, match=r"has no blocks\.0\.attn"):
        TransformerLens(model).attribute(trace, 0)


@pytest.mark.parametrize("library", tiny.slow_but([TransformerLens, Nnsight], Nnsight))
def test_recording_adds_the_engines_residuals_at_every_site(library, command, tiny_folder, tmp_path):
    (tmp_path / "items.jsonl").write_text(tiny.ITEMS[0].to_json())
    study = ["--model", tiny_folder, "--items", "items.jsonl", "--dtype", "float32", "--max-thinking", 12]
    study += ["--doses", "8,natural", "--max-answer", 1, "--record-prompt", "--record-branch"]
    for folder, layers in (("ours", "0"), ("engine", "0,2")):
        command("trace", *study, "--out", folder, "--layers", layers)
    run = library(Reasoner(tiny.model(), tiny.tokenizer())).record(Run.open("ours"), 2)
    assert run.layers == run.manifest.recording.layers == (0, 2)
    for ours, theirs in zip(run.traces, Run.open("engine").traces, strict=True):
        for site in ("trace", "prompt", "branch", "answer"):
            # A run stores bfloat16, so a value may round the other way.
            np.testing.assert_allclose(ours.residuals(2, site), theirs.residuals(2, site), rtol=2**-7, atol=1e-5)
    with pytest.raises(UserError, match="other weights"):
        library(reversing()[0]).record(run, 1)


@pytest.mark.parametrize("architecture", tiny.slow_but(["llama", "gpt2", "granite", "olmo3"], "llama"))
def test_attributions_leave_little_over_and_the_last_lens_is_the_models_output(architecture):
    model, trace, _ = traced(architecture)
    library = TransformerLens(model)
    found = library.attribute(trace, 8)
    close(found.log_odds, trace.log_odds[1])
    close(found.layers.sum() + found.embedding, oracle.without_ends(model.model, trace).log_odds[1], 0.03)
    assert found.heads.shape == (3, 4) and np.abs(found.heads).sum() > 0.3
    with torch.no_grad():
        logits = model.model(torch.tensor([trace.prompt_ids + trace.token_ids])).logits[0, -17:]
    scores = torch.stack([logits[:, list({ids[0] for ids in group})].logsumexp(1) for group in trace.option_ids], 1)
    close(library.logit_lens(trace)[-1], trace.item.log_odds(scores.numpy()), 1e-3)


def test_the_planted_head_is_found_in_three_ways_and_silencing_it_keeps_the_answer():
    model, trace = reversing()
    lens, nnsight = TransformerLens(model), Nnsight(model)
    patched, estimated = nnsight.patch(trace, kinds=[Z, POST]), nnsight.attribution_patch(trace)
    assert patched.cuts[0] < planted.change_of(trace) <= patched.cuts[1]
    before, after = (lens.attribute(trace, cut) for cut in patched.cuts)
    gap = before.log_odds - after.log_odds
    assert gap > 10
    close(patched.effects[POST], [gap, gap], 0.01)
    for heads in (before.heads - after.heads, patched.effects[Z], estimated.effects[Z]):
        close(heads / gap, [[1, 0], [0, 0]], 0.05)
    for library in (lens, nnsight):
        guilty, innocent = library.replay(trace, [f"zero blocks.0.{Z} span=answer heads={head}" for head in (0, 1)])
        assert guilty.after.log_odds.min() > 0 > innocent.log_odds


@pytest.mark.parametrize("architecture", tiny.slow_but(["llama", "gemma2"], "llama"))
def test_patches_are_the_engines_and_their_estimates_are_its_slopes(architecture):
    model, source, trace = traced(architecture)
    patched = Nnsight(model).patch(trace, source=source, kinds=[Z, "hook_mlp_out"])
    estimated = Nnsight(model).attribution_patch(trace, source=source)
    close([patched.entertained, patched.cancelled], [source.log_odds[-1], trace.log_odds[-1]])

    def moves(site, strength):
        arms = [f"patch blocks.{layer}.{site} span=answer source={source.id} strength={strength}" for layer in range(3)]
        return np.array([o.log_odds - o.log_odds_before for o in Ablator(model, sources=[source]).run(trace, arms)])

    for site, kind, column in ((f"{Z} heads=1", Z, np.s_[:, 1]), ("hook_mlp_out", "hook_mlp_out", np.s_[:])):
        close(patched.effects[kind][column], moves(site, 1))
        slopes = (moves(site, 0.05) - moves(site, -0.05)) / 0.1
        close(estimated.effects[kind][column], slopes, 0.02 * np.abs(slopes).max())


def test_a_users_function_reads_and_changes_a_stored_trace():
    model, _, trace = traced()

    def silence(network, positions):
        network.model.layers[0].mlp.output[:, positions.thinking] = 0
        hidden = network.model.layers[1].output
        hidden[:, positions.answer] *= 0.5
        return hidden[0, positions.thinking].clone()

    applied, site = Nnsight(model).apply(trace, silence, cut=8), "zero blocks.0.hook_mlp_out span=trace"
    (thinking,) = Ablator(model).run(trace, site, layers=1)
    close(applied.value, thinking.after.residuals(1)[1:9])
    assert abs(applied.log_odds - thinking.after.log_odds[1]) > 1e-3

    def halve(network, positions):
        network.model.layers[1].output[:, positions.answer] *= 0.5

    (answer,) = Ablator(model).run(trace, f"zero blocks.1.{POST} span=answer strength=0.5")
    close(Nnsight(model).apply(trace, halve).option_logprobs, answer.after.option_logprobs[-1])


@both
def test_an_exception_leaves_no_hook_behind(library):
    model, trace, _ = traced()
    library = library(model)
    count = hook_count(library)
    too_long = Intervention("add", f"blocks.1.{Z}", direction=VECTOR, heads=[0], span="trace")
    with pytest.raises(UserError, match="has 32 numbers, and its site has 8"):
        library.replay(trace, Arm(interventions=[ARMS[1], too_long]))
    assert hook_count(library) == count
    close(library.replay(trace)[0].after.option_logprobs, trace.option_logprobs)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, trace: TransformerLens(model).replay(trace, "block sentences=0"), "`Ablator` does both"),
        (lambda model, trace: Nnsight(model).replay(trace, Arm(mode="fresh")), "`Ablator` does both"),
        (lambda model, trace: TransformerLens(model).attribute(trace, 17), "no cut 17"),
        (lambda model, trace: Nnsight(model).patch(trace, -1, 8), "no cut -1"),
        (lambda model, trace: Nnsight(model).patch(trace, 0, 8, kinds=["mlp"]), "is no site"),
        (
            lambda model, _: Nnsight(model).patch(model.think("Why?", ["Yes", "No"], dose="off", max_answer=1)),
            "no reversal",
        ),
        (lambda model, _: Reasoner(model.model), "no tokenizer"),
    ],
)
def test_what_cannot_be_done_is_refused(call, message):
    with pytest.raises(UserError, match=message):
        call(*traced()[:2])


def own_bridge(network):
    from transformer_lens.model_bridge import TransformerBridge

    return TransformerBridge.boot_transformers("tiny", hf_model=network, tokenizer=tiny.tokenizer())


def own_envoy(network):
    from nnsight import TransformersModel

    return TransformersModel(network, task="text-generation", tokenizer=tiny.tokenizer())


@pytest.mark.parametrize("architecture", tiny.slow_but(["llama", "gpt2"], "llama"))
@pytest.mark.parametrize(
    ("wrap", "same", "other"), [(own_bridge, TransformerLens, Nnsight), (own_envoy, Nnsight, TransformerLens)]
)
def test_a_users_own_wrapped_model_is_accepted(wrap, same, other, architecture):
    network = tiny.model(architecture)
    embedding = network.get_input_embeddings().weight
    library = same(wrapped := wrap(network))
    assert library.wrapped is wrapped
    assert library.model.model.get_input_embeddings().weight.data_ptr() == embedding.data_ptr()
    assert library.model.why_slower is None
    trace = Reasoner(wrapped).think(tiny.ITEMS[2], **SETTINGS)
    oracle.assert_exact(tiny.model(architecture), trace)
    assert_as_the_engine([library, other(wrapped)], library.model, trace, ARMS[1])
    nnsight = library if same is Nnsight else Nnsight(wrapped)
    close(nnsight.attribution_patch(trace, 0, trace.thinking_tokens).cancelled, trace.log_odds[-1])


def test_a_bridge_that_no_longer_computes_as_the_model_does_is_refused():
    folded, hooked = own_bridge(tiny.model()), own_bridge(tiny.model())
    folded.enable_compatibility_mode()
    hooked.add_hook("blocks.0.hook_mlp_out", lambda values, hook: 0 * values)
    for bridge, message in ((folded, "folded or centred"), (hooked, "differs from a plain forward pass")):
        with pytest.raises(UserError, match=message):
            Reasoner(bridge)


def storages(network):
    tensors = [held for part in network.modules() for held in (*part._parameters.values(), *vars(part).values())]
    tensors = [tensor for tensor in tensors if isinstance(tensor, torch.Tensor) and not tensor.is_meta]
    return {getattr(tensor, "packing", None) or tensor.untyped_storage().data_ptr() for tensor in tensors}


@pytest.mark.parametrize(("dtype", "form"), [("float32", Upcast), ("bfloat16", Blocked), ("int8", Int8)])
def test_weights_in_another_form_are_shared_and_give_gradients(dtype, form, tmp_path, monkeypatch):
    able = {"bfloat16": has_fast_bfloat16(torch.device("cpu")), "int8": torch.cpu.get_capabilities().get("avx512_vnni")}
    if not able.get(dtype, True):
        pytest.skip(f"this processor has no fast {dtype}")
    monkeypatch.setattr(loading, "LARGE", 1)
    narrow = tiny.model(hidden_size=64, intermediate_size=64, head_dim=16, initializer_range=0.08).bfloat16()
    model = Reasoner.load(tiny.save(tmp_path, narrow), dtype=dtype, device="cpu")
    assert isinstance(model.model.model.layers[0].self_attn.o_proj.weight.packing, form)
    plain = Reasoner(AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32), tiny.tokenizer())
    trace, tolerance = plain.think(tiny.ITEMS[0], **SETTINGS), 1e-3 if dtype == "float32" else 0.03
    lens, nnsight, cuts = TransformerLens(model), Nnsight(model), (0, trace.thinking_tokens)
    assert storages(lens.wrapped) | storages(nnsight.wrapped._module) <= storages(model.model)
    close(lens.attribute(trace, 0).heads, TransformerLens(plain).attribute(trace, 0).heads, tolerance)
    if form is Int8:
        with pytest.raises(UserError, match="no gradient"):
            nnsight.attribution_patch(trace, *cuts)
    else:
        ours, wanted = (sight.attribution_patch(trace, *cuts).effects[POST] for sight in (nnsight, Nnsight(plain)))
        close(ours, wanted, tolerance)
        assert np.abs(wanted[0]) > 2 * tolerance
    assert isinstance(model.model.model.layers[0].self_attn.o_proj.weight.packing, form)
