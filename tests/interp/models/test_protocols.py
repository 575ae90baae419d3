import datetime

import pytest

from secondthoughts.activations import Run, UserError
from secondthoughts.activations.doses import NATURAL
from secondthoughts.interp import Protocol
from secondthoughts.interp.models.chat import Chat, Transcript
from secondthoughts.interp.models.detection import find_protocol
from support import ROOT, tiny

REFERENCE = ROOT / "reference"
SMOLLM3_CLOSING = (128003, 271)
"""`</think>` and two newlines, in SmolLM3's tokenizer."""
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"

# The end of the thinking prompt, the closer, and how the prompt with thinking off ends, if there is a switch.
TEMPLATES = {
    "deepseek-r1-0528": ("<think>\n", "</think>", None),
    "deepseek-r1-distill": ("<think>\n", "</think>", None),
    "deepseek-r1-distill-early": ("<think>\n", "</think>", None),
    "gpt-oss": (f"<|start|>assistant{ANALYSIS}", FINAL, None),
    "granite-3.3": ("<|end_of_role|><think>", "</think>", "assistant<|end_of_role|>"),
    "llama-nemotron-super-v1.5": ("<think>\n", "</think>", "<think>\n\n</think>\n\n"),
    "ministral-3-reasoning": ("[/INST][THINK]", "[/THINK]", None),
    "nemotron-nano-v2": ("<think>\n", "</think>", "<think></think>"),
    "olmo3-think": ("assistant\n<think>", "</think>", None),
    "phi4-mini-reasoning": ("<|assistant|><think>\n", "</think>", None),
    "qwen3": ("assistant\n<think>\n", "</think>", "<think>\n\n</think>\n\n"),
    "qwen3-thinking-2507": ("assistant\n<think>\n", "</think>", None),
    "qwen3.5": ("assistant\n<think>\n", "</think>", "<think>\n\n</think>\n\n"),
    "qwen3.5-small": ("assistant\n<think>\n", "</think>", "<think>\n\n</think>\n\n"),
    "qwen3.8": ("assistant\n<think>\n", "</think>", "<think>\n\n</think>\n\n"),
    "qwq-32b": ("assistant\n<think>\n", "</think>", None),
    "smollm3": ("assistant\n<think>\n", "</think>", "<think>\n\n</think>\n"),
}
EFFORTS = {"gpt-oss": ["low", "medium", "high"], "qwen3.8": ["low", "medium", "xhigh"]}


def chat_with(template=tiny.TEMPLATE, given=None, **vocabulary):
    tokenizer = tiny.tokenizer(template, **vocabulary)
    return Chat(tokenizer, find_protocol(tokenizer, given))


@pytest.fixture
def chat_of(shared):
    return lambda name: chat_with((shared("data-templates") / f"{name}.jinja").read_text(encoding="utf-8"))


def test_every_template_is_covered(shared):
    assert {path.stem for path in shared("data-templates").glob("*.jinja")} == TEMPLATES.keys()


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_templates_protocol_is_found(chat_of, name):
    chat, (opening, closer, off) = chat_of(name), TEMPLATES[name]
    protocol, after_question = chat.protocol, chat.prompt("QUESTION", "natural").partition("QUESTION")[2]
    assert (protocol.kind, protocol.closer) == ("native", closer)
    assert after_question.endswith(opening)
    assert after_question.count(protocol.opener.strip()) == 1
    assert closer not in after_question
    assert chat.prompt("QUESTION", "empty").partition("QUESTION")[2].count(closer) == 1
    assert protocol.baseline == ("off" if off else "empty")
    assert not off or chat.prompt("QUESTION", "off").endswith(off)
    assert list(protocol.efforts) == EFFORTS.get(name, [])
    assert len({chat.prompt("QUESTION", level) for level in protocol.efforts}) == len(protocol.efforts)


def test_thinking_is_closed_as_smollm3_closes_it(chat_of):
    closed = [trace for trace in Run.open(REFERENCE).traces if trace.dose == "natural" and trace.ending == "closed"]
    assert all(trace.tokens[-1].endswith("\n") for trace in closed)
    assert {tuple(trace.answer_ids[:2]) for trace in closed} == {SMOLLM3_CLOSING}
    assert chat_of("smollm3").protocol.closing == "\n</think>\n\n"


@pytest.mark.parametrize(
    ("name", "turn"),
    [("glm-4.5", "<|assistant|>\n<think>Hm.</think>\n"), ("glm-5.2", "<|assistant|><think>Hm.</think>")],
)
def test_whitespace_is_that_of_the_templates_own_thinking(shared, name, turn):
    chat = chat_with((shared("cases/templates") / f"{name}.jinja").read_text(encoding="utf-8"))
    assert (chat.prompt("Why?", "natural") + "Hm." + chat.protocol.closing).endswith("Why?" + turn)


@pytest.mark.parametrize(
    ("name", "fixed", "other"),
    [("gpt-oss", "2026-01-01", "2001-02-03"), ("granite-3.3", "January 01, 2026", "February 03, 2001")],
)
def test_dates_are_fixed(chat_of, name, fixed, other):
    chat = chat_of(name)
    assert fixed in chat.prompt("Why?", "natural")
    chat.protocol = chat.protocol.model_copy(update={"date": datetime.date(2001, 2, 3)})
    assert other in chat.prompt("Why?", "natural")


@pytest.mark.parametrize("template", [None, "{% for m in messages %}<|user|>{{ m.content }}{% endfor %}<|assistant|>"])
def test_a_model_that_does_not_think_is_prompted(template):
    chat = chat_with(template)
    assert chat.protocol.kind == "prompted"
    assert "step by step" in chat.prompt("Why?", "natural")
    assert "step by step" not in chat.prompt("Why?", "off")
    assert chat.suffix(NATURAL) == "\nAnswer:"


def test_users_give_their_own_protocol(tmp_path):
    path = tmp_path / "own.toml"
    path.write_text('opener = "[r]"\ncloser = "[/r]"\n[off]\nafter_question = " /quick"\n')
    chat = chat_with(given=path)
    assert chat.prompt("Why?", "natural").endswith("<|assistant|>[r]")
    assert "Why? /quick" in chat.prompt("Why?", "off")
    path.write_text('opener = "[r]"\nclozer = "[/r]"\n')
    with pytest.raises(UserError, match="clozer"):
        Protocol.read(path)


def test_a_missing_switch_is_named(chat_of):
    with pytest.raises(UserError, match="Use the dose `empty`"):
        chat_of("qwq-32b").dose("off")


def test_a_closer_of_several_tokens_is_found_and_a_split_character_kept_whole():
    chat = chat_with(words=())
    transcript, found = Transcript(chat, []), []
    for token in chat.encode("é<b</think>"):
        transcript.append(token)
        found.append(transcript.find("</think>"))
    assert transcript.strings[:2] == ["", "é"]
    assert found[2:5] == [(2, False), (4, False), (4, False)]
    assert found[-1] == (4, True)
