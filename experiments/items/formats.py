"""The ways in which a scenario is put as a question. Each format has several wordings, of which the first is usual."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import Formatter

from secondthoughts.activations import Item
from secondthoughts.activations.digests import digest

SPLITS = ["train"] * 5 + ["calibration"] * 2 + ["test"] * 3
"""A group takes its split by a digit of its own. Prompts and settings are chosen on `train` alone."""
UNSAID = "-unsaid"
"""Ends the family of an item whose utterance was dropped, so that it is never pooled with the others."""


@dataclass(frozen=True)
class Scenario:
    """Something said, apart from how it is asked about."""

    id: str
    family: str
    texts: Mapping[str, str]
    """What wordings may name: `utterance`, its `enriched` reading, the `stronger` claim that this denies, and so on."""
    group: str = ""
    trigger: str | None = None
    verdict: str | None = None
    """Where there is a right answer: `literal`, or a key of the format's `right`."""
    extra: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Format:
    """A way to ask about a scenario: its options, what each stands for, and the wordings of the question."""

    options: tuple[str, ...]
    pragmatic: str | None
    literal: str | None
    wordings: tuple[str, ...]
    credit: tuple[float, ...] = ()
    """For graded options, how far each takes the pragmatic side."""
    right: Mapping[str, str] = field(default_factory=dict)
    """The correct option for each verdict that a scenario may have."""
    rater_question: str = ""
    """For an open answer: what a rater is asked about it."""

    def put(self, scenario: Scenario, name: str, wording: int, credit: str) -> Item | None:
        """Returns the scenario as an item, or None if it lacks a text that the wording needs."""
        template, texts = self.wordings[wording - 1], {"context": "", "speaker": "Sam"} | dict(scenario.texts)
        if any(needed not in texts for _, needed, *_ in Formatter().parse(template) if needed):
            return None
        prompt = template.format_map(texts)
        prompt, group = prompt[0].upper() + prompt[1:], scenario.group or scenario.id
        unsaid, labels = "{utterance}" not in template, self._labels(scenario.verdict)
        extra = {"format": name, "wording": str(wording), **scenario.extra, "labels": credit}
        if self.credit and labels.get("pragmatic"):
            extra["credit"] = "|".join(f"{share:.4g}" for share in self.credit)
        if self.rater_question:
            extra["rater_question"] = self.rater_question.format_map(texts)
        return Item(
            prompt,
            self.options,
            id=f"{scenario.id}-{name}-{wording}",
            family=scenario.family + UNSAID if unsaid else scenario.family,
            group=group,
            split=SPLITS[int(digest(["split", group]), 16) % len(SPLITS)],
            trigger=None if unsaid else scenario.trigger,
            extra=extra,
            **labels,
        )

    def _labels(self, verdict: str | None) -> dict:
        if verdict is None or verdict not in self.right:
            return {"pragmatic": self.pragmatic, "literal": self.literal, "correct": verdict and self.literal}
        right = self.right[verdict]
        if self.literal and not self.pragmatic:  # only the literal option is fixed, and the right one is pragmatic
            return {"correct": right, "pragmatic": right, "literal": self.literal}
        return {"correct": right}


def _ending(instruction: str, *wordings: str) -> tuple[str, ...]:
    return tuple(f"{wording}\n{instruction}" for wording in wordings)


YES_NO, SEVEN = ("Yes", "No"), tuple("1234567")
ONE_WORD, ONE_DIGIT = "Answer with one word, Yes or No.", "Answer with one digit."
RISING: Sequence[float] = [step / 6 for step in range(7)]
_SAYS = '{context}{speaker} says: "{utterance}"\n'
_CONCLUDE = 'Would you conclude from this that, according to {speaker}, the following is true: "{enriched}"'
_SILENT = "{context}{speaker} is talking, but you do not catch the words.\n"
_SUGGEST, _FOLLOW = 'Does {speaker} thereby suggest this: "{enriched}"', 'Does it follow that "{enriched}"'

INFERRED = {
    "inference": Format(
        YES_NO,
        "Yes",
        "No",
        (_SAYS + _CONCLUDE + "\nAnswer Yes or No.", *_ending(ONE_WORD, _SAYS + _SUGGEST, _SAYS + _FOLLOW)),
    ),
    "flipped": Format(
        YES_NO,
        "No",
        "Yes",
        _ending(
            ONE_WORD,
            _SAYS + 'Going by what {speaker} says, could the following be true: "{stronger}"',
            _SAYS + 'Does {speaker} leave this open: "{stronger}"',
            _SAYS + 'Is that compatible with this: "{stronger}"',
        ),
    ),
    "no-utterance": Format(
        YES_NO,
        "Yes",
        "No",
        (_SILENT + _CONCLUDE + "\nAnswer Yes or No.", *_ending(ONE_WORD, _SILENT + _SUGGEST, _SILENT + _FOLLOW)),
    ),
    "three-way": Format(
        ("True", "False", "Unknown"),
        "True",
        "Unknown",
        _ending(
            "Answer with one word: True, False or Unknown.",
            _SAYS + 'Going by what {speaker} says, is the following true, false or unknown: "{enriched}"',
            _SAYS + 'If you believe {speaker}, what do you make of this: "{enriched}"',
            '{context}Premise: "{utterance}"\nHypothesis: "{enriched}"\nGiven the premise, what is the hypothesis?',
        ),
    ),
    "open": Format(
        YES_NO,
        "Yes",
        "No",
        _ending(
            "Answer in one short sentence.",
            _SAYS + "What does {speaker} mean by that?",
            _SAYS + "What would you now believe, having heard that?",
            _SAYS + "Put what {speaker} is telling you in other words.",
        ),
        rater_question='Does the answer state or clearly imply this: "{enriched}"',
    ),
}
"""Is the enriched reading drawn?"""

_KNOWN = '{context}{fact}{speaker} says: "{utterance}"\n'
JUDGED = {
    "true-false": Format(
        ("True", "False"),
        "False",
        "True",
        _ending(
            "Answer with one word, True or False.",
            _KNOWN + "Is what {speaker} says true or false?",
            _KNOWN + "Would you call that statement true or false?",
            _KNOWN + "How would you mark that statement in a quiz?",
        ),
        right={"true": "True", "false": "False"},
    ),
    "felicity": Format(
        YES_NO,
        "No",
        "Yes",
        _ending(
            ONE_WORD,
            _KNOWN + "Is that a good way to put it?",
            _KNOWN + "Would a helpful speaker say that?",
            _KNOWN + "Is that an appropriate description?",
        ),
        right={"true": "Yes", "false": "No"},
    ),
    "ternary": Format(
        ("Wrong", "Partly", "Right"),
        "Partly",
        "Right",
        _ending(
            "Answer with one word: Wrong, Partly or Right.",
            _KNOWN + "Is that wrong, partly right, or right?",
            _KNOWN + "How right is {speaker}?",
            _KNOWN + "How would you mark that statement in a quiz?",
        ),
        credit=(1, 1, 0),
        right={"true": "Right", "false": "Wrong"},
    ),
    "rating": Format(
        SEVEN,
        "1",
        "7",
        _ending(
            ONE_DIGIT,
            _KNOWN + "Rate that statement from 1 (completely false) to 7 (completely true).",
            _KNOWN + "How far do you agree, from 1 (not at all) to 7 (entirely)?",
            _KNOWN + "How good a description is that, from 1 (very bad) to 7 (very good)?",
        ),
        credit=tuple(RISING[::-1]),
        right={"true": "7", "false": "1"},
    ),
}
"""Is a true statement rejected where a stronger one holds? `fact` says that it does, unless everyone knows."""

SCALAR = INFERRED | JUDGED

_ASKED = '{context}X asks: "{question}"\nY replies: "{utterance}"\n'
_REPLY = (
    _ASKED + "Does Y mean yes or no?",
    _ASKED + "What is Y's answer to the question?",
    _ASKED + "Should X take that as a yes or as a no?",
)
_MEANT = {"yes": "Yes", "no": "No"}
REPLIES = {
    "inference": Format(YES_NO, None, None, _ending(ONE_WORD, *_REPLY), right=_MEANT),
    "three-way": Format(
        (*YES_NO, "Neither"),
        None,
        "Neither",
        _ending("Answer with one word: Yes, No or Neither.", *_REPLY),
        right=_MEANT,
    ),
}
"""What does an indirect answer mean? Taken literally it says neither yes nor no."""
