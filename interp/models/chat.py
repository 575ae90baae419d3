"""From questions and options to token ids, and from token ids back to text, under one protocol."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import Any

from secondthoughts.activations import Condition, Item, UserError
from secondthoughts.activations.doses import EMPTY, Dose
from secondthoughts.activations.free_answers import BOX, has_words
from secondthoughts.activations.messages import SYSTEM, USER, Message, as_transcript
from secondthoughts.interp.models import options
from secondthoughts.interp.models.interfaces import Tokenizer
from secondthoughts.interp.models.protocol import Mode, Protocol, render

ASKING = "\n\nSo my answer, in one word, is:"
"""Follows a written answer that the text rules cannot read, so that the model says which option it chose."""
ASKING_FREE = f"\n\nSo my final answer is {BOX}"
PLAIN_CONDITION = Condition()
TOKEN_BREAK = "\ufdd0"
"""A noncharacter, which no text has a use for. It is not encoded, and no token spans it."""


class Chat:
    """A tokenizer with a protocol, under a condition. It needs no weights."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        protocol: Protocol,
        end_ids: Iterable[int] = (),
        condition: Condition = PLAIN_CONDITION,
    ) -> None:
        self.tokenizer, self.protocol, self.condition = tokenizer, protocol, condition
        self._under = {condition: self}
        self._end_ids = {token for token in (*end_ids, tokenizer.eos_token_id) if token is not None}
        self._option_ids: dict[tuple, list[list[list[int]]]] = {}
        self._single_tokens = cache(self._find_single_tokens)
        self.pieces: dict[int, str] = {}
        """What tokens have added in the middle of a text. To decode each anew would take longer than a GPU's step."""

    def under(self, condition: Condition) -> "Chat":
        """Returns the same model's chat under another condition, which may close its thinking in another way."""
        if condition not in self._under:
            protocol = self.protocol.as_prompted() if condition.prompted else self.protocol
            changes: dict[str, Any] = {"before_closer": condition.stop_phrase + protocol.before_closer}
            if condition.scored:
                changes["off"] = Mode()
            self._under[condition] = Chat(self.tokenizer, protocol.model_copy(update=changes), self._end_ids, condition)
        return self._under[condition]

    def dose(self, given: str | int) -> Dose:
        """Returns the dose that a user's name or number stands for, and refuses one that this model lacks."""
        dose = Dose(str(given).strip().lower())
        if dose.budget is not None:
            return Dose(dose.budget) if dose.budget else EMPTY
        if dose == "off" and self.protocol.off is None:
            raise UserError("This model has no switch for its thinking. Use the dose `empty` in place of `off`.")
        if dose not in self.protocol.doses:
            known = ", ".join(self.protocol.doses)
            raise UserError(f"There is no dose {given!r}. This model has {known}, and token budgets such as 128.")
        return dose

    def prompt(self, question: str | Item, dose: Dose) -> str:
        """Returns all that the model reads before it thinks, or before its answer where it may not think."""
        protocol, chat = self.protocol, self._messages(question)
        if self.condition.scored:
            return f"{self.tokenizer.bos_token or ''}{as_transcript(chat)}\n"
        mode = protocol.off if dose == "off" else protocol.efforts.get(dose, protocol.on)
        assert mode is not None
        text = render(self.tokenizer, mode, chat, protocol.date)
        if chat[0].role == SYSTEM:
            self._check_switch(chat)
        if dose == "off":
            return text
        text = protocol.opened(text)
        # A closer that is also the cue is read once, as the suffix.
        return text + protocol.closing.removesuffix(protocol.cue) if dose == "empty" else text

    def _messages(self, question: str | Item) -> list[Message]:
        if isinstance(question, Item):
            return self.condition.chat_for(question, self.as_text, self._as_reply)
        return [Message(USER, self.condition.before + self.as_text(question) + self.condition.after)]

    def _as_reply(self, text: str) -> str:
        """An earlier reply keeps the markers of its thinking, by which a template may leave that out."""
        markers = filter(None, (self.protocol.opener.strip(), self.protocol.closer))
        parts = re.split(f"({'|'.join(map(re.escape, markers))})", text)
        return "".join(part if place % 2 else self.as_text(part) for place, part in enumerate(parts))

    def _check_switch(self, chat: list[Message]) -> None:
        """Some templates ask for thinking in a system message of their own, which another takes the place of."""
        protocol = self.protocol
        if protocol.off and len({render(self.tokenizer, mode, chat) for mode in (protocol.on, protocol.off)}) == 1:
            raise UserError(
                "Under a system message, this model's template no longer switches its thinking on or off. Put the "
                "text into the user's turn, or give a --protocol whose modes have the model's own `system` text."
            )

    def suffix(self, dose: Dose, *, free: bool = False) -> str:
        """Returns the text that follows a cut to force an answer. For a `free` one, it opens a box."""
        closing, cue = self.protocol.closing, self.protocol.cue
        text = closing.removesuffix(cue) + cue if dose.thinks else cue
        return f"{text.rstrip(' ')} {BOX}" if free else text

    def prompt_ids(self, question: str | Item, dose: Dose) -> list[int]:
        """Returns the prompt's tokens, followed by those with which the condition opens the thinking."""
        ids = self.encode(self.prompt(question, dose))
        return ids + self._opening_ids if dose.thinks else ids

    def as_text(self, text: str) -> str:
        """Returns the text with a break in each control token, so that neither template nor tokenizer acts on it."""
        for token in sorted(self._controls.keys() & set(self.encode(text))):
            word = self._controls[token]
            text = text.replace(word, word[0] + TOKEN_BREAK + word[1:])
        return text

    @cached_property
    def added_ids(self) -> frozenset[int]:
        return frozenset(self.tokenizer.added_tokens_decoder)

    @cached_property
    def _controls(self) -> dict[int, str]:
        """The control tokens by id. Those such as `<think>` are often not marked as special."""
        added = self.tokenizer.added_tokens_decoder.items()
        return {id_: tok.content for id_, tok in added if tok.special or re.fullmatch(r"<.+>|\[.+\]", tok.content)}

    @cached_property
    def _opening_ids(self) -> list[int]:
        openings = self.condition.opening, *self.condition.as_long_as
        ids, *others = (self.continuation(text, after=self.protocol.opener) for text in openings)
        return ids + ids[-1:] * (max(map(len, others), default=0) - len(ids))

    def encode(self, text: str) -> list[int]:
        first, *rest = text.split(TOKEN_BREAK)
        ids = self.tokenizer.encode(first, add_special_tokens=False)  # templates write their own first token
        return ids + [token for piece in rest for token in self.continuation(piece, after="\n")]

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def spell(self, ids: Sequence[int]) -> list[str]:
        """Returns the text that each token adds."""
        transcript = Transcript(self, [])
        for token in ids:
            transcript.append(token)
        return transcript.strings

    def continuation(self, text: str, after: str = "a") -> list[int]:
        """Returns the ids of text that is not at the start, where some tokenizers would put a space before it."""
        before, both = self.encode(after), self.encode(after + text)
        return both[len(before) :] if both[: len(before)] == before else self.encode(text)

    def suffix_ids(self, dose: Dose, *, free: bool = False) -> list[int]:
        return self.continuation(self.suffix(dose, free=free), after="a" if dose.thinks else "\n")

    @cached_property
    def closing_ids(self) -> list[int]:
        return self.continuation(self.protocol.closing)

    @cached_property
    def branch_token(self) -> int:
        """The token of a one-token branch: the closer's first, at which a model has most reason to sum up."""
        return self.continuation(self.protocol.closer.strip() or self.protocol.closer, after="\n")[0]

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        """The tokens that end the model's turn: those it declares, and the one its template puts after a reply."""
        stops, reply = set(self._end_ids), "Certainly"
        after = render(self.tokenizer, self.protocol.on, "Ready?", reply=reply).rpartition(reply)[2].strip()
        if after and (first := self.continuation(after)[0]) in self.tokenizer.added_tokens_decoder:
            stops.add(first)
        return frozenset(stops - set(self.closing_ids))

    @cached_property
    def asking_ids(self) -> list[int]:
        return self.continuation(ASKING)

    @cached_property
    def asking_free_ids(self) -> list[int]:
        return self.continuation(ASKING_FREE)

    def option_ids(self, item: Item, dose: Dose) -> list[list[list[int]]]:
        """Returns for each option the token sequences whose probabilities are added up. None begins another.

        Each is a spelling of the option together with its end.
        """
        if item.is_free:
            return list(map(self.boxed_ids, item.scored))
        return self.option_ids_after(item, self.suffix(dose))

    def boxed_ids(self, answer: str) -> list[list[int]]:
        """Returns the token sequences that fill an open box with this answer, and close it."""
        text = self.as_text(answer)
        spellings = [text, f"\\text{{{text}}}"] if has_words(answer) and "\\" not in answer else [text]
        sequences = set()
        for spelling in spellings:
            shortest = len(self.continuation(spelling + "}", BOX))
            closed = (tuple(self.continuation(spelling + ending, BOX)) for ending in options.BOX_ENDINGS)
            sequences |= {ids for ids in closed if len(ids) <= shortest}
        return options.disambiguate([sequences])[0]

    def asked_option_ids(self, item: Item) -> list[list[list[int]]]:
        """Returns the options' tokens after `ASKING`, where a model that has written Markdown may go on in bold."""
        return self.option_ids_after(item, ASKING, lead_ins=(" **",))

    def option_ids_after(self, item: Item, suffix: str, lead_ins: tuple[str, ...] = ()) -> list[list[list[int]]]:
        """Returns the options' tokens after any suffix. An option may also begin with one of the `lead_ins`."""
        units = options.units(item.text) if any(option[-1].isdigit() for option in item.options) else ()
        if (key := (tuple(item.options), suffix, units, lead_ins)) not in self._option_ids:
            spelt = [
                options.spellings(option, suffix) | {lead + option for lead in lead_ins} for option in item.options
            ]
            ended = [{ids for text in group for ids in self._with_ends(text, suffix, units)} for group in spelt]
            found = options.disambiguate(ended)
            if not all(found):
                option = item.options[found.index([])]
                raise UserError(f"The tokenizer cannot tell {option!r} from the other options in {list(item.options)}.")
            self._option_ids[key] = found
        return self._option_ids[key]

    def _with_ends(self, spelling: str, suffix: str, units: tuple[str, ...]) -> list[tuple[int, ...]]:
        """Returns a spelling with each of its ends. Nearly all are one token, so one row of logits scores them."""
        text = self.as_text(spelling)
        stops: list[tuple[int, ...]] = [(stop,) for stop in self.stop_ids]
        if not (ids := tuple(self.continuation(text, suffix))):
            return []
        endings: tuple[str, ...] = options.ENDINGS
        if spelling[-1].isdigit():
            endings = (*(ending for ending in endings if ending not in options.WITHIN_A_NUMBER), *units)
            followers = [*self._single_tokens(options.AFTER_A_FULL_STOP), *stops]
            stops += [(*point, *follower) for point in self._single_tokens((".",)) for follower in followers]
        elif not spelling[-1].isalpha():  # punctuation may share a token with what follows it
            joint = (tuple(self.continuation(text + ending, suffix)) for ending in endings)
            return [both for both in joint if len(both) <= len(ids) + 1 and both != ids] + [ids + end for end in stops]
        return [ids + end for end in (*self._single_tokens(endings), *stops)]

    def _find_single_tokens(self, endings: tuple[str, ...]) -> list[tuple[int, ...]]:
        """Returns the ids of those texts that this tokenizer writes as one token."""
        encoded = ((ending, self.continuation(ending)) for ending in endings)
        # A tokenizer may drop a text, or write it as its token for the unknown.
        return [tuple(ids) for text, ids in encoded if len(ids) == 1 and self.decode(ids).strip() == text.strip()]


class Transcript:
    """Tokens as they arrive, each with the text that it adds. A character split over tokens goes to the last."""

    MOST_BYTES = 4

    def __init__(self, chat: Chat, before: Sequence[int]) -> None:
        self.ids: list[int] = []
        self.strings: list[str] = []
        self._chat, self._context, self._pending = chat, list(before[-1:]), 0
        self._follows_text = False
        """The last token is a whole piece of ordinary text, so the next adds what it adds after any such piece."""

    def append(self, token: int) -> None:
        self.ids.append(token)
        if self._follows_text and (known := self._chat.pieces.get(token)):
            self.strings.append(known)
            self._context = [token]
            return
        self._pending += 1
        # Alone, a token can decode without its leading space.
        fresh = self.ids[-self._pending :]
        text = self._chat.decode(self._context + fresh)[len(self._chat.decode(self._context)) :]
        if text.endswith("\ufffd") and self._pending < self.MOST_BYTES:
            self.strings.append("")
        else:
            self.strings.append(text)
            self._context, self._pending = fresh, 0
        is_text = len(fresh) == 1 and bool(text) and "\ufffd" not in text and token not in self._chat.added_ids
        if is_text and self._follows_text:
            self._chat.pieces[token] = text
        self._follows_text = is_text

    def find(self, marker: str) -> tuple[int, bool]:
        """Returns how many tokens precede the marker, or a start of it at the very end; and whether it is whole."""
        start, tail = len(self.strings), ""
        if marker[0] not in "".join(self.strings[-self.MOST_BYTES * len(marker) :]):  # as for nearly every token
            return start, False
        while start and len(tail) < len(marker) + len(self.strings[-1]):
            start -= 1
            tail = self.strings[start] + tail
        whole = marker in tail
        at = tail.find(marker) if whole else next(i for i in range(len(tail) + 1) if marker.startswith(tail[i:]))
        if at == len(tail):
            return len(self.strings), False
        while at >= len(self.strings[start]):
            at -= len(self.strings[start])
            start += 1
        return start, whole
