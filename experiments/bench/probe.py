"""`bench-probe`: the answer probe's sweep beside a loop of scikit-learn fits, and its memory on a large run."""

import multiprocessing
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from secondthoughts.activations import Run, RunWriter, UserError
from secondthoughts.activations.storage.folder import LENS, RESIDUALS
from secondthoughts.experiments import stages
from secondthoughts.experiments.bench.memory import peak_bytes
from secondthoughts.probes import ProbeFit
from secondthoughts.probes.fitting.crossfit import best_feature
from secondthoughts.probes.fitting.targets import followed
from secondthoughts.probes.fitting.tuning import CENTRING, LEFT_OUT, PENALTIES, partly_centred
from secondthoughts.probes.splits import FOLDS

Returned = TypeVar("Returned")


def bench_probe(run: Run) -> str:
    """Times the answer probe's fit beside a loop of scikit-learn fits, and compares their out-of-fold estimates.

    The loop is timed on one feature, without reading it. Its direct solver takes as long for any other.
    """
    start = time.perf_counter()
    fit = ProbeFit.of(run)
    seconds, feature, rows = time.perf_counter() - start, best_feature(fit.ridge.fits[None], FOLDS), fit.rows
    x = rows.at(lambda trace, cuts: feature.along(trace.residuals(feature.layer), trace.tokens)[cuts])
    y, ours, difference = rows.targets[:, 0].astype(x.dtype), fit.ridge.fits[None][feature], 0.0
    start, everywhere = time.perf_counter(), np.ones(len(x), bool)
    centred_x, centred_y = (partly_centred(values, rows.trace, everywhere) for values in (x, y))
    for (side, learns), (index, left_out) in product(fit.ridge.subsets.items(), enumerate(LEFT_OUT)):
        out = np.isin(rows.folds, list(left_out))
        scaler, test = StandardScaler(), learns & out
        train, labels = scaler.fit_transform(centred_x[learns & ~out]), centred_y[learns & ~out]
        scaled = scaler.transform(x[test]) if left_out else None
        for penalty in PENALTIES:
            ridge = Ridge(alpha=penalty * len(train)).fit(train, labels)
            theirs = ridge.predict(scaled) if left_out else None
            if side is None and index < FOLDS and penalty == ours.penalty[FOLDS, 0]:
                theirs += ridge.predict(scaler.transform(0 * x[:1])) * CENTRING / (1 - CENTRING)
                difference = max(difference, float(np.abs(theirs - ours.estimates[FOLDS, test, 0]).max()))
    features, sets = len(fit.ridge.fits[None]), len(fit.ridge.subsets) * len(LEFT_OUT)
    loop = (time.perf_counter() - start) * features
    return (
        f"{features} features, {len(PENALTIES)} penalties and {sets} training sets, over "
        f"{len(x):,} cuts: {seconds:.1f} s, with reading the run.\n"
        f"A loop of scikit-learn fits: {loop:.0f} s, scaled from one feature. That is {loop / seconds:.1f} "
        f"times as long, and the estimates differ by at most {difference:.3f}."
    )


def bench_probe_memory(run: Run, gigabytes: float) -> str:
    """Measures the stage `probe` on a temporary run, which repeats these traces until it has that size."""
    if not run.layers:
        raise UserError(f"No layer is recorded for all traces of {run.path}. `secondthoughts record` adds them.")
    with TemporaryDirectory(dir=run.path, prefix=".bench-") as folder:
        traces = _in_child(_repeat, run.path, Path(folder), gigabytes)
        stored = sum(path.stat().st_size for path in (Path(folder) / RESIDUALS).iterdir())
        peak, seconds = _in_child(_probe, Path(folder))
    return (
        f"`probe` on {traces:,} traces with {stored / 1e9:.1f} GB of residuals: "
        f"{peak / 1e9:.2f} GB of memory at most, and {seconds:.0f} s."
    )


def _in_child(work: Callable[..., Returned], *arguments: object) -> Returned:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(work, *arguments).result()


def _repeat(source: Path, folder: Path, gigabytes: float) -> int:
    run = Run.open(source)
    traces = followed(run.traces)
    mean = 2 * run.manifest.model.d_model * len(run.layers) * np.mean([trace.rows_at("trace") for trace in traces])
    count = max(ceil(gigabytes * 1e9 / mean), len(traces))
    with RunWriter(folder, run.manifest, run.items) as writer:
        for number in range(count):
            held = traces[number % len(traces)].in_memory(run.layers)
            writer.add(replace(held, seed=number, residual_key=str(number)))
    if (source / LENS).exists():
        shutil.copy(source / LENS, folder)
    return count


def _probe(folder: Path) -> tuple[int, float]:
    start = time.perf_counter()
    stages.probe(Run.open(folder))
    return peak_bytes(), time.perf_counter() - start
