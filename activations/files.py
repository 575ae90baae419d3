"""Files that are either whole or absent, whenever the process is killed."""

import io
import logging
import os
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
from pydantic import ValidationError

from secondthoughts.activations.errors import DamagedFile, Settings, UserError

FORMAT_VERSION = 2


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft's path, and once the draft is written syncs it and renames it to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def nearest_existing(path: Path) -> Path:
    """Returns the path itself, or else the closest of its parents that is there."""
    resolved = path.resolve()
    return next(place for place in (resolved, *resolved.parents) if place.exists())


def read_toml(path: str | Path, kind: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {kind} file {path}: {error}.") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


@contextmanager
def writing_h5(path: Path, kind: str) -> Iterator[h5py.File]:
    """Yields an HDF5 file of this kind, which is stored at `path` when the block ends.

    It is built in memory, since on a full disk HDF5 fails in destructors, with a traceback for every dataset.
    """
    # From the 1.10 layout on, HDF5 checksums its own metadata.
    with h5py.File(image := io.BytesIO(), "w", libver=("v110", "v110")) as file:
        file.attrs.update(kind=kind, format_version=FORMAT_VERSION)
        yield file
    with replacing(path) as draft:
        draft.write_bytes(image.getbuffer())


@contextmanager
def reading_h5(path: Path, kind: str) -> Iterator[h5py.File]:
    """Yields an HDF5 file of this kind, and raises `DamagedFile` for whatever in it fails a checksum."""
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    try:
        with h5py.File(path, "r", locking=False) as file:
            if file.attrs.get("kind") != kind:
                raise DamagedFile(f"{path} is not a {kind} file.")
            check_version(int(file.attrs["format_version"]), path)
            yield file
    except (OSError, KeyError, RuntimeError) as error:  # h5py raises all three for a failed checksum
        advice = " `secondthoughts verify RUN --repair` sets it aside." if kind in ("traces", "residuals") else ""
        raise DamagedFile(f"{path} is damaged or is not a {kind} file ({error}).{advice}") from error


@contextmanager
def leaving_out_damage() -> Iterator[None]:
    """Turns a `DamagedFile` into a warning, so that one damaged shard does not cost the others."""
    try:
        yield
    except DamagedFile as error:
        logging.getLogger(__name__).warning("Left out: %s", error)


def read_json(
    kind: type[Settings], path: Path, damaged: str = "is damaged, or is not ours. Restore it, or move it away."
) -> Settings:
    """Returns a stored model that has a `format_version`. `damaged` follows the path in the message for a bad file."""
    try:
        stored = kind.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise UserError(f"{path} {damaged}") from error
    check_version(dict(stored)["format_version"], path)
    return stored


def check_version(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. Please upgrade.")
