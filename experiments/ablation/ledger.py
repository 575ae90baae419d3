"""What a run remembers of its ablations besides their outcomes: the arms, who had which part, and costly measures."""

from typing import Self

from pydantic import BaseModel

from secondthoughts.activations import Arm, Run
from secondthoughts.activations.files import FORMAT_VERSION, read_json, write_text

LEDGER = "ablations/ledger.json"


class StoredArm(BaseModel):
    arm: Arm
    roles: dict[str, str] = {}
    """The role in which each trace's outcome was last measured, by its id."""


class Ranking(BaseModel):
    """A number for each head and for each MLP, by layer."""

    heads: list[list[float]]
    mlps: list[float]


class Ledger(BaseModel):
    format_version: int = FORMAT_VERSION
    cohort: dict[str, list[str]] = {}
    arms: dict[str, StoredArm] = {}
    """The arms that the user gave and their controls, by a key that also stands for what each was fitted on."""
    divergences: dict[str, float] = {}
    steerings: dict[str, tuple[int, float]] = {}
    """The layer and strength that each of the suite's sweeps chose. Later labels must not choose again."""
    rankings: dict[str, Ranking] = {}
    """The suite's rankings of sites, by a hash of what they were made from."""

    @classmethod
    def read(cls, run: Run) -> Self:
        if not (path := run.path / LEDGER).is_file():
            return cls()
        return read_json(cls, path, "is damaged. Remove it: the same commands then find their outcomes again.")

    def write(self, run: Run) -> None:
        write_text(run.path / LEDGER, self.model_dump_json())
