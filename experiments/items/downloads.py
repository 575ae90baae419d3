"""Public files, at pinned commits and checked against their hashes, and ways to read them."""

import csv
import json
import os
import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pooch

from secondthoughts.activations import UserError

DATA_FOLDER = "SECONDTHOUGHTS_DATA"


@cache
def sources() -> dict[str, Any]:
    """Returns each folder's citation and licence, and where its files are published."""
    return tomllib.loads(files(__package__).joinpath("material", "sources.toml").read_text(encoding="utf-8"))


def credit(*folders: str) -> str:
    return "; ".join("{citation} (licence: {licence})".format_map(sources()[folder]) for folder in folders)


def url_of(name: str) -> str:
    folder, _, file = name.partition("/")
    source = sources()[folder]
    path = quote(f"{source['repository']}/{source['commit']}/{source['path']}/{file}")
    return f"https://raw.githubusercontent.com/{path}"


def fetch(name: str) -> Path:
    """Returns the file from the folder that `SECONDTHOUGHTS_DATA` names, or else from the cache or the web."""
    source, _, file = name.partition("/")
    url, sha256 = url_of(name), sources()[source]["sha256"][file]
    if folder := os.environ.get(DATA_FOLDER):
        path = Path(folder) / name
        if not path.is_file():
            raise UserError(f"{DATA_FOLDER} is set, but there is no {path}. Save {url} there.")
        if pooch.file_hash(str(path)) != sha256:
            raise UserError(f"{path} is not the published file: its hash differs. Save {url} there again.")
        return path
    try:
        cache = pooch.os_cache("secondthoughts") / name
        return Path(pooch.retrieve(url, f"sha256:{sha256}", cache.name, cache.parent))
    except (OSError, ValueError) as error:
        raise UserError(
            f"Could not download {url} ({type(error).__name__}). Without a connection, save it as FOLDER/{name} "
            f"and set {DATA_FOLDER}=FOLDER."
        ) from error


def json_rows(name: str) -> list[dict[str, Any]]:
    with fetch(name).open(encoding="utf-8") as lines:
        return list(map(json.loads, lines))


def table_rows(name: str, delimiter: str = ",") -> list[dict[str, str]]:
    """Returns a table's rows, with the line breaks and stray spaces of each cell collapsed."""
    with fetch(name).open(encoding="utf-8", newline="") as lines:
        rows = csv.DictReader(lines, delimiter=delimiter)
        return [{column: " ".join(cell.split()) for column, cell in row.items()} for row in rows]
