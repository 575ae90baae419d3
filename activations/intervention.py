"""What is done to a model, and when: the one vocabulary of Python, study files and the command line."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import numpy as np
from jaxtyping import Float
from pydantic import Field, field_validator, model_validator

from secondthoughts.activations.errors import UserError, validated
from secondthoughts.activations.settings import Frozen

Operation = Literal["project", "add", "clamp", "erase", "zero", "mean", "patch", "block", "none"]
Kind = Literal["hook_resid_pre", "attn.hook_z", "hook_attn_out", "hook_mlp_out", "hook_resid_post"]

SPANS = ("prompt", "trace", "window", "elsewhere", "answer")
DIRECTED = ("project", "add", "clamp")
STATED_DIRECTIONS = READING, ANSWER = "reading", "answer"
"""These are fitted on the sentences that state a reading."""
FITTED_DIRECTIONS = ("difference", "probe", *STATED_DIRECTIONS)
ATTENTION = "blocks.*.attn.hook_pattern"
WINDOW = (48, 32)
CANCELLING, OTHER = "cancelling", "other"


@dataclass(frozen=True, order=True)
class Hook:
    """A site of an intervention. As text it is its TransformerLens name."""

    layer: int
    kind: Kind

    @classmethod
    def parse(cls, site: str) -> Self:
        """Returns the site with a TransformerLens name such as `blocks.17.hook_resid_post`."""
        match = re.fullmatch(r"blocks\.(\d+)\.(.+)", site)
        kind: Any = match and {"hook_z": "attn.hook_z"}.get(match[2], match[2])
        if not match or kind not in get_args(Kind):
            raise UserError(f"{site!r} is no site. Write blocks.LAYER. and then one of {', '.join(get_args(Kind))}")
        return cls(int(match[1]), kind)

    def __str__(self) -> str:
        return f"blocks.{self.layer}.{self.kind}"


class Intervention(Frozen):
    """An operation, at a site, on the tokens of a span. A strength of 0 changes nothing, except in `clamp`."""

    operation: Operation
    site: str = ATTENTION
    """A TransformerLens name. `block` acts in every layer, and takes none."""
    span: str = "window"
    """One of `SPANS`, or thinking tokens as `START:END`. For `block` it is `trace` by default."""
    window: tuple[int, int] = WINDOW
    """How many tokens before and after the answer's reversal. A trace that has none gets them around its middle."""
    strength: float = Field(default=1.0, allow_inf_nan=False)
    direction: str | tuple[float, ...] | None = None
    """`reading`, `answer`, `difference`, `probe`, a vector, a `.npy` file that holds one, or a saved probe."""
    heads: tuple[int, ...] = ()
    """The heads that are changed, at `hook_z`. By default all are."""
    source: str | None = None
    """The id of the trace that `patch` takes from. By default the same one."""
    offset: int | None = None
    """How far from the span's place `patch` takes from. By default a span's length earlier, or 0 in another trace."""
    sentences: tuple[int, ...] | Literal["cancelling", "other"] = ()
    """What `block` hides: sentences of the thinking by number, those of the answer's reversal, or others like them."""
    random: int = Field(default=0, ge=0)
    """From 1 on, a control: each token is moved just as far, in the random direction of this number."""

    def __init__(self, operation: str | None = None, site: str | None = None, **fields: Any) -> None:
        given = {name: value for name, value in (("operation", operation), ("site", site)) if value is not None}
        super().__init__(**{"span": "trace" if operation == "block" else "window"} | given | fields)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads the command line's form: `add blocks.17.hook_resid_post direction=difference strength=0.5`."""
        words = text.split()
        bare = [word for word in words if "=" not in word]
        if not 1 <= len(bare) <= 2:
            raise UserError(f"Write an intervention as OPERATION SITE KEY=VALUE ..., and not as {text!r}.")
        fields: dict[str, Any] = dict(zip(("operation", "site"), bare, strict=False))
        for name, value in (word.split("=", 1) for word in words if "=" in word):
            listed = name in ("window", "heads", "sentences") and value not in (CANCELLING, OTHER)
            fields[name] = value.split(",") if listed else value
        return validated(cls, fields, f"Bad intervention {text!r}")

    @field_validator("site")
    @classmethod
    def _known_site(cls, site: str) -> str:
        return site if site == ATTENTION else str(Hook.parse(site))

    @field_validator("span")
    @classmethod
    def _known_span(cls, span: str) -> str:
        match = re.fullmatch(r"(\d+):(\d+)", span)
        if span not in SPANS and not (match and int(match[1]) < int(match[2])):
            raise ValueError(f"choose from {', '.join(SPANS)}, or give thinking tokens as START:END")
        return span

    @field_validator("direction", mode="before")
    @classmethod
    def _plain_direction(cls, direction: Any) -> Any:
        if hasattr(direction, "tolist"):
            return direction.tolist()
        return str(direction) if hasattr(direction, "__fspath__") else direction

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        operation = self.operation
        if (self.site == ATTENTION) != (operation == "block"):
            need = "acts in every layer, and takes no site" if operation == "block" else "needs a site"
            raise ValueError(f"{operation} {need}, such as blocks.12.hook_resid_post")
        for name, needed in (("direction", operation in DIRECTED), ("sentences", operation == "block")):
            if bool(getattr(self, name)) != needed:
                raise ValueError(f"{operation} {'needs its' if needed else 'takes no'} {name}")
        if operation != "patch" and (self.source is not None or self.offset is not None):
            raise ValueError(f"{operation} takes no source or offset")
        if operation == "block" and (self.random or self.strength not in (0, 1) or self.span == "prompt"):
            raise ValueError("block hides sentences wholly or not at all, and only from the tokens that follow them")
        if self.heads and not self.site.endswith("hook_z"):
            raise ValueError("heads are told apart only at hook_z")
        if min(self.window) < 0 or not sum(self.window):
            raise ValueError("a window is the tokens before and after the reversal, such as 48,32")
        if isinstance(self.direction, tuple) and not (np.isfinite(self.direction).all() and any(self.direction)):
            raise ValueError("a direction is finite numbers, and not all of them 0")
        return self

    @property
    def hook(self) -> Hook:
        return Hook.parse(self.site)

    @property
    def saved_probe(self) -> str | None:
        """The file of the probe that is its direction, if one is."""
        return self.direction if isinstance(self.direction, str) and self.direction.endswith(".h5") else None

    @property
    def fits_direction(self) -> bool:
        """Whether its direction is fitted, or scaled, on stored traces."""
        return self.direction in FITTED_DIRECTIONS or self.saved_probe is not None

    def but(self, **changes: Any) -> Self:
        """Returns the same intervention with other values in these fields."""
        return validated(type(self), self.model_dump() | changes, "Bad intervention")

    def __str__(self) -> str:
        """Returns the text that `parse` reads, except that a direction given in numbers is called `vector`."""
        fields = self.model_dump(exclude_defaults=True, exclude={"operation", "site"})
        if self.operation == "block":
            fields = {"span": self.span} | fields
        if isinstance(self.direction, tuple):
            fields["direction"] = "vector"
        words: list[str] = [self.operation] if self.site == ATTENTION else [self.operation, self.site]
        for name, value in fields.items():
            words.append(f"{name}={','.join(map(str, value)) if isinstance(value, tuple) else value}")
        return " ".join(words)


def given_vector(intervention: Intervention) -> Float[np.ndarray, " d"] | None:
    """Returns the intervention's direction if the user gave it as numbers or a .npy file, and else None."""
    direction = intervention.direction
    if not isinstance(direction, str):
        return None if direction is None else np.array(direction)
    if intervention.fits_direction:
        return None
    try:
        vector = np.load(direction, allow_pickle=False).astype(np.float64).squeeze()
    except (OSError, ValueError, EOFError, AttributeError) as error:
        known = f"{', '.join(FITTED_DIRECTIONS)}, a saved probe or a .npy file of numbers"
        raise UserError(f"The direction {direction!r} is not {known} ({error}).") from error
    if vector.ndim != 1 or not (np.isfinite(vector).all() and vector.any()):
        raise UserError(f"{direction} must hold one vector of finite numbers, not all 0, and has shape {vector.shape}.")
    return vector


def while_thinking(given: Intervention | str | Mapping[str, Any]) -> Intervention:
    """Returns an intervention on a trace that is yet to be made. By default it acts on all of the thinking."""
    if not isinstance(given, Intervention):
        given = (
            Intervention.parse(given) if isinstance(given, str) else validated(Intervention, given, "Bad intervention")
        )
    if given.operation not in (*DIRECTED, "zero", "none") or given.span == "elsewhere" or given.window != WINDOW:
        raise UserError(
            f"`{given}` needs stored traces, so it is for `ablate`. While it thinks, a model can be steered with add, "
            "project, clamp or zero, on the span prompt, trace, answer or START:END."
        )
    if given.fits_direction:
        raise UserError(
            f"The direction of `{given}` is fitted or scaled on stored traces. Give a vector or a .npy file, such as "
            "one saved from `probe.direction(layer)`."
        )
    return given.but(span="trace") if given.span == "window" else given


class Arm(Frozen):
    """Interventions that act together, and how the outcome is measured. With none, the model is left alone."""

    interventions: tuple[Intervention, ...] = ()
    mode: Literal["replay", "fresh"] = "replay"
    """`replay` keeps the stored tokens and forces the answers again. `fresh` lets the model think on."""
    start: int | None = Field(default=None, ge=0)
    """The cut from which it thinks afresh. By default where the first span begins."""
    stream: int = Field(default=0, ge=0)
    """0 is the trace's own random stream. Any other resamples."""
    stop_after: int | None = Field(default=None, ge=0)
    """How many tokens after the last span it ends, with a forced answer. By default the trace runs to its end."""
    stop: int | None = Field(default=None, ge=1)
    """The cut at which it ends at the latest, with a forced answer, whatever its spans are."""
    text: str = ""
    """Thinking that is put in where it starts afresh, as if the model had written it."""
    curve: bool = True
    """Whether answers are forced along the way, and not only at the end."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        spans = {intervention.span for intervention in self.interventions}
        if "answer" in spans and len(spans) > 1:
            raise ValueError("interventions at the answer position are kept apart from those on the trace")
        if "answer" in spans and self.mode == "fresh":
            raise ValueError("the answer position exists only where an answer is forced, so it takes the mode replay")
        if self.mode == "replay" and (self.start is not None or self.stream or self.text):
            raise ValueError("a replay draws no tokens, so it takes no start, stream or text")
        if self.stop is not None and (self.stop_after is not None or self.stop < (self.start or 0)):
            raise ValueError("a stop comes no sooner than the start, and takes the place of stop_after")
        return self

    def but(self, **changes: Any) -> Self:
        """Returns the same arm with other values in these fields."""
        return validated(type(self), dict(self) | changes, "Bad arm")

    def each(self, **changes: Any) -> Self:
        """Returns the same arm with other values in these fields of every intervention."""
        return self.but(interventions=[intervention.but(**changes) for intervention in self.interventions])

    def __str__(self) -> str:
        parts = [*map(str, self.interventions), *([f"the text {self.text.strip()!r}"] if self.text else [])]
        return " + ".join(parts) or "nothing"


Arms = Arm | Intervention | str | Iterable[Arm | Intervention | str | Mapping[str, Any]]
"""An intervention, its text or a table of its fields is an arm of its own. In a text, ` + ` joins several."""


def as_arms(arms: Arms, mode: str = "replay", **settings: Any) -> list[Arm]:
    """Returns the distinct arms. `mode` and `settings` are for what is no arm yet; a table may set mode and start."""

    def as_arm(entry: Any) -> Arm:
        if isinstance(entry, Arm):
            return entry
        fields = {"mode": mode, "interventions": [entry]} | settings
        if isinstance(entry, str):
            fields["interventions"] = [Intervention.parse(part) for part in entry.split(" + ")]
        elif isinstance(entry, Mapping):
            table = dict(entry)
            fields |= {name: table.pop(name) for name in ("mode", "start") if name in table}
            fields["interventions"] = [validated(Intervention, table, "Bad intervention")]
        return validated(Arm, fields, "Bad intervention")

    return list(dict.fromkeys(map(as_arm, [arms] if isinstance(arms, Arm | Intervention | str) else arms)))
