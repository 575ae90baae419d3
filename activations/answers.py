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
_SENTENCE_END = re.compile(r"[.!?](?=\s)|[\n\u3002]")
_REASON = re.compile(r"\b(?:because|since)\b")
_DOUBT = re.compile(r"\b(?:but|however|though|although|yet|except|if|or|tempting)\b|[?=]")
_REJECTION = re.compile(
    r"^ (?:is|was|would|has|does|says)\s|^ [a-z]\Z|\b(?:not|never|incorrect|wrong|false|too)\b|n['\u2019]t\b"
)
_RETRACTION = re.compile(
    r"\b(?:wait|sorry|oops|correction|i meant|my mistake|on second thoughts?|after all|reconsider\w*|scratch that)\b"
    r"|(?:^|[.!] )actually\b",
    re.MULTILINE,
)

# A statement has to open its sentence. So "I don't think the answer is" and "logically, the answer is" state nothing.
_THEREFORE = r"(?:so|thus|therefore|hence|but|overall|on balance|in (?:conclusion|short|summary))\b,? "
_SENTENCE_START = rf"(?:^|[.!\u3002] |\{{|, (?=so |answer:))[ \t>-]*(?:{_THEREFORE})?"
_NOUN = (
    r"(?:the |my |our )?(?:(?:(?:final|correct|right|best|short|one-word) )*(?:answer|conclusion|verdict|choice)"
    r"|(?:correct|right|best) (?:option|letter))"
)
_STATES = re.compile(
    rf"{_SENTENCE_START}(?:{_NOUN}(?: (?:is|would be|should be|must be)\b[\s:]*|[ \t]*[:=]|[ \t]*\n)"
    r"|i(?:.(?:m|ll|d)| am| will| would)? (?:choose|pick|select|go(?:ing)? with)\b)|\\boxed",
    re.MULTILINE,
)
_OVERRULES = re.compile(r"final|boxed|but|answer:")
"""With one of these words, a last statement stands against an earlier one."""
_IS_RIGHT = r"\)? is (?:the )?(?:correct|right|best)(?: (?:answer|choice|option))?"
_LEAD_IN = r"(?:[\s(\[{'>]|- )*(?:option |choice )?"
_CLAUSE_END = (
    r"[ \t]*(?:$|\n|[;!()\]}\u2013\u2014\u3002\uff0c\uff01]|'(?!\w)|,(?![\d\0])|\.(?![\w\0])|[:-] (?!\0)"
    r"|\b(?:because|since)\b)"
)
_NO_UNIT = r"(?:and|to|times|dozen|hundred|thousand|[mb]illion|squared|cubed|halves|quarters?|thirds?|\w+ths?)\b"
_UNIT = rf"(?:[ \t{{]*(?!{_NO_UNIT})[^\W\d]{{2,}}\b| ?%)?"


class _Mention(NamedTuple):
    option: str
    """It is empty where a statement gives something else, such as another number."""
    start: int
    end: int


def parse_answer(text: str, options: Sequence[str], *, complete: bool = True) -> str:
    """Returns the option that the text plainly commits to, as the item spells it, or "" if there is none.

    A statement such as "The answer is No" counts first, then an option that ends or opens the text. An option has to
    close its clause, so "No one knows" and "Yes or No" commit to nothing, and nor does an answer that is taken back.
    Unless the text is `complete`, its end closes nothing.
    """
    answer = _Answer(text, options, complete)
    decisive = answer.stated() if answer.statements else answer.unstated()
    return decisive.option if decisive and not _RETRACTION.search(answer.text, decisive.end) else ""


class _Answer:
    """A written answer in lower case, without its markup and its conditional clauses."""

    def __init__(self, text: str, options: Sequence[str], complete: bool) -> None:
        text = next((part for part in reversed(_END_OF_THINKING.split(text)) if part.strip()), "")
        # What an option contains, as C# does, is no markup.
        text = _MARKUP.sub(lambda mark: mark[0] if any(mark[0] in option for option in options) else "", text)
        self.text = _CONDITION.sub("if", text.lower()).strip() + ("" if complete else _BREAK)
        self._options = {option.strip().lower(): option for option in options}
        spellings = "|".join(map(re.escape, sorted(self._options, key=len, reverse=True)))
        option = rf"(?<![\w-])(?<!\w['\u2019])(?<!\d[,.])((?>{spellings}))"
        closing = rf"{option}(?=(?:(?<=\d){_UNIT})?{_CLAUSE_END})"
        self._next_mention = re.compile(_LEAD_IN + closing)
        self.closing = self._mentions(closing)
        """The options that close a clause."""
        self.named = self._mentions(rf"(?![ai] (?!(?:is|was|fits|and|or)\b)\w){option}(?![\w'\u2019])")
        """Every option that stands as a word, but for the article "a" and the pronoun "I"."""
        self.opening = self._mention_at(0)
        verdicts = self._mentions(rf"{_SENTENCE_START}{_LEAD_IN}{option}{_IS_RIGHT}(?={_CLAUSE_END})")
        self.statements = dict.fromkeys(verdicts, "") | self._statements()
        """The statements of an answer, each with the words that introduce it."""

    def stated(self) -> _Mention | None:
        """Returns the last statement. If the text has said otherwise before, it must overrule that and end the text."""
        last = max(self.statements, key=lambda mention: mention.start)
        said = {mention.option for mention in (self.opening, *self.statements) if mention} - {""}
        later_sentences = "".join(_SENTENCE_END.split(self.text[last.end :])[1:])
        # After a question of the text's own, it may answer that one.
        is_last_word = not (re.search(r"[\w\0]", later_sentences) or "?" in self.text[: last.start])
        overrules = is_last_word and _OVERRULES.search(self.statements[last])
        is_turned = any(
            other.option != last.option and re.search(r"[.\n] ?(?:but|however)\b", self.text[last.end : other.start])
            for other in self.closing
        )
        return last if (said == {last.option} or overrules) and self._is_unqualified(last) and not is_turned else None

    def unstated(self) -> _Mention | None:
        """Returns an option that is the last line, or one that opens or ends the text while no other is named."""
        *_, before, last_line = ["", "", *filter(str.strip, self.text.splitlines())]
        if self._is_option(last_line) and self.closing and not (self._is_option(before) or _DOUBT.search(before[-1:])):
            return None if self.opening and self.opening.option != self.closing[-1].option else self.closing[-1]
        if len({mention.option for mention in self.closing}) != 1:
            return None
        if self.opening:
            return self.opening if self._opens_plainly(self.opening) else None
        last = self.closing[-1]
        is_a_sentence = re.search(rf"(?:[.!]\s+|\n(?={_THEREFORE}))(?:{_THEREFORE})?\Z", self.text[: last.start])
        return last if is_a_sentence and not self.text[last.end :].strip(".!") else None

    def _opens_plainly(self, opening: _Mention) -> bool:
        line = self.text[opening.end :].partition("\n")[0]
        is_label = len(opening.option) == 1 or opening.option[-1].isdigit()
        if not re.search(r"\w", line) or (line[0] in ".!" and not is_label):  # it is a sentence of its own
            return True
        if opening.option[-1].isdigit() and not re.match(r",? (?:because|since)\b", line):  # it may number a step
            return False
        content = _SENTENCE_END.split(line[1:] + " ")[0]
        if line[0] == ":" or (is_label and line[0] in ")." and _REJECTION.search(content)):
            return False
        return self._is_unqualified(opening) and all(other.option == opening.option for other in self.named)

    def _is_unqualified(self, mention: _Mention) -> bool:
        """Returns whether the rest of its sentence, up to any reason, is free of doubt, other options and sums."""
        rest = _REASON.split(_SENTENCE_END.split(self.text[mention.end :])[0])[0]
        others = (other for other in self.named if other.option != mention.option)
        names_another = any(mention.end <= other.start < mention.end + len(rest) for other in others)
        goes_on_counting = mention.option[-1:].isdigit() and re.search(r"\d", rest)
        return not (_DOUBT.search(rest) or names_another or goes_on_counting)

    def _is_option(self, line: str) -> bool:
        return line.strip(" \t.!()[]") in self._options

    def _mentions(self, pattern: str) -> list[_Mention]:
        matches = re.finditer(pattern, self.text, re.MULTILINE)
        return [_Mention(self._options[match[1]], *match.span(1)) for match in matches]

    def _mention_at(self, position: int) -> _Mention | None:
        """Returns the option that follows this position at once, and closes its clause."""
        match = self._next_mention.match(self.text, position)
        return _Mention(self._options[match[1]], *match.span(1)) if match else None

    def _statements(self) -> dict[_Mention, str]:
        statements = {}
        for words in _STATES.finditer(self.text):
            mention = self._mention_at(words.end())
            # Below a heading, "1." or "A)" may only begin a list.
            is_below = mention and "\n" in self.text[words.start() + 1 : mention.start]
            if mention and (not is_below or self._opens_plainly(mention)):
                statements[mention] = words[0]
            elif re.search("final|boxed", words[0]):
                statements[_Mention("", words.end(), words.end())] = words[0]
        return statements
