"""An adapter is applied as `peft` applies it, and adapter and tokenizer count in what a run holds a model to."""

import hashlib
import json
import shutil

import httpx
import numpy as np
import peft
import pytest
import torch
from huggingface_hub.errors import RemoteEntryNotFoundError
from safetensors.torch import load_file, save_file
from tokenizers import normalizers
from transformers import AutoModelForCausalLM

from secondthoughts.activations import Run, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.interp import Nnsight, Reasoner, TransformerLens
from secondthoughts.interp.models.checkpoint import Checkpoint, hash_tokenizer
from secondthoughts.interp.models.lens import read_lens
from secondthoughts.interp.models.weights import loading
from secondthoughts.interp.models.weights.packed import PackedWeight
from support import oracle, tiny

SHORT = {"max_thinking": 4, "max_answer": 0}
KINDS = [{}, {"use_dora": True}, {"modules_to_save": ["lm_head"]}, {"target_modules": ["lm_head", "v_proj"]}]
FLAGS = ["--items", "demo", "--limit", 1, "--max-thinking", 4, "--max-answer", 0, "--dtype", "float32", "--out", "run"]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    network = tiny.model(hidden_size=64, intermediate_size=64, head_dim=16).bfloat16()
    return tiny.save(tmp_path_factory.mktemp("base"), network)


@pytest.fixture(autouse=True)
def packing(monkeypatch):
    monkeypatch.setattr(loading, "LARGE", 1)


def adapted(base, seed=0, vocabulary=None, **settings):
    """A `PeftModel` whose every trained weight has moved, by steps that bfloat16 cannot hold."""
    network = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    torch.manual_seed(seed)
    if vocabulary:
        network.resize_token_embeddings(vocabulary, mean_resizing=False)
    settings = {"r": 2, "target_modules": ["q_proj", "o_proj", "down_proj"], "task_type": "CAUSAL_LM"} | settings
    wrapped = peft.get_peft_model(network, peft.LoraConfig(**settings)).eval()
    for weight in wrapped.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    return wrapped


def save(wrapped, folder):
    wrapped.save_pretrained(folder)
    return folder


def load(folder):
    return Reasoner.load(folder, dtype="float32", device="cpu")


def rewrite(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("settings", tiny.slow_but(KINDS, {}), ids=str)
def test_an_adapters_folder_gives_pefts_numbers(base, tmp_path, settings):
    wrapped = adapted(base, **settings)
    model = load(save(wrapped, tmp_path))
    trace, network = model.think("Why?", ["Yes", "No"], layers="all", **SHORT), wrapped.get_base_model()
    assert model.why_slower is None
    oracle.assert_exact(network, trace)
    assert np.abs(oracle.option_logprobs(load(base).model, trace, 0) - trace.option_logprobs[0]).max() > 0.01
    logits = network(torch.tensor([trace.prompt_ids])).logits[0, -1, :5].detach()
    np.testing.assert_allclose(read_lens(model.model, range(5)).logits(trace.residuals(2))[0], logits, atol=1e-3)


def test_the_base_of_a_plain_lora_stays_packed_and_both_libraries_run_it(base, tmp_path):
    model = load(save(adapted(base), tmp_path))
    trace = model.think("Why?", ["Yes", "No"], **SHORT)
    for library in (Nnsight(model), TransformerLens(model)):
        (outcome,) = library.replay(trace)
        np.testing.assert_allclose(outcome.after.option_logprobs[-1], trace.option_logprobs[-1], atol=1e-4)
    assert isinstance(model.model.model.layers[0].mlp.down_proj.base_layer.weight, PackedWeight)


def test_an_adapter_beside_a_whole_model_is_refused_since_they_may_be_merged(base, tmp_path):
    save(wrapped := adapted(base), tmp_path)
    merged = wrapped.merge_and_unload()
    with pytest.raises(UserError, match=r"move adapter_config\.json out.*a folder of their own"):
        load(tiny.save(tmp_path, merged))
    (tmp_path / "adapter_config.json").unlink()
    oracle.assert_exact(merged, load(tmp_path).think("Why?", ["Yes", "No"], **SHORT))


def test_an_adapter_brings_its_own_tokens(base, tmp_path):
    tokenizer = tiny.tokenizer(words=(*tiny.WORDS, "Why?"))
    wrapped = adapted(base, vocabulary=len(tokenizer), modules_to_save=["embed_tokens", "lm_head"])
    tokenizer.save_pretrained(save(wrapped, tmp_path))
    trace = load(tmp_path).think("Why?", ["Yes", "No"], **SHORT)
    assert len(tokenizer) - 1 in trace.prompt_ids
    oracle.assert_exact(wrapped.get_base_model(), trace)


def test_tokens_without_embeddings_are_refused(base, tmp_path):
    tiny.tokenizer(words=(*tiny.WORDS, "Why?")).save_pretrained(save(adapted(base), tmp_path))
    with pytest.raises(UserError, match="no embeddings for"):
        load(tmp_path)


def test_the_hash_covers_the_adapters_weights_its_scale_and_its_base(base, tmp_path):
    first, second = (save(adapted(base, seed), tmp_path / str(seed)) for seed in (0, 1))
    changes = {
        "scaled": {"lora_alpha": 1},
        "rebased": {"base_model_name_or_path": str(tiny.save(tmp_path / "other", tiny.model()))},
        "moved": {"base_model_name_or_path": str(shutil.copytree(base, tmp_path / "copy"))},
    }
    for name, change in changes.items():
        rewrite(shutil.copytree(first, tmp_path / name), **change)
    folders = [base, first, second, *(tmp_path / name for name in changes)]
    *commits, moved = (Checkpoint.open(folder).info.commit for folder in folders)
    assert len(set(commits)) == 5
    assert moved == commits[1]


def test_a_plain_folders_hash_is_the_released_one(tmp_path):
    tiny.save(tmp_path, tiny.model())
    (tmp_path / "model.safetensors").write_bytes(b"")
    config = hashlib.sha256((tmp_path / "config.json").read_bytes()).hexdigest()
    assert Checkpoint.open(tmp_path).info.commit == digest([config, hashlib.sha256(b"").hexdigest()])


def test_an_adapter_on_the_hub_is_found_with_its_base(base, tmp_path, monkeypatch):
    snapshot = save(adapted(base), tmp_path / ("c" * 40))

    def download(repository, file, revision):
        assert repository == "someone/adapter"
        if not (snapshot / file).exists():
            response = httpx.Response(404, request=httpx.Request("HEAD", "file:///"))
            raise RemoteEntryNotFoundError(file, response=response)
        return str(snapshot / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    model = load("someone/adapter")
    assert (model.info.name, model.info.commit) == ("someone/adapter", Checkpoint.open(snapshot).info.commit)
    oracle.assert_exact(adapted(base).get_base_model(), model.think("Why?", ["Yes", "No"], **SHORT))


def test_a_wrapped_peft_model_has_a_hash_of_its_own(base):
    models = [Reasoner(adapted(base, seed), tiny.tokenizer()) for seed in (0, 0, 1)]
    trace, again, other = (model.think("Why?", ["Yes", "No"], **SHORT) for model in models)
    oracle.assert_exact(adapted(base).get_base_model(), trace)
    assert trace.model.commit == again.model.commit != other.model.commit
    with pytest.raises(UserError, match="other weights"):
        models[0].check_traces([load(base).think("Why?", ["Yes", "No"], **SHORT)])


def test_an_adapter_that_is_added_or_switched_off_later_changes_the_hash(base, tmp_path):
    model, reference = load(base), adapted(base)
    commits = {model.info.commit}
    wrapped = peft.PeftModel.from_pretrained(model.model, save(reference, tmp_path))
    oracle.assert_exact(reference.get_base_model(), trace := model.think("Why?", ["Yes", "No"], **SHORT))
    with wrapped.disable_adapter():
        commits |= {trace.model.commit, model.info.commit}
    assert len(commits) == 3


def test_an_adapter_that_does_not_fit_is_refused(base, tmp_path):
    path = save(adapted(base), tmp_path) / "adapter_model.safetensors"
    saved = {name: weight.clone() for name, weight in load_file(path).items()}
    renamed = {name.replace("layers", "blocks"): weight for name, weight in saved.items()}
    for faulty in (renamed, dict(list(saved.items())[1:]), {name: torch.ones(3, 3) for name in saved}):
        save_file(faulty, path)
        with pytest.raises(UserError, match="does not fit its base model"):
            load(tmp_path)
    path.write_bytes(b"cut off")
    with pytest.raises(UserError, match="is damaged"):
        load(tmp_path)
    rewrite(tmp_path, base_model_name_or_path="/no/such/place")
    with pytest.raises(UserError, match=r"base model was not found.*base_model_name_or_path"):
        load(tmp_path)
    path.unlink()
    with pytest.raises(UserError, match=r"no adapter_model\.safetensors"):
        load(tmp_path)


def test_an_adapter_that_works_outside_the_layers_is_refused(base, tmp_path):
    config = peft.PromptTuningConfig(num_virtual_tokens=2, task_type="CAUSAL_LM")
    wrapped = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    for attempt in (lambda: Reasoner(wrapped, tiny.tokenizer()), lambda: load(save(wrapped, tmp_path))):
        with pytest.raises(UserError, match="adds virtual tokens"):
            attempt()


@pytest.mark.slow
def test_a_run_does_not_resume_with_another_adapter(base, tmp_path, command):
    folder = save(adapted(base), tmp_path / "adapter")
    command("trace", "--model", folder, *FLAGS)
    stored = Run.open("run").traces[0]
    expected = oracle.option_logprobs(adapted(base).get_base_model(), stored, 0)
    np.testing.assert_allclose(stored.option_logprobs[0], expected, atol=1e-4)
    save(adapted(base, seed=1), folder)
    for model in (folder, base):
        assert "the model is" in command("trace", "--model", model, *FLAGS, status=2).err


@pytest.mark.slow
def test_a_run_does_not_resume_with_another_tokenizer(base, tmp_path, command):
    folder = shutil.copytree(base, tmp_path / "model")
    command("trace", "--model", folder, *FLAGS)
    tiny.tokenizer(words=tiny.WORDS[::-1]).save_pretrained(folder)
    assert "another tokenizer" in command("trace", "--model", folder, *FLAGS, "--seeds", 2, status=2).err
    with pytest.raises(UserError, match="another tokenizer"):
        load(folder).check_traces([Run.open("run").traces[0]])


def test_a_tokenizers_hash_follows_its_tokens_and_nothing_else(base):
    lowering, padded = tiny.tokenizer(), tiny.tokenizer("another template")
    lowering.backend_tokenizer.normalizer = normalizers.Lowercase()
    padded.padding_side = "left"
    usual = hash_tokenizer(tiny.tokenizer())
    assert usual == hash_tokenizer(padded) == Checkpoint.open(base).info.tokenizer
    assert usual not in map(hash_tokenizer, (lowering, tiny.tokenizer(words=tiny.WORDS[1:])))
