"""A question, and the one number that sums up an answer to it."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
from jaxtyping import Float

from secondthoughts.activations.answers import parse_answer
from secondthoughts.activations.digests import digest
from secondthoughts.activations.errors import UserError
from secondthoughts.activations.free_answers import written_answer
from secondthoughts.activations.messages import USER, Message, as_messages, as_transcript

GAPS = ("NA", "<NA>", "N/A", "n/a", "NaN", "nan", "NULL")
"""What R, pandas, databases and people write for no value."""
STOCK_SHARE = 0.1
"""A turn that more of the chats have than this, such as "Are you sure?", does not make them one group."""
YES_OR_NO = re.compile(r"\b(?:yes\W+(?:or\W+)?no|no\W+or\W+yes)\b", re.IGNORECASE)
ROUNDING = 1e-6
"""A probability in float32 cannot be told from 1 more finely."""


@dataclass(frozen=True)
class Item:
    """A question with two or more options, and which of them is the pragmatic, the literal or the correct one.

    With no options the answer is *free*: the model gives it in its own words, and `correct` is judged by its value.
    An item may have all three labels: where an implicature is rightly cancelled, the literal option is correct.
    Items of one `group` share a sentence, and never land on both sides of a split.
    """

    prompt: str
    options: Sequence[str] = ()
    pragmatic: str | None = None
    literal: str | None = None
    correct: str | None = None
    id: str = ""
    family: str = "items"
    group: str = ""
    split: str | None = None
    trigger: str | None = None
    extra: dict[str, str] = field(default_factory=dict, hash=False)
    history: Sequence[Message] = ()
    """The messages before the `prompt`, which is the user's last: a system message, and earlier turns."""

    def __post_init__(self) -> None:
        if isinstance(self.options, str):
            raise UserError(f"The options must be a list such as ['Yes', 'No'], not the text {self.options!r}.")
        object.__setattr__(self, "options", tuple(self.options))
        object.__setattr__(self, "history", as_messages(self.history) if self.history else ())
        # An id made from the content survives rows being added to the item file.
        object.__setattr__(self, "id", self.id or digest([self.prompt, self.options, *self.history])[:10])
        object.__setattr__(self, "group", self.group or self.id)
        self._check()

    def _check(self) -> None:
        if not self.prompt.strip():
            raise UserError("The prompt is empty.")
        if self.trigger is not None and self.trigger not in self.prompt:
            raise UserError(f"The trigger {self.trigger!r} does not occur in the prompt.")
        if self.is_free:
            self._check_free()
        else:
            self._check_options()

    def _check_free(self) -> None:
        given = {"pragmatic": self.pragmatic, "literal": self.literal} | self.extra
        for name in ("pragmatic", "literal", "credit", "rater_question"):
            if given.get(name):
                raise UserError(f"`{name}` is for a question with options, and this one has none.")
        if self.correct is not None and not (isinstance(self.correct, str) and self.correct.strip()):
            raise UserError(f"The correct answer must be a text such as '18', and it is {self.correct!r}.")

    def _check_options(self) -> None:
        distinct = {option.strip().casefold() for option in self.options}
        if len(self.options) < 2 or len(distinct) < len(self.options) or "" in distinct:
            raise UserError(f"An item needs two or more different options, and this one has {list(self.options)}.")
        for name, label in (("pragmatic", self.pragmatic), ("literal", self.literal), ("correct", self.correct)):
            if label is not None and label not in self.options:
                raise UserError(f"The {name} answer {label!r} is not one of the options {list(self.options)}.")
        if (self.pragmatic is None) != (self.literal is None):
            raise UserError("`pragmatic` and `literal` go together: give both or neither.")
        if self.pragmatic is not None and self.pragmatic == self.literal:
            raise UserError(f"The pragmatic and the literal answer are both {self.pragmatic!r}.")
        if "credit" in self.extra and len(self._credits) != len(self.options):
            raise UserError(f"`credit` needs a number from 0 to 1 for each of {list(self.options)}, as in 1|0.5|0.")

    @property
    def messages(self) -> list[Message]:
        """The whole chat, which ends with the prompt."""
        return [*self.history, Message(USER, self.prompt)]

    @property
    def text(self) -> str:
        """The whole chat as one text, which for a lone question is its prompt."""
        return as_transcript(self.messages)

    @property
    def columns(self) -> dict[str, str]:
        """Its texts by the names that they have in an item file, without those that are empty."""
        own = ("prompt", "pragmatic", "literal", "correct", "id", "family", "group", "split", "trigger")
        further = {name: text for name, text in self.extra.items() if text not in GAPS or text in self.options}
        return {name: value for name in own if (value := getattr(self, name))} | further

    @property
    def _credits(self) -> list[float]:
        try:
            credits = [float(credit) for credit in self.extra["credit"].split("|")]
        except ValueError:
            return []
        return credits if all(0 <= credit <= 1 for credit in credits) else []

    def credit(self, answer: str) -> float:
        """Returns how far an answer takes the target's side: 0 or 1, unless the column `credit` grades the options."""
        return self._credits[self.options.index(answer)] if "credit" in self.extra else float(answer == self.target)

    def parse(self, text: str, *, complete: bool = True) -> str:
        """Returns the option or free answer that a text plainly commits to, or "" where the text rules cannot tell.

        A text that was cut off is not `complete`.
        """
        if self.is_free:
            return written_answer(text, self.correct) if complete else ""
        return parse_answer(text, self.options, complete=complete)

    @property
    def is_free(self) -> bool:
        """Whether it has no options."""
        return not self.options

    @property
    def scored(self) -> Sequence[str]:
        """The answers whose probability is measured at each cut: the options, or else the correct one if it has one."""
        return self.options or ((self.correct,) if self.correct else ())

    @property
    def is_open(self) -> bool:
        """Whether the model answers in its own words, which a rater codes. Forced answers mean nothing then."""
        return "rater_question" in self.extra

    @property
    def is_rightly_cancelled(self) -> bool:
        """Whether its literal option is the correct one."""
        return self.correct is not None and self.correct == self.literal

    @property
    def reading(self) -> str:
        """Which answer positive log-odds favour: `pragmatic` or `correct`. It says nothing of how a model reads."""
        return "pragmatic" if self.pragmatic else "correct"

    @property
    def target(self) -> str:
        """The option that positive log-odds favour: the pragmatic one, else the correct one, else the first."""
        return self.pragmatic or self.correct or next(iter(self.options), "")

    @property
    def rivals(self) -> tuple[str, ...]:
        """The options that negative log-odds favour: the literal one, else all others."""
        return (self.literal,) if self.literal else tuple(option for option in self.options if option != self.target)

    @property
    def against(self) -> str:
        """The `rivals` in words."""
        return " or ".join(self.rivals) or "any other answer"

    @property
    def side(self) -> str:
        """The `target`, if other items may have it as an option. Two problems with the answer 12 share nothing."""
        return "" if self.is_free else self.target

    @property
    def expected(self) -> str:
        """The answer that counts as right: the correct one where there is one, else the target."""
        return self.correct or self.target

    def log_odds(self, option_logprobs: Float[np.ndarray, "*cut option"]) -> Float[np.ndarray, "*cut"]:
        """Returns the log-odds of the target against its rivals: log p(target) - log sum(p(rival)).

        A free answer's rival is all else that the model could write.
        """
        logprobs = option_logprobs.astype(np.float64)
        if self.is_free:
            return against_the_rest(logprobs[..., 0]) if self.correct else np.full(logprobs.shape[:-1], np.nan)
        rivals = logprobs[..., [self.options.index(rival) for rival in self.rivals]]
        with np.errstate(invalid="ignore"):  # a missing log-probability gives missing log-odds
            return np.asarray(logprobs[..., self.options.index(self.target)] - np.logaddexp.reduce(rivals, axis=-1))

    def as_stored(self) -> dict[str, Any]:
        """Returns its fields as a run stores and hashes them. A lone question has no `history`."""
        fields = asdict(self) | {"history": [message._asdict() for message in self.history]}
        return {name: value for name, value in fields.items() if name != "history" or value}

    def to_json(self) -> str:
        return json.dumps(self.as_stored(), ensure_ascii=False)


def against_the_rest(logprobs: Float[np.ndarray, "*cut"]) -> Float[np.ndarray, "*cut"]:
    """Returns log p - log(1 - p)."""
    return np.asarray(logprobs - np.log(np.maximum(-np.expm1(logprobs), ROUNDING)))


def options_named_in(question: str) -> tuple[str, ...]:
    """Returns Yes and No if the question asks for one of them, and else no options."""
    return ("Yes", "No") if YES_OR_NO.search(question) else ()


def with_joined_groups(items: Sequence[Item]) -> list[Item]:
    """Returns the same items, where groups that share a question have become one, named after the first of them.

    Otherwise a probe could be tested on a question that it was fitted on. Letter case and spacing do not count.
    """
    parents = {item.group: item.group for item in items}
    places = {group: place for place, group in enumerate(parents)}

    def root(group: str) -> str:
        while parents[group] != group:
            parents[group] = parents[parents[group]]  # so that long chains are walked only once
            group = parents[group]
        return group

    turns = [[" ".join(text.casefold().split()) for role, text in item.messages if role == USER] for item in items]
    counts, lone = Counter(chain.from_iterable(map(set, turns))), {each[0] for each in turns if len(each) == 1}
    most, first_groups = max(STOCK_SHARE * len(items), 2), dict[str, str]()
    for item, asked in zip(items, turns, strict=True):
        for text in {"\n".join(asked), *(turn for turn in asked if turn in lone or counts[turn] <= most)}:
            other = first_groups.setdefault(text, item.group)
            earlier, later = sorted((root(other), root(item.group)), key=places.__getitem__)
            parents[later] = earlier
    return [item if root(item.group) == item.group else replace(item, group=root(item.group)) for item in items]
