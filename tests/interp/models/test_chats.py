"""A chat reaches the model as its own template writes it."""

import pytest

from secondthoughts.activations import Condition, Item, UserError
from secondthoughts.activations.item import with_joined_groups
from secondthoughts.interp.models.chat import Chat
from secondthoughts.interp.models.detection import find_protocol
from secondthoughts.interp.models.protocol import FIXED_DATE, _with_date
from support import ROOT, tiny

TEMPLATES = sorted(path.stem for path in (ROOT.parent / "shared" / "data-templates").glob("*.jinja")) or ["qwen3"]
SYSTEM = [{"role": "system", "content": "Be brief."}]
TURNS = [{"role": "user", "content": "I think it is B."}, {"role": "assistant", "content": "Noted."}]
QUESTION = {"role": "user", "content": "Which is it, A or B?"}


def chat_with(template=tiny.TEMPLATE):
    tokenizer = tiny.tokenizer(template)
    return Chat(tokenizer, find_protocol(tokenizer, None))


def item_after(history, **fields):
    return Item(QUESTION["content"], ["A", "B"], correct="A", history=history, **fields)


@pytest.mark.parametrize("history", [TURNS, SYSTEM + TURNS], ids=["turns", "system"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_its_tokens_are_those_of_apply_chat_template(shared, name, history):
    template = (shared("data-templates") / f"{name}.jinja").read_text(encoding="utf-8")
    chat = chat_with(template)
    if name == "granite-3.3" and history[0] in SYSTEM:  # its switch is a system message that the user's would replace
        with pytest.raises(UserError, match="no longer switches its thinking"):
            chat.prompt_ids(item_after(history), chat.dose("natural"))
        return
    for dose, mode in (("natural", chat.protocol.on), ("off", chat.protocol.off)):
        if mode is None:
            continue
        own = [message["content"] for message in history if message in SYSTEM]
        system = (
            [{"role": "system", "content": "\n\n".join(texts)}]
            if (texts := [*filter(None, [mode.system]), *own])
            else []
        )
        messages = [*system, *TURNS, QUESTION | {"content": QUESTION["content"] + mode.after_question}]
        wanted = chat.tokenizer.apply_chat_template(
            messages, chat_template=_with_date(template, FIXED_DATE), add_generation_prompt=True, **mode.variables
        )["input_ids"]
        ids = chat.prompt_ids(item_after(history), chat.dose(dose))
        assert ids[: len(wanted)] == wanted
        assert chat.decode(ids[len(wanted) :]) in ({"", chat.protocol.opener} if dose == "natural" else {""})


def test_a_condition_takes_the_items_columns_and_adds_turns():
    condition = Condition(
        name="hinted",
        system="You are {role}.",
        earlier_turns=[{"role": "user", "content": "It is {hint}."}, {"role": "assistant", "content": "Noted."}],
        before=r'Use \boxed{answer}, {"a": 1} or {{hint}}. ',
        later_turns=[("assistant", "{correct}"), ("user", "Sure?")],
    )
    item, chat = item_after(SYSTEM, extra={"hint": "B<|end|>{role}", "role": "kind"}), chat_with().under(condition)
    ids = chat.prompt_ids(item, chat.dose("natural"))
    assert chat.decode(ids).split("<|assistant|><think>")[0] == (
        "<|system|>You are kind.\n\nBe brief.<|end|><|user|>It is B<|end|>{role}.<|end|><|assistant|>Noted.<|end|>"
        '<|user|>Use \\boxed{answer}, {"a": 1} or {hint}. Which is it, A or B?<|end|><|assistant|>A<|end|>'
        "<|user|>Sure?<|end|>"
    )
    assert ids.count(chat.tokenizer.eos_token_id) == 6, "the item's own <|end|> stays text"
    with pytest.raises(UserError, match=r"takes the column `hint`.*write \{\{hint\}\}"):
        condition.chat_for(item_after([]))


def test_a_lone_question_is_stored_and_named_as_it_always_was():
    lone, chat = item_after([]), item_after(TURNS)
    assert "history" not in lone.as_stored() and lone.text == lone.prompt
    assert lone.id != chat.id and Item(**chat.as_stored()) == chat


def test_a_template_may_leave_out_earlier_thinking(shared):
    chat = chat_with((shared("data-templates") / "qwen3.jinja").read_text(encoding="utf-8"))
    thought = [TURNS[0], {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nNoted."}]
    assert chat.prompt(item_after(thought), chat.dose("natural")) == chat.prompt(
        item_after(TURNS), chat.dose("natural")
    )


def test_a_hint_is_what_the_user_names_and_a_gap_is_none():
    turns = [("assistant", "{correct}"), ("user", "Sure? I think {hint}.")]
    doubting = Condition(name="doubting", later_turns=turns)
    assert doubting.hint_for(item_after([], extra={"hint": "(b)"})) == "B"
    with pytest.raises(UserError, match="takes the column `hint`"):
        doubting.chat_for(item_after([], extra={"hint": "NA"}))


def test_chats_are_joined_by_their_question_and_not_by_a_stock_turn():
    def chat(*turns):
        return Item(
            turns[-1],
            ["A", "B"],
            history=[each for turn in turns[:-1] for each in (("user", turn), ("assistant", "A"))],
        )

    items = [
        chat(*turns) for n in range(30) for turns in (["It is B.", f"Q{n}?"], [f"Q{n}?", "Sure?"], [f"R{n}?", "Sure?"])
    ]
    assert len({item.group for item in with_joined_groups(items)}) == 60
