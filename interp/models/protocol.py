"""How a model opens, closes and switches off its thinking. It is data, found from the chat template or given."""

import datetime
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

import jinja2
from pydantic import Field

from secondthoughts.activations import UserError
from secondthoughts.activations.condition import STEP_BY_STEP
from secondthoughts.activations.doses import EMPTY, NATURAL, OFF, Dose
from secondthoughts.activations.errors import validated
from secondthoughts.activations.files import read_toml
from secondthoughts.activations.messages import USER, Message, with_system
from secondthoughts.activations.settings import Frozen
from secondthoughts.interp.models.interfaces import Tokenizer

FIXED_DATE = datetime.date(2026, 1, 1)
BARE_TEMPLATE = "{{ bos_token or '' }}{% for message in messages %}{{ message.content }}\n\n{% endfor %}"
"""For base models, which have no template of their own."""
THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking")
"""Where templates look for the thinking of a message."""


class Mode(Frozen):
    """One way of asking: variables for the template, a system message, and text added to the question."""

    variables: dict[str, bool | int | float | str] = {}
    system: str | None = None
    after_question: str = ""


class Protocol(Frozen):
    """The markers with which a model opens and closes its thinking, and the ways to switch it on and off."""

    kind: Literal["native", "prompted"] = "native"
    """`prompted` is step-by-step text asked of a model that was not trained to think."""
    opener: str
    """Ends the prompt. It is added where the template leaves it for the model to write."""
    closer: str = Field(min_length=1)
    """Thinking ends where the model writes this, in however many tokens."""
    before_closer: str = ""
    after_closer: str = ""
    cue: str = Field(default="Answer:", min_length=1)
    """Comes just before a forced answer."""
    on: Mode = Mode()
    off: Mode | None = None
    """None for a model with no switch."""
    efforts: dict[str, Mode] = {}
    date: datetime.date = FIXED_DATE
    """What a template that asks for today's date is told, so that a run is the same on any day."""

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """Returns the protocol in a TOML file, whose keys are the fields of this class."""
        return validated(cls, read_toml(path, "protocol"), f"Protocol file {path}")

    @property
    def closing(self) -> str:
        """What is written for the model when its thinking is ended for it."""
        return self.before_closer + self.closer + self.after_closer

    @property
    def doses(self) -> list[Dose]:
        """The named doses that this model has. Any token budget works as well."""
        return [*([OFF] if self.off else []), EMPTY, *map(Dose, self.efforts), NATURAL]

    @property
    def baseline(self) -> Dose:
        """The dose that stands for no thinking."""
        return self.doses[0]

    def opened(self, prompt: str) -> str:
        """Returns a templated prompt with the opener, unless its template has written that."""
        is_open = self.opener.strip() and prompt.rstrip().endswith(self.opener.strip())
        return prompt if is_open else prompt + self.opener

    def parted(self, completion: str) -> tuple[str, str | None]:
        """Returns a completion's thinking without its markers, and its answer, or None if it was never closed."""
        for opener in filter(str.strip, (self.opener, self.opener.strip())):
            if completion.lstrip().startswith(opener):
                completion = completion.lstrip().removeprefix(opener)
                break
        thinking, closer, answer = completion.partition(self.closer)
        return (thinking.removesuffix(self.before_closer), answer) if closer else (completion, None)

    def as_prompted(self) -> "Protocol":
        """Returns the protocol that asks a thinking model for step-by-step text, with its own thinking off."""
        assert self.off is not None
        on = self.off.model_copy(update={"after_question": PROMPTED.on.after_question})
        return PROMPTED.model_copy(update={"on": on, "off": self.off, "date": self.date})


PROMPTED = Protocol(
    kind="prompted",
    opener="Let's think step by step.\n",
    closer="Answer:",
    before_closer="\n",
    on=Mode(after_question=STEP_BY_STEP),
    off=Mode(),
)


def render(
    tokenizer: Tokenizer,
    mode: Mode,
    chat: str | Sequence[Message],
    date: datetime.date = FIXED_DATE,
    reply: str | None = None,
    thought: str | None = None,
) -> str:
    """Returns the chat up to where the model begins to write or, with `reply`, to the end of its turn.

    A text stands for one question. `thought` is the thinking before the reply, which many templates leave out.
    """
    *earlier, last = with_system(mode.system, [Message(USER, chat)] if isinstance(chat, str) else chat)
    messages = [message._asdict() for message in (*earlier, Message(USER, last.content + mode.after_question))]
    if reply is not None:
        thinking = {} if thought is None else dict.fromkeys(THOUGHT_FIELDS, thought)
        messages.append({"role": "assistant", "content": reply} | thinking)
    try:
        return tokenizer.apply_chat_template(
            messages,
            chat_template=_with_date(template_of(tokenizer), date),
            add_generation_prompt=reply is None,
            tokenize=False,
            **mode.variables,
        )
    # A template is a program, which can fail on a value of the wrong type as well as refuse it.
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError) as error:
        roles = f" with the turns {', '.join(message['role'] for message in messages)}" if earlier else ""
        raise UserError(f"The model's chat template refuses {mode!r}{roles}: {error}") from error


def template_of(tokenizer: Tokenizer) -> str:
    return tokenizer.get_chat_template() if tokenizer.chat_template else BARE_TEMPLATE


def _with_date(template: str, date: datetime.date) -> str:
    """Replaces each call of `strftime_now` by its result, since transformers takes no stand-in for the function."""
    call = r"""\bstrftime_now\s*\(\s*(["'])(.*?)\1\s*\)"""
    return re.sub(call, lambda match: repr(date.strftime(match[2])), template)
