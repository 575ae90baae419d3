"""Trace shards: immutable files that hold a few traces each, without their residuals.

A shard is columns laid end to end, so reading costs the same few HDF5 calls however many traces it holds.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from secondthoughts.activations.errors import UserError
from secondthoughts.activations.files import reading_h5, writing_h5
from secondthoughts.activations.item import Item
from secondthoughts.activations.residuals import Residuals
from secondthoughts.activations.storage.manifest import Manifest
from secondthoughts.activations.storage.migration import from_format_1
from secondthoughts.activations.trace import Trace

ID_COLUMNS = ("prompt_ids", "token_ids", "suffix_ids", "answer_ids")
COLUMNS = dict.fromkeys((*ID_COLUMNS, "cuts"), np.int32) | {"option_logprobs": np.float32}
FIELDS = (
    *("condition", "dose", "seed", "tokens", "option_ids", "ending", "answer_text", "answer", "residual_key", "dtype"),
    *("reason", "reported_tokens", "coded_by", "cut_off_at", "revision", "short_answers"),
)
"""The fields of a trace that are stored as JSON. They are part of the format."""


def write_trace_shard(path: Path, traces: Sequence[Trace]) -> None:
    columns = {name: [np.asarray(getattr(t, name), dtype).ravel() for t in traces] for name, dtype in COLUMNS.items()}
    records = [
        {"item": trace.item.id, "lengths": {name: len(parts[row]) for name, parts in columns.items()}}
        | {name: getattr(trace, name) for name in FIELDS}
        for row, trace in enumerate(traces)
    ]
    # Bytes, because HDF5 cannot checksum strings of varying length.
    columns["records"] = [np.frombuffer(json.dumps(records).encode(), np.uint8)]
    with writing_h5(path, "traces") as file:
        for name, parts in columns.items():
            file.create_dataset(name, data=np.concatenate(parts), fletcher32=True, compression="gzip", shuffle=True)


def read_trace_shard(path: Path, items: Mapping[str, Item], residuals: Residuals, manifest: Manifest) -> list[Trace]:
    """Returns a shard's traces, which find their residuals in `residuals`. Those of format 1 are migrated."""
    with reading_h5(path, "traces") as file:
        records, version = json.loads(file["records"][:].tobytes()), file.attrs["format_version"]
        columns = {
            name: np.split(file[name][:], np.cumsum([record["lengths"][name] for record in records[:-1]], dtype=int))
            for name in COLUMNS
        }
    if unknown := {record["item"] for record in records} - items.keys():
        raise UserError(f"{path} has traces of the item {min(unknown)!r}, which is missing from the run's items.jsonl.")
    for record in records:  # a large run repeats each of these thousands of times
        record["tokens"] = list(map(sys.intern, record["tokens"]))
        record["option_ids"] = _shared_option_ids(json.dumps(record["option_ids"]))
    traces = [
        Trace(
            item=items[record["item"]],
            cuts=columns["cuts"][row],
            option_logprobs=columns["option_logprobs"][row].reshape(len(columns["cuts"][row]), -1),
            source=residuals,
            model=manifest.model,
            **{name: columns[name][row].tolist() for name in ID_COLUMNS},
            **{name: record[name] for name in FIELDS if name in record},
        )
        for row, record in enumerate(records)
    ]
    return [from_format_1(trace, manifest) for trace in traces] if version == 1 else traces


@lru_cache(maxsize=1024)
def _shared_option_ids(text: str) -> list[list[list[int]]]:
    return json.loads(text)
