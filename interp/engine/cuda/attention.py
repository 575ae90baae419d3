"""Paged attention as a Triton kernel. One call serves a layer: decoding rows, prompts and branches alike.

Its shapes depend on the number of rows alone, so that a CUDA graph can replay it. Scores and sums are float32, and
their order is fixed.
"""

from typing import Any, no_type_check

import torch
import triton
import triton.language as tl
from jaxtyping import Float

from secondthoughts.interp.engine.kv_cache import PAGE_TOKENS
from secondthoughts.interp.engine.layout import Layout, Operands

LOWEST = tl.constexpr(-1e30)
LANES = 32
"""A program takes so many queries at once: the heads that share a key head, of as many of a group's rows as fit."""
BLOCK_BYTES = 2**14
"""Of keys at a time, so that all stages fit in the 99 KB of shared memory that consumer cards have."""
LAUNCH = {"num_warps": 4, "num_stages": 3}
BUSY_ROWS = 256
"""With fewer rows than this, each row's keys are split among programs, or most of the GPU would be idle."""


class KernelAttention:
    """Serves the layers of one step, from a layout on a GPU."""

    def __init__(self, layout: Layout) -> None:
        self._layouts = {layout.tokens.device: layout}

    def __call__(self, layer: Operands) -> Float[torch.Tensor, "row kv_head group d_value"]:
        queries, new_keys, new_values = (x.contiguous() for x in (layer.queries, layer.new_keys, layer.new_values))
        if queries.device not in self._layouts:  # the model is spread over several
            parts = next(iter(self._layouts.values()))
            self._layouts[queries.device] = Layout(*(torch.as_tensor(part, device=queries.device) for part in parts))
        layout, (rows, kv_heads, group, _) = self._layouts[queries.device], queries.shape
        splits, sizes = max(BUSY_ROWS // rows, 1), sizes_of(layer)
        mixed = new_values.new_empty(splits, rows, kv_heads, group, new_values.shape[-1])
        log_sums = mixed.new_empty(mixed.shape[:-1], dtype=torch.float32)
        cached = new_keys, new_values, layer.keys, layer.values
        with torch.cuda.device_of(queries):
            store[(rows,)](*cached, layout.slots, kv_heads, sizes["D_KEY"], sizes["D_VALUE"], PAGE_TOKENS)
            scalars = layer.scaling, layer.window or None, layer.softcap or None
            tables = layout.positions, layout.ends, layout.roots, layout.reaches, layout.groups, layout.segments
            attend[kv_heads, rows, splits](
                queries, *cached, layer.sinks, *scalars, *tables, layout.pages, mixed, log_sums, **sizes, **LAUNCH
            )
        return mixed[0] if splits == 1 else (mixed * log_sums.softmax(0)[..., None]).sum(0)


def sizes_of(layer: Operands) -> dict[str, Any]:
    """Returns the constants for which `attend` is compiled."""
    _, kv_heads, group, d_key = layer.queries.shape
    d_value = layer.values.shape[-1]
    key_width, value_width = (max(triton.next_power_of_2(d), 16) for d in (d_key, d_value))
    keys = BLOCK_BYTES // (max(key_width, value_width) * layer.keys.itemsize)
    return {
        "KV_HEADS": kv_heads,
        "GROUP": group,
        "D_KEY": d_key,
        "D_VALUE": d_value,
        "KEY_WIDTH": key_width,
        "VALUE_WIDTH": value_width,
        "LANES": max(LANES, triton.next_power_of_2(group)),
        "KEYS": min(max(keys, 16), PAGE_TOKENS),
        "PAGE": PAGE_TOKENS,
    }


@triton.jit
@no_type_check
def _store_row(new, pool, row, slot, KV_HEADS: tl.constexpr, D: tl.constexpr, PAGE: tl.constexpr):
    for start in tl.static_range(0, KV_HEADS * D, 1024):
        index = start + tl.arange(0, 1024)
        real = index < KV_HEADS * D
        line = (slot // PAGE * KV_HEADS + index // D) * PAGE + slot % PAGE
        tl.store(pool + line.to(tl.int64) * D + index % D, tl.load(new + row * KV_HEADS * D + index, real), real)


@triton.jit
@no_type_check
def store(
    new_keys,
    new_values,
    keys,
    values,
    slots,
    KV_HEADS: tl.constexpr,
    D_KEY: tl.constexpr,
    D_VALUE: tl.constexpr,
    PAGE: tl.constexpr,
):
    """Caches one row's keys and values."""
    row = tl.program_id(0)
    slot = tl.load(slots + row)
    if slot >= 0:
        _store_row(new_keys, keys, row, slot, KV_HEADS, D_KEY, PAGE)
        _store_row(new_values, values, row, slot, KV_HEADS, D_VALUE, PAGE)


@triton.jit
@no_type_check
def _load_lines(tensor, lines, wanted, D: tl.constexpr, WIDTH: tl.constexpr):
    """Returns some lines of a tensor whose last axis is D long, filled up with zeros."""
    column = tl.arange(0, WIDTH)[None, :]
    return tl.load(tensor + lines.to(tl.int64)[:, None] * D + column, wanted[:, None] & (column < D), other=0.0)


@triton.jit
@no_type_check
def _mix(query, key, value, visible, peak, total, mixed, scaling, softcap):
    """Takes a block of keys into the softmax so far: its highest score, its sum of weights, and its weighted values."""
    scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scaling
    if softcap is not None:
        scores = softcap * (2 * tl.sigmoid(2 * scores / softcap) - 1)  # tanh
    scores = tl.where(visible, scores, -float("inf"))
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights, shrink = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
    mixed = tl.dot(weights.to(value.dtype), value, mixed * shrink[:, None], input_precision="ieee")
    return new_peak, total * shrink + tl.sum(weights, 1), mixed


@triton.jit
@no_type_check
def attend(
    queries,
    new_keys,
    new_values,
    keys,
    values,
    sinks,
    scaling,
    window,
    softcap,
    positions,
    ends,
    roots,
    reaches,
    groups,
    segments,
    pages,
    out,  # [split, row, kv_head, group, d_value]
    log_sums,  # [split, row, kv_head, group]
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    D_KEY: tl.constexpr,
    D_VALUE: tl.constexpr,
    KEY_WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    KEYS: tl.constexpr,
    PAGE: tl.constexpr,
):
    """Attends for one key head, a few rows from this program's on, and its share of their keys. See `Layout`."""
    head, first, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    group = groups + 4 * first
    if (first - tl.load(group)) % (LANES // GROUP) != 0:  # the program of an earlier row does this one too
        return
    stop = tl.minimum(first + LANES // GROUP, tl.load(group + 1))
    lane, step = tl.arange(0, LANES), tl.arange(0, KEYS)
    row = first + lane // GROUP
    live = row < stop
    line = (row * KV_HEADS + head) * GROUP + lane % GROUP
    query = _load_lines(queries, line, live, D_KEY, KEY_WIDTH)
    end, earliest = tl.load(ends + row, live, other=0), tl.zeros([LANES], tl.int32)
    if window is not None:
        earliest = tl.load(positions + row, live, other=2**30) - window + 1

    peak, total = tl.full([LANES], LOWEST, tl.float32), tl.zeros([LANES], tl.float32)
    mixed = tl.zeros([LANES, VALUE_WIDTH], tl.float32)
    if sinks is not None:
        peak = tl.where(split == 0, tl.load(sinks + head * GROUP + lane % GROUP).to(tl.float32), peak)
        total = tl.where(split == 0, total + 1, total)

    lowest, highest = tl.min(earliest), tl.max(end)
    for number in range(tl.load(group + 2), tl.load(group + 3)):
        segment = segments + 4 * number
        table, start = pages + tl.load(segment), tl.load(segment + 1)
        # From here on, positions count from the table's first.
        begin = tl.maximum(tl.load(segment + 2), lowest) - start
        until = tl.minimum(tl.load(segment + 3), highest) - start
        for block in range(begin // KEYS + split, tl.cdiv(until, KEYS), tl.num_programs(2)):
            at = block * KEYS + step
            written = (begin <= at) & (at < until)
            page = tl.load(table + block * KEYS // PAGE)
            lines = (page * KV_HEADS + head) * PAGE + at % PAGE
            key = _load_lines(keys, lines, written, D_KEY, KEY_WIDTH)
            value = _load_lines(values, lines, written, D_VALUE, VALUE_WIDTH)
            visible = written[None, :] & (at[None, :] < (end - start)[:, None])
            if window is not None:
                visible &= at[None, :] >= (earliest - start)[:, None]
            peak, total, mixed = _mix(query, key, value, visible, peak, total, mixed, scaling, softcap)

    root = tl.where(split == 0, tl.min(tl.load(roots + row, live, other=2**30)), stop)
    for block in tl.range(root, stop, 16, num_stages=1):
        node = block + tl.arange(0, 16)
        real = node < stop
        node_key = _load_lines(new_keys, node * KV_HEADS + head, real, D_KEY, KEY_WIDTH)
        node_value = _load_lines(new_values, node * KV_HEADS + head, real, D_VALUE, VALUE_WIDTH)
        leads = (node[None, :] <= row[:, None]) & (row[:, None] < tl.load(reaches + node, real, other=0)[None, :])
        if window is not None:
            leads &= tl.load(positions + node, real, other=0)[None, :] >= earliest[:, None]
        peak, total, mixed = _mix(query, node_key, node_value, leads, peak, total, mixed, scaling, softcap)

    total = tl.maximum(total, 1.0)  # it is less only for a row that saw nothing
    line += split * tl.num_programs(1) * KV_HEADS * GROUP
    column = tl.arange(0, VALUE_WIDTH)[None, :]
    tl.store(out + line[:, None] * D_VALUE + column, mixed / total[:, None], live[:, None] & (column < D_VALUE))
    tl.store(log_sums + line, peak + tl.log(total), live)
