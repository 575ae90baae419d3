"""A template gets its right protocol, or a refusal that shows the protocol file to write."""

import textwrap

import pytest
import torch

from secondthoughts.activations import Run, UserError
from secondthoughts.interp import Protocol, Reasoner
from secondthoughts.interp.models.chat import Chat
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.interp.models.detection import find_protocol
from support import planted, tiny

TURNS = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
PLAIN = TURNS + "{% if add_generation_prompt %}<|assistant|>{% endif %}"
STRIPS_EARLIER_THINKING = PLAIN.replace("m.content", "m.content.split('</think>')[-1]")

# For each public template: how the thinking prompt ends, the closer, text that only the prompt with thinking off has
# or only the others, and the effort levels.
PUBLIC = {
    "gemma4": ("<|turn>model\n<|channel>thought\n", "<channel|>", "<|think|>", []),
    "seed-oss": ("assistant\n<seed:think>", "</seed:think>", "your thinking budget is 0", []),
    "mistral-medium-3.5": ("[/INST][THINK]", "[/THINK]", '"reasoning_effort": "high"', ["high"]),
    "glm-5.2": ("<|assistant|><think>", "</think>", "<think></think>", ["high", "max"]),
    "glm-4.5": ("<|assistant|>\n<think>", "</think>", "/nothink", []),
}
ONLY_WHEN_THINKING = {"gemma4", "mistral-medium-3.5"}


def chat_with(template, given=None):
    tokenizer = tiny.tokenizer(template)
    return Chat(tokenizer, find_protocol(tokenizer, given))


@pytest.fixture
def public(shared):
    return lambda name: (shared("cases/templates") / f"{name}.jinja").read_text(encoding="utf-8")


@torch.no_grad()
def model_that_begins_with(word):
    """Whatever it reads, its likeliest next token is this one."""
    network, (token,) = planted.model(), planted.tokenizer().encode(word, add_special_tokens=False)
    network.lm_head.weight[token, planted.CONSTANT] = 9
    return network


def saved(folder, template, first_word):
    tokenizer = planted.tokenizer()
    tokenizer.chat_template = template
    return tiny.save(folder, model_that_begins_with(first_word), tokenizer)


def suggested_file(refusal, path):
    path.write_text(textwrap.dedent(str(refusal.value).partition("protocol.toml:\n\n")[2]))
    return path


def test_every_public_template_is_covered(shared):
    assert {path.stem for path in shared("cases/templates").glob("*.jinja")} == {*PUBLIC, "qwen3-instruct-2507"}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_thinker_gets_its_protocol(public, name):
    chat, (opening, closer, mark, efforts) = chat_with(public(name)), PUBLIC[name]
    natural, off = (chat.prompt("Why?", dose) for dose in ("natural", "off"))
    assert (chat.protocol.kind, chat.protocol.closer, list(chat.protocol.efforts)) == ("native", closer, efforts)
    assert natural.endswith(opening)
    assert not off.endswith(opening)
    assert (mark in natural, mark in off) == (name in ONLY_WHEN_THINKING, name not in ONLY_WHEN_THINKING)
    assert len({chat.prompt("Why?", level) for level in efforts}) == len(efforts)


@pytest.mark.parametrize(("first_word", "kind"), [("<think>", "native"), (" Yes", "prompted")])
@pytest.mark.parametrize("name", ["qwen3-instruct-2507", None])
def test_the_model_is_asked_where_its_template_cannot_tell(public, tmp_path, name, first_word, kind):
    folder = saved(tmp_path, public(name) if name else STRIPS_EARLIER_THINKING, first_word)
    checkpoint = Checkpoint.open(folder)
    assert checkpoint.chat.protocol.kind == kind
    assert Reasoner(model_that_begins_with(first_word), checkpoint.chat.tokenizer).protocol == checkpoint.chat.protocol


def test_without_weights_such_a_template_is_refused(tmp_path):
    (saved(tmp_path, STRIPS_EARLIER_THINKING, " Yes") / "model.safetensors").unlink()
    with pytest.raises(UserError, match=r"(?s)earlier turns only.*--protocol prompted") as refusal:
        Checkpoint.open(tmp_path)
    assert Checkpoint.open(tmp_path, suggested_file(refusal, tmp_path / "p.toml")).chat.protocol.opener == "<think>\n"
    assert Checkpoint.open(tmp_path, "prompted").chat.protocol.kind == "prompted"


def test_a_model_that_thinks_under_a_plain_template_is_refused(tmp_path, command):
    folder = saved(tmp_path / "model", PLAIN, "<think>")
    with pytest.raises(UserError, match="begins its reply with <think>") as refusal:
        Reasoner(model_that_begins_with("<think>"), Checkpoint.open(folder).chat.tokenizer)
    flags = ["--model", folder, "--items", "demo", "--limit", 1, "--max-thinking", 2, "--max-answer", 0, "--out", "run"]
    assert "begins its reply with <think>" in command("trace", *flags, status=2).err
    command("trace", *flags, "--protocol", suggested_file(refusal, tmp_path / "protocol.toml"))
    assert Run.open("run").manifest.protocol["kind"] == "native"
    assert Reasoner.load(folder, protocol="prompted").protocol.kind == "prompted"


def test_thinking_that_is_off_by_default_is_switched_on():
    chat = chat_with(
        "{% if enable_thinking %}<|think|>{% endif %}" + STRIPS_EARLIER_THINKING.replace("</think>", "<channel|>")
    )
    assert chat.prompt("Why?", "natural") == "<|think|><|user|>Why?<|end|><|assistant|><|channel>thought\n"
    assert chat.prompt("Why?", "off") == "<|user|>Why?<|end|><|assistant|>"


def test_a_budget_of_zero_is_the_switch_and_a_file_may_give_a_number(tmp_path):
    template = PLAIN + (
        "{% if thinking_budget == 0 %}<seed:think></seed:think>"
        "{% elif thinking_budget is defined and thinking_budget > 0 %}({{ thinking_budget }}){% endif %}"
    )
    assert chat_with(template).prompt("Why?", "off").endswith("<seed:think></seed:think>")
    path, text = tmp_path / "p.toml", 'opener = "<a>"\ncloser = "</a>"\n[on]\nvariables = { thinking_budget = 512 }\n'
    path.write_text(text)
    assert chat_with(template, path).prompt("Why?", "natural").endswith("(512)<a>")
    path.write_text(text.replace("512", '"512"'))
    with pytest.raises(UserError, match=r"template refuses.*thinking_budget"):
        chat_with(template, path)


def test_the_effort_none_is_the_switch():
    chat = chat_with(
        "{% set effort = reasoning_effort or 'none' %}"
        "{% if effort not in ['none', 'high'] %}{{ raise_exception('no such effort') }}{% endif %}({{ effort }})"
        + STRIPS_EARLIER_THINKING.replace("</think>", "[THINK]")
    )
    assert chat.prompt("Why?", "natural") == "(high)<|user|>Why?<|end|><|assistant|>[THINK]"
    assert chat.prompt("Why?", "off") == "(none)<|user|>Why?<|end|><|assistant|>"


@pytest.mark.parametrize(
    ("effort", "levels"),
    [
        ("'High' if reasoning_effort == 'high' else 'Max'", ["high", "max"]),
        (
            "{'low': 1, 'medium': 2, 'high': 2, 'xhigh': 2, 'max': 3}[reasoning_effort or 'high']",
            ["low", "high", "max"],
        ),
        ("reasoning_effort", ["low", "medium", "high"]),
    ],
)
def test_only_efforts_that_differ_are_doses(effort, levels):
    chat = chat_with("{{ " + effort + " }}" + PLAIN + "<think>")
    assert list(chat.protocol.efforts) == levels
    with pytest.raises(UserError, match="There is no dose 'xhigh'"):
        chat.dose("xhigh")


def test_unknown_markers_are_refused_with_a_file_that_works(tmp_path):
    template = PLAIN + "{% if enable_thinking is false %}<reasoning></reasoning>{% endif %}"
    with pytest.raises(UserError, match="no markers that are known") as refusal:
        chat_with(template)
    chat = chat_with(template, suggested_file(refusal, tmp_path / "protocol.toml"))
    assert chat.prompt("Why?", "natural").endswith("<|assistant|><reasoning>")
    assert chat.prompt("Why?", "off").endswith("<reasoning></reasoning>")
    assert "</reasoning>" in chat_with(template, "prompted").prompt("Why?", "natural")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (PLAIN + "{% if not deep_thinking %}<think></think>{% endif %}", "closes the thinking at once"),
        ("{% if deep_thinking %}!{% endif %}" + STRIPS_EARLIER_THINKING, "not known here, deep_thinking"),
        ("{% if enable_thinking %}!{% endif %}" + PLAIN + "<think>", "even when that is switched off"),
    ],
)
def test_a_switch_that_is_not_understood_is_refused(tmp_path, template, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        chat_with(template)
    assert Protocol.read(suggested_file(refusal, tmp_path / "protocol.toml")).closer == "</think>"


def test_prose_about_thinking_is_no_sign_of_it():
    assert chat_with("{# no reasoning #}Think carefully, and give your reasoning. " + PLAIN).protocol.kind == "prompted"


def test_a_file_whose_switch_does_nothing_is_refused(tmp_path):
    path = tmp_path / "protocol.toml"
    path.write_text('opener = "<a>"\ncloser = "</a>"\n[off]\nvariables = { enable_thinkng = false }\n')
    with pytest.raises(UserError, match=r"same prompt for \[on\] and \[off\]"):
        chat_with(tiny.TEMPLATE, path)
