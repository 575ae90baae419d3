"""The one hash that names things and orders them at random, alike on every machine."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

DIGITS = 16


def digest(value: object) -> str:
    """Returns the start of the SHA-256 of a value's JSON, in hexadecimal."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGITS]


def prefix_digests(values: Iterable[object]) -> list[str]:
    """Returns the `digest` of the list of no values, of the first, of the first two, and so on, in one pass."""
    running, separator, digests = hashlib.sha256(b"["), b"", [digest([])]
    for value in values:
        running.update(separator + json.dumps(value, sort_keys=True).encode())
        closed, separator = running.copy(), b", "
        closed.update(b"]")
        digests.append(closed.hexdigest()[:DIGITS])
    return digests


def file_digest(path: Path) -> str:
    """Returns the whole SHA-256 of a file's bytes, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
