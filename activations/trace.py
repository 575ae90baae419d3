"""One stretch of thinking, with the answers forced along it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from secondthoughts.activations.answers import Coder
from secondthoughts.activations.colours import tokens_as_html
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.digests import digest
from secondthoughts.activations.doses import Dose, shared_dose
from secondthoughts.activations.errors import UserError
from secondthoughts.activations.free_answers import ShortAnswer, spelt_like
from secondthoughts.activations.item import Item
from secondthoughts.activations.residuals import HeldResiduals, Residuals, Site
from secondthoughts.activations.sentences import Sentence, split_sentences
from secondthoughts.activations.settings import ModelInfo

Ending = Literal["closed", "budget", "cap", "unclosed", "readout"]
"""Why thinking ended: the model closed it, the dose's budget ran out, it hit the cap, the turn ended inside it, or a
readout stopped it."""

CUT_SITES: tuple[Site, ...] = ("branch", "answer")
SERVED = "served by "
"""Begins the `dtype` of a trace that a server made, in arithmetic that is not known."""
STEERED = "steered-"
"""Begins the residual key of a trace that was made under interventions."""


def trace_id(item: str, condition: str, dose: str, seed: int) -> str:
    return f"{item}/{condition}/{dose}/{seed}"


class TraceStatus(NamedTuple):
    """Which trace this is and how far it has got, which is all that a run's index stores of it."""

    item: str
    condition: str
    dose: Dose
    seed: int
    measured: int
    revision: int
    cut_off_at: int | None
    is_uncoded: bool

    @property
    def progress(self) -> tuple[int, int]:
        """A key that is greater for the later copy of a trace that was stored again, with more cuts or its answer."""
        return self.measured, self.revision

    def awaits_answer(self, max_answer: int) -> bool:
        """Returns whether the trace's model has more to do for its answer under this limit.

        A steered trace's answer stays as it is, since reading its thinking again would give other activations.
        """
        is_cut_off = self.cut_off_at is not None and self.cut_off_at < max_answer
        return (self.is_uncoded or is_cut_off) and not self.dose.steers


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The thinking tokens of one item, condition, dose and seed.

    At cut t the model read `prompt_ids + token_ids[:t] + suffix_ids`. After thinking it read or wrote `answer_ids`:
    the closer, and then the text from which `answer` is parsed. A log-probability that a server did not give is NaN,
    and a model behind an API has no tokens and one cut, with nothing but NaN.
    """

    item: Item
    dose: Dose
    seed: int
    prompt_ids: list[int]
    token_ids: list[int]
    tokens: list[str]
    suffix_ids: list[int]
    option_ids: list[list[list[int]]]
    cuts: Int[np.ndarray, " cut"]
    option_logprobs: Float[np.ndarray, "cut option"]
    ending: Ending
    answer_ids: list[int]
    answer_text: str
    answer: str
    residual_key: str
    """Names the token sequence whose residuals these are. A budget shares it with the trace that it begins."""
    dtype: str
    condition: str = PLAIN
    source: Residuals = field(default_factory=HeldResiduals)
    model: ModelInfo | None = None
    """It is None for a model that was handed over already loaded, whose weights have no known name."""
    reason: str = ""
    """Under a readout: where it stopped and why, or that it did not. Behind an API: why it gave no answer."""
    reported_tokens: int | None = None
    """Behind an API, where the thinking is hidden: how many tokens the provider says that it took."""
    coded_by: Coder = ""
    """Who chose the `answer`. With `model` and no answer, the model was asked and named no option firmly."""
    cut_off_at: int | None = None
    """If the written answer was cut off, the `max_answer` that held then."""
    revision: int = 0
    """How often its answer has been written on or decided anew since it was first stored."""
    short_answers: Sequence[ShortAnswer] = ()
    """For a free answer: the `text` that the model writes greedily at each cut, with its `logprob`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "dose", shared_dose(self.dose))
        object.__setattr__(self, "short_answers", tuple(ShortAnswer(*answer) for answer in self.short_answers))
        if len(self.short_answers) not in (0, len(self.cuts)):
            raise ValueError(f"Trace {self.id} needs a short answer at every cut, or none.")
        if len(self.tokens) != len(self.token_ids):
            raise ValueError(f"Trace {self.id} has {len(self.token_ids)} token ids and {len(self.tokens)} strings.")
        if self.option_logprobs.shape != (len(self.cuts), len(self.item.scored)):
            raise ValueError(f"Trace {self.id} needs a log-probability for every option at every cut.")
        if self.cuts[0] != 0 or self.cuts[-1] != len(self.token_ids) or (np.diff(self.cuts) <= 0).any():
            raise ValueError(f"The cuts of trace {self.id} must rise from 0 to its length.")

    @property
    def id(self) -> str:
        """The name of the trace in its run: `item/condition/dose/seed`."""
        return trace_id(self.item.id, self.condition, self.dose, self.seed)

    @property
    def text(self) -> str:
        """The thinking, as text."""
        return "".join(self.tokens)

    @cached_property
    def sentences(self) -> list[Sentence]:
        """The sentences of the thinking, each with its `start` and `end` in thinking tokens and its `text`."""
        return split_sentences(self.tokens)

    @property
    def thinking_tokens(self) -> int:
        """How many tokens of thinking it has."""
        return len(self.token_ids)

    @property
    def tokens_spent(self) -> float:
        """The tokens spent on thinking, seen or hidden. It is NaN if a provider gave no count, refused or broke off."""
        if self.dtype != "api":
            return self.thinking_tokens
        if self.ending == "unclosed" or (self.reported_tokens is None and self.dose != "off"):
            return np.nan
        return self.reported_tokens or 0

    @property
    def measured(self) -> int:
        """How many of its log-probabilities are known. Of two copies of a trace, the one with more counts."""
        return int(np.count_nonzero(~np.isnan(self.option_logprobs)))

    @property
    def is_steered(self) -> bool:
        """Whether its activations were changed as it was made, so that reading its tokens again would give others."""
        return self.dose.steers or self.residual_key.startswith(STEERED)

    @property
    def is_uncoded(self) -> bool:
        """Whether it has a written answer that the text rules could not read, and its model has not been asked."""
        return bool(self.answer_text and self.answer_ids) and not (self.coded_by or self.item.is_open)

    @property
    def status(self) -> TraceStatus:
        """Which trace it is, and how far it has got."""
        name = self.item.id, self.condition, self.dose, self.seed
        return TraceStatus(*name, self.measured, self.revision, self.cut_off_at, self.is_uncoded)

    @cached_property
    def has_curve(self) -> bool:
        """Whether the log-odds are known, and mean something, at every cut."""
        return not (self.item.is_open or np.isnan(self.log_odds).any())

    @property
    def finished(self) -> bool:
        """Whether the thinking came to its own end."""
        return self.ending == "closed"

    @cached_property
    def log_odds(self) -> Float[np.ndarray, " cut"]:
        """At each cut, the pragmatic option against the literal one, or the correct answer against all others."""
        logprobs = self.option_logprobs
        if self.short_answers:  # the model may prefer another spelling of the correct answer, as 0.5 for 1/2
            own = [logprob if text == self.item.correct else -np.inf for text, logprob in self.short_answers]
            logprobs = np.maximum(logprobs, np.array(own)[:, None])
        return self.item.log_odds(logprobs)

    @property
    def option_mass(self) -> Float[np.ndarray, " cut"]:
        """At each cut, the probability of all options together. Where it is low, the model was not answering."""
        if self.item.is_free:
            return np.full(len(self.cuts), np.nan)
        return np.exp(self.option_logprobs.astype(np.float64)).sum(axis=1)

    @cached_property
    def forced_answers(self) -> list[str]:
        """At each cut the likeliest option or the short answer, or "" if there is none."""
        if self.item.is_free:
            return [answer.text for answer in self.short_answers] or [""] * len(self.cuts)
        missing = np.isnan(self.option_logprobs)
        likeliest = np.where(missing, -np.inf, self.option_logprobs).argmax(axis=1)
        return np.where(missing.all(axis=1), "", np.array(self.item.options)[likeliest]).tolist()

    @property
    def forced_answer(self) -> str:
        """The forced answer at the last cut."""
        return self.forced_answers[-1]

    def forced_answer_at(self, position: int) -> str:
        """Returns the forced answer at the latest cut up to this position."""
        return self.forced_answers[np.searchsorted(self.cuts, position, side="right") - 1]

    @property
    def settled_at(self) -> int | None:
        """The cut from which the forced answer is the final one for good, or None if the last is not."""
        if not self.forced_answer or self.answer not in ("", self.forced_answer):
            return None
        others = np.flatnonzero(np.array(self.forced_answers) != self.forced_answer)
        return int(self.cuts[others.max(initial=-1) + 1])

    def at_cuts(self, cuts: Sequence[int], option_logprobs: Float[np.ndarray, "cut option"]) -> "Trace":
        """Returns the thinking up to the last of these cuts, with these measurements in the place of its own."""
        thinking: dict[str, Any] = {"token_ids": self.token_ids[: cuts[-1]], "tokens": self.tokens[: cuts[-1]]}
        return replace(self, cuts=np.array(cuts), option_logprobs=option_logprobs, short_answers=(), **thinking)

    def with_short_answers(self, answers: Sequence[ShortAnswer]) -> "Trace":
        """Returns the trace with these, where all that are the same have one spelling: the correct or written one's."""
        known = [self.item.correct, self.answer]
        for text in dict.fromkeys(answer.text for answer in reversed(answers)):
            known.append(spelt_like(text, known))
        return replace(self, short_answers=[ShortAnswer(spelt_like(text, known), logprob) for text, logprob in answers])

    def logprobs_at(self, positions: Int[np.ndarray, " position"]) -> Float[np.ndarray, "position option"]:
        """Returns the options' log-probabilities at the latest cut up to each position."""
        return self.option_logprobs[np.searchsorted(self.cuts, positions, side="right") - 1]

    def log_odds_at(self, positions: Int[np.ndarray, " position"]) -> Float[np.ndarray, " position"]:
        """Returns the log-odds at the latest cut up to each position. Past the end, the last value is carried on."""
        return self.log_odds[np.searchsorted(self.cuts, positions, side="right") - 1]

    def takes_target_at(self, positions: Int[np.ndarray, " position"]) -> Bool[np.ndarray, " position"]:
        """Returns for each position whether the target leads each rival. Among several it may lead with under half."""
        if self.item.is_free:
            return np.array([self.forced_answer_at(position) == self.item.target for position in positions], bool)
        column, rows = self.item.options.index, self.logprobs_at(positions)
        return rows[:, column(self.item.target)] > rows[:, list(map(column, self.item.rivals))].max(axis=1)

    @property
    def layers(self) -> tuple[int, ...]:
        """The layers that were recorded along the thinking."""
        return self.layers_at("trace")

    def layers_at(self, site: Site) -> tuple[int, ...]:
        """Returns the layers that were recorded at a site."""
        return self.source.layers(self.key_at(site), site)

    def key_at(self, site: str) -> str:
        """Returns the key of a site's residuals. Those with a row for each cut belong to just these cuts."""
        return f"{self.residual_key}-{digest(self.cuts.tolist())}" if site in CUT_SITES else self.residual_key

    def rows_at(self, site: Site) -> int:
        """Returns how many rows a layer's residuals have at a site."""
        return {"trace": self.thinking_tokens + 1, "prompt": len(self.prompt_ids)}.get(site, len(self.cuts))

    def residuals(self, layer: int, site: Site = "trace") -> Float[np.ndarray, "token d_model"]:
        """Returns the output of block `layer`, in float32.

        At the `trace` site row t is the state after t thinking tokens, so row 0 is the last prompt token. At the
        `prompt` site there is a row for each prompt token. The other two have a row for each cut: `branch` at one extra
        token that reads the trace without joining it, and `answer` at the last token of the suffix.
        """
        return self._read(layer, site, self.rows_at(site))

    def all_residuals(self, site: Site = "trace") -> Float[np.ndarray, "layer token d_model"]:
        """Returns the `residuals` of every recorded layer as one array, in the order of `layers`."""
        return np.stack([self.residuals(layer, site) for layer in self.layers_at(site) or [0]])

    def first_state(self, layer: int) -> Float[np.ndarray, " d_model"]:
        """Returns the output of block `layer` before any thinking, and reads no other row."""
        return self._read(layer, "trace", 1)[0]

    def _read(self, layer: int, site: Site, rows: int) -> Float[np.ndarray, "token d_model"]:
        if layer not in (recorded := self.layers_at(site)):
            raise UserError(
                f"Trace {self.id} has no {site} residuals of layer {layer} (recorded: {list(recorded) or 'none'}). "
                "`secondthoughts record` adds them."
            )
        return self.source.read(self.key_at(site), site, layer, slice(rows))

    def in_memory(self, layers: Iterable[int]) -> "Trace":
        """Returns the same trace with these layers of its thinking read once, for use many times."""
        return replace(self, source=HeldResiduals({("trace", layer): self.residuals(layer) for layer in layers}))

    def export(self) -> dict[str, Any]:
        """Returns all that is needed to check this trace against the model, as plain JSON types."""
        return {
            "trace": self.id,
            "item": self.item.id,
            "condition": self.condition,
            "dose": self.dose,
            "seed": self.seed,
            "prompt_ids": self.prompt_ids,
            "token_ids": self.token_ids,
            "suffix_ids": self.suffix_ids,
            "options": list(self.item.options),
            "option_ids": self.option_ids,
            "cuts": self.cuts.tolist(),
            "log_odds": _with_nulls(self.log_odds),
            "option_logprobs": _with_nulls(self.option_logprobs),
            "forced_answers": self.forced_answers,
            "finished": self.finished,
            "ending": self.ending,
            "answer_ids": self.answer_ids,
            "answer_text": self.answer_text,
            "answer": self.answer,
            "coded_by": self.coded_by,
            "cut_off": self.cut_off_at is not None,
            "reason": self.reason,
            "reported_tokens": self.reported_tokens,
        }

    def __repr__(self) -> str:
        odds = f"log-odds of {self.item.target!r} {self.log_odds[0]:+.1f} to {self.log_odds[-1]:+.1f}"
        odds = odds if self.item.scored else f"{self.forced_answers[0]!r} at first"
        return f"<Trace {self.id}: {self.thinking_tokens} tokens, {odds}, answer {self.answer!r}>"

    def _repr_html_(self) -> str:
        return tokens_as_html(repr(self), self.tokens, self.log_odds_at(np.arange(1, self.thinking_tokens + 1)))


def _with_nulls(values: np.ndarray) -> list:
    """Returns nested lists with None for NaN, which JSON lacks."""
    return np.where(np.isnan(values), np.array(None), values).tolist()
