"""What a run fixes, and how a second command is held to it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import Field, field_validator

from secondthoughts.activations.condition import Condition
from secondthoughts.activations.errors import UserError
from secondthoughts.activations.files import FORMAT_VERSION, check_version, write_text
from secondthoughts.activations.frozen import Frozen
from secondthoughts.activations.residuals import Site

MANIFEST = "manifest.json"
STAGES = ("base", "sft", "dpo", "rl")


class ModelInfo(Frozen):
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
    """Of a checkpoint within its stage."""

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
    """What is measured along a trace."""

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
        wanted = {"trace": True, "prompt": self.record_prompt}
        return tuple(site for site in get_args(Site) if wanted.get(site, self.record_branch))

    def including(self, other: "Recording") -> "Recording":
        """What a run has once it has both. Of two spacings, only one that divides the other holds them all."""
        return Recording(
            layers=tuple(sorted({*self.layers, *other.layers})),
            record_prompt=self.record_prompt or other.record_prompt,
            record_branch=self.record_branch or other.record_branch,
            cut_every=self.cut_every if self.cut_every % other.cut_every else other.cut_every,
            cut_sentences=self.cut_sentences or other.cut_sentences,
            refine=self.refine or other.refine,
        )

    def covers(self, other: "Recording") -> bool:
        return self.including(other) == self and other.cut_every % self.cut_every == 0


class Manifest(Frozen):
    format_version: int = FORMAT_VERSION
    model: ModelInfo
    protocol: dict[str, Any]
    template: dict[str, str]
    """For each of the model's doses, the rendered prompt around the word `{question}`."""
    sampling: Sampling
    recording: Recording
    conditions: dict[str, Condition] = {}
    lineage: Lineage = Lineage()
    item_hash: str = ""
    versions: dict[str, str] = {}
    format_1_max_answer: int | None = None
    """The limit under which the run's shards of format 1 were written. They do not say which answers it cut off."""

    @property
    def is_closed(self) -> bool:
        """The model is behind an API, so the run has answers and token counts, and no cuts or residuals."""
        return self.protocol.get("kind") == "closed"

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / MANIFEST
        if not path.is_file():
            raise UserError(f"{folder} is not a run: it has no {MANIFEST}.")
        try:
            fields = json.loads(path.read_text(encoding="utf-8"))
            version = int(fields["format_version"])
            if version <= FORMAT_VERSION:
                then = {"format_1_max_answer": fields["sampling"]["max_answer"]} if version == 1 else {}
                manifest = cls.model_validate(fields | then)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged or is not a run's manifest ({error}).") from error
        check_version(version, path)
        return manifest

    def write(self, folder: Path) -> None:
        write_text(folder / MANIFEST, self.model_dump_json(indent=2) + "\n")

    def differences(self, other: "Manifest") -> list[str]:
        """What `other` changes of all that a run fixes. The same weights may come under another name.

        The limit on answers may rise, since an answer that was cut off can be written on.
        """
        if self.model.commit != other.model.commit:
            ours, theirs = (f"{m.model.name} ({m.model.commit[:12]})" for m in (self, other))
            return [f"the model is {ours} in the run and {theirs} now"]
        if len({self.model.tokenizer, other.model.tokenizer} - {""}) > 1:
            return ["the model has another tokenizer now than in the run"]
        parts = ["protocol", "template", "sampling", *["recording"] * (not self.recording.covers(other.recording))]
        stored, given = (manifest.model_dump(mode="json") for manifest in (self, other))
        given["conditions"] = stored["conditions"] | given["conditions"]
        stored["conditions"] = given["conditions"] | stored["conditions"]
        stored["sampling"]["max_answer"] = max(self.sampling.max_answer, other.sampling.max_answer)
        return [found for part in (*parts, "conditions") for found in _differences(part, stored[part], given[part])]

    def including(self, other: "Manifest") -> Self:
        """In today's format, with what `other` adds: conditions, a higher limit, and what it knows of the model."""
        limit = max(self.sampling.max_answer, other.sampling.max_answer)
        changes = {
            "format_version": FORMAT_VERSION,
            "model": self.model.model_copy(update={"tokenizer": self.model.tokenizer or other.model.tokenizer}),
            "sampling": self.sampling.model_copy(update={"max_answer": limit}),
            "conditions": self.conditions | other.conditions,
            "lineage": self.lineage.model_copy(update=other.lineage.model_dump(exclude_none=True)),
        }
        return self.model_copy(update=changes)


def _differences(name: str, stored: Any, given: Any) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(given, dict):
        for key in stored | given:
            yield from _differences(f"{name}.{key}", stored.get(key), given.get(key))
    elif stored != given:
        short = len(f"{stored}{given}") < 120
        yield f"{name} is {stored!r} in the run and {given!r} now" if short else f"{name} has changed"
