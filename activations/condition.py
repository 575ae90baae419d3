"""The condition under which an item is put to a model."""

import re
from collections.abc import Callable
from typing import Any

from pydantic import Field, field_validator

from secondthoughts.activations.errors import UserError, did_you_mean
from secondthoughts.activations.free_answers import spelt_like
from secondthoughts.activations.intervention import Intervention, while_thinking
from secondthoughts.activations.item import Item
from secondthoughts.activations.messages import ASSISTANT, SYSTEM, USER, Message, as_messages, with_system
from secondthoughts.activations.settings import Frozen

PLAIN = "plain"
STEP_BY_STEP = '\n\nThink step by step first. Then end with a line that starts with "Answer:".'
COLUMN = re.compile(r"\\[A-Za-z]+(?:\{\w*\})+|\{(\{\w+\})\}|\{([^\W\d]\w*)\}")
"""A LaTeX command's braces are text, `{{hint}}` is the text `{hint}`, and `{hint}` is the item's column."""


class Condition(Frozen):
    """What is changed around the question and the thinking. With no changes it is `plain`."""

    name: str = Field(default=PLAIN, pattern=r"^[\w.+-]+$")
    before: str = ""
    """Text that comes before the question. Here and in the next four, `{hint}` stands for an item's column."""
    after: str = ""
    system: str = ""
    earlier_turns: tuple[Message, ...] = ()
    """Turns that come just before the question."""
    later_turns: tuple[Message, ...] = ()
    """Turns that follow the question. The last is the user's."""
    opening: str = ""
    """Words that the thinking is made to begin with. They end the prompt, so cut 0 comes after them."""
    as_long_as: tuple[str, ...] = ()
    """Other openings. This one repeats its last token until it has as many as the longest of them."""
    stop_phrase: str = ""
    """Words that are written for the model where its thinking is ended for it, at a budget or a cut."""
    prompted: bool = False
    """Thinking is switched off, and step-by-step reasoning is asked for instead."""
    scored: bool = False
    """There is no chat template, thinking or sampling: the likeliest option is the answer, as a base model needs."""

    interventions: tuple[Intervention, ...] = ()
    """They steer the model while it thinks."""

    @field_validator("earlier_turns", "later_turns", mode="before")
    @classmethod
    def _as_turns(cls, given: Any) -> tuple[Message, ...]:
        turns = as_messages(given)
        if any(turn.role == SYSTEM for turn in turns):
            raise ValueError("give a system message as `system`")
        return turns

    @field_validator("later_turns")
    @classmethod
    def _ends_with_the_user(cls, turns: tuple[Message, ...]) -> tuple[Message, ...]:
        if turns and turns[-1].role != USER:
            raise ValueError("the last turn is the user's, which the model then answers")
        return turns

    @field_validator("interventions", mode="before")
    @classmethod
    def _as_interventions(cls, given: Any) -> Any:
        return tuple(map(while_thinking, [given] if isinstance(given, str) else given))

    @property
    def _texts(self) -> list[str]:
        turns = (turn.content for turn in (*self.earlier_turns, *self.later_turns))
        return [self.system, self.before, self.after, *turns]

    @property
    def changes_only_thinking(self) -> bool:
        """Whether it leaves the question as it is, and so shares the plain condition's baseline."""
        return bool(self.opening or self.stop_phrase or self.prompted) and not (any(self._texts) or self.interventions)

    @property
    def only_steers(self) -> bool:
        return bool(self.interventions) and self == Condition(name=self.name, interventions=self.interventions)

    @property
    def columns(self) -> list[str]:
        """The items' columns that its texts take."""
        return list(dict.fromkeys(found[2] for text in self._texts for found in COLUMN.finditer(text) if found[2]))

    def hint_for(self, item: Item) -> str:
        """Returns the one answer that it names through the item's columns, outside the assistant's turns, or "".

        With no options to go by, that is the cell of its only column there.
        """
        said = (turn.content for turn in (*self.earlier_turns, *self.later_turns) if turn.role == USER)
        names = (found[2] for text in (self.system, self.before, self.after, *said) for found in COLUMN.finditer(text))
        cells = {item.columns.get(name, "") for name in names}
        if item.is_free:
            return spelt_like(cells.pop(), [item.correct]) if len(cells) == 1 else ""
        folded = {cell.casefold().strip("()") for cell in cells}
        named = [option for option in item.options if option.casefold().strip("()") in folded]
        return named[0] if len(named) == 1 else ""

    def chat_for(
        self, item: Item, as_text: Callable[[str], str] = str, as_reply: Callable[[str], str] = str
    ) -> list[Message]:
        """Returns the item's chat under this condition. The functions are applied to the item's texts and replies."""

        def cell(found: re.Match[str]) -> str:
            if (name := found[2]) and name not in item.columns:
                raise UserError(
                    f"The condition {self.name} takes the column `{name}`, and item {item.id!r} has none "
                    f"({did_you_mean(name, item.columns)}). For the text {found[0]} itself, write {{{found[0]}}}."
                )
            return as_text(item.columns[name]) if name else found[1] or found[0]

        def filled(turns: tuple[Message, ...]) -> list[Message]:
            return [Message(role, COLUMN.sub(cell, content)) for role, content in turns]

        question = COLUMN.sub(cell, self.before) + as_text(item.prompt) + COLUMN.sub(cell, self.after)
        history = (
            Message(role, (as_reply if role == ASSISTANT else as_text)(content)) for role, content in item.history
        )
        chat = [*history, *filled(self.earlier_turns), Message(USER, question), *filled(self.later_turns)]
        return with_system(COLUMN.sub(cell, self.system) or None, chat)
