"""The text rules, which say what option a written answer commits to where that is plain.

A wrong option is far worse than none, so every doubt gives none. The model that wrote the answer is then asked.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

Coder = Literal["", "rules", "model", "forced", "readout"]
"""Who chose a trace's answer: nobody yet, the text rules, the model when asked about its own text, the forced suffix
where nothing is written, or a readout."""

_BREAK = "\0"
"""Stands where a text was cut off. Unlike the end of a finished text, it closes no clause."""

_END_OF_THINKING = re.compile(r"</think\w*>")
_MARKUP = re.compile(r"</?\w+>|\\(?:text|textbf|mathrm|mathbf)\b|\\[()\[\]$]|[*_`#$\"“”]")
_CONDITION = re.compile(r"\b(?:if|unless|suppose|supposing|assuming|otherwise)\b[^.\n]*")
_RETRACTION = re.compile(r"\b(?:wait|correction|on second thoughts?|my mistake|after all|reconsider\w*|scratch that)\b")
_REJECTION = re.compile(r"\b(?:not|no|never|incorrect|wrong|false|too|cannot)\b|n['\u2019]t\b")
_SENTENCE_END = re.compile(r"[.!?](?=\s)|[\n。]")

# "The literal answer is" and "a tempting answer is" state nothing, so only these words may come before the noun.
_NOUN = (
    r"(?:(?:^|[.,:;{(]|\b(?:the|my|our|so|thus|therefore|hence)\b)[ \t>-]*"
    r"(?:(?:final|correct|right|best|short|one-word) )*"
    r"(?:answer|conclusion|verdict|choice)|\b(?:correct|right|best) (?:option|letter))"
)
_STATES = re.compile(
    rf"{_NOUN}(?: (?:is|would be|should be|must be)\b[\s:]*|[ \t]*[:=]|[ \t]*\n)|\\boxed"
    r"|\bi(?:['\u2019](?:m|ll|d)| am| will| would)? (?:choose|pick|select|go(?:ing)? with)\b",
    re.MULTILINE,
)
_IS_RIGHT = r"\)? is (?:the )?(?:correct|right|best)(?: (?:answer|choice|option))?"
_LEAD_IN = r"(?:[\s(\[{'>]|- )*(?:option |choice )?"
_CLAUSE_START = r"(?:^|\n|[.,:] |\b(?:so|option|choice) )"
_CLAUSE_END = (
    r"[ \t]*(?:$|\n|[;!)\]}\u3002\uff0c\uff01]|'(?!\w)|\((?![^\n)]*=)|\b(?:because|since)\b"
    r"|[,.](?![\d\0])|(?:[:\u2013\u2014]|- )(?! ?[\d\0]))"
)
_UNIT = r"(?:[ \t{]*(?!(?:or|and|to|times|hundred|thousand|[mb]illion)\b)[^\W\d]{2,}\b| ?%)?"


class _Mention(NamedTuple):
    option: str
    start: int
    end: int


def parse_answer(text: str, options: Sequence[str], *, complete: bool = True) -> str:
    """The option that the text plainly commits to, as the item spells it, or "" if there is none.

    A statement such as "the answer is No" counts first, then an option that ends or opens the text. An option has to
    close its clause, so "No one knows" and "Yes or No" commit to nothing, and nor does an answer that is taken back.
    Unless the text is `complete`, its end closes nothing.
    """
    answer = _Answer(text, options, complete)
    decisive = answer.stated() if answer.statements else answer.unstated()
    return decisive.option if decisive and not answer.is_taken_back(decisive) else ""


class _Answer:
    """A written answer in lower case, without its markup and its conditional clauses."""

    def __init__(self, text: str, options: Sequence[str], complete: bool) -> None:
        text = next((part for part in reversed(_END_OF_THINKING.split(text)) if part.strip()), "")
        # What an option contains, as C# does, is no markup.
        text = _MARKUP.sub(lambda mark: mark[0] if any(mark[0] in option for option in options) else "", text)
        self.text = _CONDITION.sub("if", text.lower()).strip() + ("" if complete else _BREAK)
        self._options = {option.strip().lower(): option for option in options}
        spelling = "|".join(map(re.escape, sorted(self._options, key=len, reverse=True)))
        option = rf"(?<![\w-])(?<!\d[,.])((?>{spelling}))"
        # One of a list, as in "A, B or C", or the condition in "Yes, if", is not chosen.
        alone = rf"(?!\)?[ \t]*[,;/]?[ \t]*(?:(?:and|or) )?\(?(?:{spelling})(?:{_CLAUSE_END}| (?:and|or)\b)|,? if\b)"
        closes = rf"{alone}(?=(?:(?<=\d){_UNIT})?{_CLAUSE_END})"
        self._mention = re.compile(option + closes)
        self._next_mention = re.compile(_LEAD_IN + option + closes)
        self._verdict = re.compile(rf"{_CLAUSE_START}\(?{option}{_IS_RIGHT}(?={_CLAUSE_END})")
        self.mentions = [self._read(found) for found in self._mention.finditer(self.text)]
        self.statements = self._statements()

    def _read(self, found: re.Match[str]) -> _Mention:
        return _Mention(self._options[found[1]], *found.span(1))

    def _mention_at(self, position: int) -> _Mention | None:
        """The option that follows this position at once, unless it numbers a step or is named to be rejected."""
        if not (found := self._next_mention.match(self.text, position)):
            return None
        line = self.text[found.end(1) :].partition("\n")[0]
        numbers_a_step = found[1].isdecimal() and re.match(r"[.)] +\w", line) and self.text[position:].count("\n")
        is_rejected = line[:1] in (")", ".") and len(found[1]) == 1 and _is_rejection(line[1:])
        return None if numbers_a_step or is_rejected else self._read(found)

    def _statements(self) -> list[_Mention]:
        """In order. One that gives something other than an option, such as another number, has the option ""."""
        statements = [self._read(found) for found in self._verdict.finditer(self.text)]
        for found in _STATES.finditer(self.text):
            if mention := self._mention_at(found.end()):
                statements.append(mention)
            elif "final" in found[0] or "boxed" in found[0]:
                statements.append(_Mention("", found.end(), found.end()))
        return sorted(statements, key=lambda mention: mention.start)

    def stated(self) -> _Mention | None:
        """The last statement. Where the text has said otherwise before, that has to be its last sentence."""
        last = self.statements[-1]
        said = {mention.option for mention in (self._mention_at(0), *self.statements) if mention} - {""}
        return last if said == {last.option} or self._ends_text(last) else None

    def unstated(self) -> _Mention | None:
        """An option alone on the last line, or one that opens or ends the text while no other is named."""
        opening, named = self._mention_at(0), {mention.option for mention in self.mentions}
        lines = [line for line in self.text.splitlines() if line.strip()]
        alone = [self._options.get(line.strip(" \t.!()[]")) for line in lines[-2:]]
        if alone and alone[-1] and self.mentions and not any(alone[:-1]):
            return None if opening and opening.option != alone[-1] else self.mentions[-1]
        if len(named) != 1:
            return None
        last = self.mentions[-1]
        is_last_clause = re.search(r"[.:,]\s+\Z", self.text[: last.start]) and not self.text[last.end :].strip(".!")
        return opening or (last if is_last_clause else None)

    def is_taken_back(self, mention: _Mention) -> bool:
        rest = self.text[mention.end :]
        names_another = any(other.start > mention.start and other.option != mention.option for other in self.mentions)
        return bool(_RETRACTION.search(rest)) or (names_another and bool(re.search(r"\b(?:actually|instead)\b", rest)))

    def _ends_text(self, mention: _Mention) -> bool:
        return not re.search(r"[\w\0]", "".join(_SENTENCE_END.split(self.text[mention.end :])[1:]))


def _is_rejection(label: str) -> bool:
    """Whether what follows a letter speaks of it, as in "A) is too small", and does not just give its content."""
    sentence = _SENTENCE_END.split(label)[0]
    return bool(re.match(r" (?:is|was|would|has|does)\b", sentence) or _REJECTION.search(sentence))
