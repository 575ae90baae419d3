"""What a run fixes, and how a second command is held to it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from secondthoughts.activations.condition import Condition
from secondthoughts.activations.errors import UserError
from secondthoughts.activations.files import FORMAT_VERSION, check_version, write_text
from secondthoughts.activations.settings import Frozen, Lineage, ModelInfo, Recording, Sampling
from secondthoughts.activations.storage.folder import MANIFEST


class Manifest(Frozen):
    """All that is the same for a run's traces: the model, how it is prompted and sampled, and what is recorded."""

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
        """Whether the model is behind an API, so that the run has answers and token counts but no cuts or residuals."""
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
        """Returns what `other` changes of all that a run fixes. The same weights may come under another name.

        The limit on answers may rise, since an answer that was cut off can be written on.
        """
        if self.model.commit != other.model.commit:
            ours, theirs = (f"{m.model.name} ({m.model.commit[:12]})" for m in (self, other))
            return [f"the model is {ours} in the run and {theirs} now"]
        if len({self.model.tokenizer, other.model.tokenizer} - {""}) > 1:
            return ["the model has another tokenizer now than in the run"]
        stored, given = (manifest.model_dump(mode="json") for manifest in (self, other))
        given["conditions"] = stored["conditions"] | given["conditions"]
        stored["conditions"] = given["conditions"] | stored["conditions"]
        stored["sampling"]["max_answer"] = max(self.sampling.max_answer, other.sampling.max_answer)
        if self.recording.covers(other.recording):
            given["recording"] = stored["recording"]
        parts = "protocol", "template", "sampling", "recording", "conditions"
        return [found for part in parts for found in _differences(part, stored[part], given[part])]

    def including(self, other: "Manifest") -> Self:
        """Returns it in today's format with what `other` adds: conditions, a higher limit, and facts of the model."""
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
