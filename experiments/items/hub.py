"""Data sets on the Hugging Face hub, which are named as `hf:NAME[:CONFIG][:SPLIT]`."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from secondthoughts.activations import UserError
from secondthoughts.activations.errors import first_line

HUB = "hf:"


@cache
def hub_rows(source: str) -> Iterable[dict[str, Any]]:
    """Returns the rows of a split: the one that is named, or else `test`, or else the only one."""
    import datasets

    name, *parts = source.removeprefix(HUB).split(":")
    if len(parts) > 2 or not all([name, *parts]):
        raise UserError(f"A data set on the hub is named as {HUB}NAME[:CONFIG][:SPLIT].")
    try:
        config = (
            parts.pop(0) if parts and (len(parts) == 2 or parts[0] in datasets.get_dataset_config_names(name)) else None
        )
        splits = datasets.get_dataset_split_names(name, config)
        split = parts[0] if parts else "test" if len(splits) > 1 else splits[0]
        if split in splits:
            return datasets.load_dataset(name, config, split=split)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise UserError(f"`datasets` cannot load it: {first_line(error)}") from error
    raise UserError(f"It has no split or config {split!r}. Its splits are {', '.join(splits)}.")
