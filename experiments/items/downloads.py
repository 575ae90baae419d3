"""Public files, checked against their hashes."""

import os
from pathlib import Path

import pooch

from secondthoughts.activations import UserError

DATA_FOLDER = "SECONDTHOUGHTS_DATA"


def fetch(name: str, url: str, sha256: str) -> Path:
    """The file from the folder that `SECONDTHOUGHTS_DATA` names, or else from the cache, downloaded if need be."""
    if folder := os.environ.get(DATA_FOLDER):
        path = Path(folder) / name
        if not path.is_file():
            raise UserError(f"{DATA_FOLDER} is set, but there is no {path}. Save {url} there.")
        if pooch.file_hash(str(path)) != sha256:
            raise UserError(f"{path} is not the published file: its hash differs. Save {url} there again.")
        return path
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", name, pooch.os_cache("secondthoughts")))
    except (OSError, ValueError) as error:
        raise UserError(
            f"Could not download {url} ({type(error).__name__}). Without a connection, save it as FOLDER/{name} "
            f"and set {DATA_FOLDER}=FOLDER."
        ) from error
