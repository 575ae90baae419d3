"""The settings that say how a trace was made: its model, how tokens were drawn, and what was recorded."""

from typing import Self, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator

from secondthoughts.activations.residuals import Site

STAGES = ("base", "sft", "dpo", "rl")


class Frozen(BaseModel):
    """The base of all settings, which cannot change and refuse a misspelt key."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class ModelInfo(Frozen):
    """A model's name, the hash of its weights, and its size."""

    name: str
    commit: str
    """The hub's commit hash, or for a folder a hash of its config and weights."""
    architecture: str
    n_layers: int
    d_model: int
    tokenizer: str = ""
    """A hash of the tokenizer. Files of format 1 have none."""


class Lineage(Frozen):
    """Where a model stands among others, for `compare`."""

    parameters: int | None = Field(default=None, ge=1)
    series: str | None = None
    """Models of one series differ in size, or in how far they were trained."""
    stage: str | None = None
    step: int | None = Field(default=None, ge=0)
    """The training step of a checkpoint within its stage."""

    @field_validator("stage")
    @classmethod
    def _is_known(cls, stage: str | None) -> str | None:
        if stage is not None and stage.lower() not in STAGES:
            raise ValueError("a stage is base, SFT, DPO or RL")
        return stage


class Sampling(Frozen):
    """How tokens are drawn, and how many. Temperature 0 is greedy, and `top_k` 0 is no limit."""

    temperature: float = Field(default=0.6, ge=0, allow_inf_nan=False)
    top_p: float = Field(default=0.95, gt=0, le=1)
    top_k: int = Field(default=0, ge=0)
    max_thinking: int = Field(default=8192, ge=1)
    max_answer: int = Field(default=1024, ge=0)


class Recording(Frozen):
    """What is measured along a trace: the residuals of `layers`, and a forced answer every `cut_every` tokens."""

    layers: tuple[int, ...] = ()
    record_prompt: bool = False
    record_branch: bool = False
    cut_every: int = Field(default=16, ge=1)
    cut_sentences: bool = False
    refine: bool = False

    @classmethod
    def ends_only(cls, sampling: Sampling, layers: tuple[int, ...] = ()) -> Self:
        """Returns a recording that forces answers only before the first thinking token and after the last.

        Every trace has those two cuts. The spacing is wider than any trace that `sampling` allows, and adds no others.
        """
        return cls(layers=layers, cut_every=sampling.max_thinking + 1)

    @property
    def sites(self) -> tuple[Site, ...]:
        """The sites at which residuals are recorded."""
        wanted = {"trace": True, "prompt": self.record_prompt}
        return tuple(site for site in get_args(Site) if wanted.get(site, self.record_branch))

    def including(self, other: "Recording") -> "Recording":
        """Returns what a run has once it has both. Of two spacings, only one that divides the other holds them all."""
        return Recording(
            layers=tuple(sorted({*self.layers, *other.layers})),
            record_prompt=self.record_prompt or other.record_prompt,
            record_branch=self.record_branch or other.record_branch,
            cut_every=self.cut_every if self.cut_every % other.cut_every else other.cut_every,
            cut_sentences=self.cut_sentences or other.cut_sentences,
            refine=self.refine or other.refine,
        )

    def covers(self, other: "Recording") -> bool:
        """Returns whether a run with this recording has all that the other asks for."""
        return self.including(other) == self and other.cut_every % self.cut_every == 0
