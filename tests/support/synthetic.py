"""Runs made without a model: noise in which one direction of one layer carries the reading."""

from dataclasses import replace

import numpy as np

from secondthoughts.activations import Item, Manifest, ModelInfo, Recording, Run, RunWriter, Sampling, Trace
from secondthoughts.activations.residuals import HeldResiduals

WIDTH, LAYERS, SIGNAL_LAYER = 24, (0, 1), 1
DIRECTION = np.random.default_rng(7).normal(size=WIDTH) / np.sqrt(WIDTH)
MANIFEST = Manifest(
    model=ModelInfo(name="synthetic", commit="0" * 40, architecture="none", n_layers=2, d_model=WIDTH),
    protocol={"kind": "native"},
    template={},
    sampling=Sampling(),
    recording=Recording(layers=LAYERS, cut_every=4),
)


def item(number, **fields):
    defaults = {"pragmatic": "Yes", "literal": "No", "id": f"item-{number}", "group": f"group-{number // 2}"}
    return Item(**{"prompt": f"Question {number}?", "options": ["Yes", "No"]} | defaults | fields)


def trace(asked, reading, *, dose="natural", seed=0, signal=1.0, **fields):
    """`reading` is the log-odds of the item's target after 0, 1, 2, ... tokens."""
    reading, length = np.asarray(reading, float), len(reading) - 1
    random = np.random.default_rng([seed, *asked.id.encode()])
    cuts = np.unique([*range(0, length, 4), length])
    first = reading[cuts] * (1 if asked.target == asked.options[0] else -1)
    arrays = {("trace", layer): 0.3 * random.normal(size=(length + 1, WIDTH)) for layer in LAYERS}
    arrays["trace", SIGNAL_LAYER] += signal * np.outer(reading, DIRECTION)
    token_ids = random.integers(50, size=length).tolist()
    answer = asked.options[int(first[-1] <= 0)]
    defaults = {
        "prompt_ids": [1, 2, 3],
        "token_ids": token_ids,
        "tokens": [f" w{token}" for token in token_ids],
        "suffix_ids": [4],
        "option_ids": [[[5]], [[6]]],
        "cuts": cuts,
        "option_logprobs": -np.logaddexp(0, np.column_stack([-first, first])).astype(np.float32),
        "ending": "closed",
        "answer_ids": [5],
        "answer_text": answer,
        "answer": answer,
        "residual_key": f"{asked.id}-{dose}-{seed}".encode().hex(),
        "dtype": "float32",
        "source": HeldResiduals({at: rows.astype(np.float32) for at, rows in arrays.items()}),
    }
    return Trace(asked, dose, seed, **defaults | fields)


def step(change, length=60, before=4, after=-4):
    return np.where(np.arange(length + 1) < change, before, after)


def run(folder, traces, manifest=MANIFEST):
    with RunWriter(folder, manifest, list(dict.fromkeys(made.item for made in traces))) as writer:
        for made in traces:
            writer.add(made)
    return Run.open(folder)


def cancelling(count=30, signal=1.0):
    """Two traces in three change their reading, each at a token of its own. Returns the traces and those tokens."""
    changes = [int(at) if n % 3 else None for n, at in enumerate(np.random.default_rng(1).integers(12, 46, count))]
    return [trace(item(n), step(change or 99), signal=signal) for n, change in enumerate(changes)], changes


def mixed_formats(state):
    """Plain and flipped questions whose readings rise or fall. Residuals carry the `reading`, or else the answer."""
    traces, random = [], np.random.default_rng(0)
    for number in range(48):
        flipped = number % 2
        labels = {"pragmatic": "No", "literal": "Yes"} if flipped else {}
        asked = item(number, extra={"format": ["plain", "flipped"][flipped]}, **labels)
        reading = random.choice([-1, 1]) * step(random.integers(10, 50))
        traces.append(trace(asked, reading, signal=-1 if flipped and state == "answer" else 1))
    return traces


def of_kind(number, kind, **fields):
    """A trace whose first state lies in the cluster of its kind of question."""
    made = trace(item(number, **fields), step(8 + number % 12, length=24))
    made.source.arrays["trace", 1][0, kind] += 4
    return made


def with_threshold(readout, threshold):
    return replace(readout, calibration=readout.calibration.model_copy(update={"threshold": threshold}))


def eager(readout):
    """Returns a readout that stops whatever it may stop, at once."""
    return with_threshold(readout, 0)
