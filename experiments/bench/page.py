"""How fast a large run's report opens and filters, in Chromium."""

import shutil
import tempfile
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np

from secondthoughts.activations import Run, RunWriter, UserError
from secondthoughts.activations.residuals import HeldResiduals
from secondthoughts.experiments.report import report
from secondthoughts.experiments.report.document import REPORT
from secondthoughts.experiments.stages.tracks import (
    Tracks,
    load_readings,
    load_tracks,
    save_readings,
    save_tracks,
    tracked_layers,
)
from secondthoughts.probes import Reading

ROUNDS, NOISE = 5, 0.2
OPENED = """async () => {
  while (!document.querySelector("#telling .token")) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return performance.now();
}"""
FILTERED = """async ([id, value]) => {
  const [control, card] = [id, "trace"].map((name) => document.getElementById(name));
  delete card.dataset.trace;
  const start = performance.now();
  control.value = typeof value === "number" ? control.options[value].value : value;
  control.dispatchEvent(new Event(id === "search" ? "input" : "change"));
  while (!card.dataset.trace && card.offsetParent) await new Promise((done) => setTimeout(done));
  await new Promise(requestAnimationFrame);
  await new Promise((done) => setTimeout(done));
  return performance.now() - start;
}"""
"""From the change of a control until the page has been painted with its first trace."""
FILTERS = (
    ("filter-family", 1),
    ("filter-family", 2),
    ("filter-family", 0),
    ("search", "wait"),
    ("search", "not there"),
)


def bench_page(run: Run, traces: int) -> str:
    """Times the report of a run in which this one's traces and tracks are repeated until there are so many."""
    if not (chromium := shutil.which("chromium")):
        raise UserError("This benchmark needs chromium on the PATH, and the package playwright.")
    if len({trace.item.family for trace in run.traces}) < 2:
        raise UserError(f"{run.path} needs traces of two families, for a filter to choose between.")
    with tempfile.TemporaryDirectory() as folder:
        large = _repeated(run, traces, Path(folder))
        report(large)
        opening, filtering = _timed(large.path / REPORT, chromium)
        size, tokens = (large.path / REPORT).stat().st_size, sum(trace.thinking_tokens for trace in large.traces)
    return (
        f"{traces:,} traces with {tokens:,} tokens and {len(tracked_layers(run))} layers make a page of "
        f"{size / 1e6:.0f} MB. Over {ROUNDS} rounds it opens in a median of {median(opening) / 1000:.2f} s, and at "
        f"most {max(opening) / 1000:.2f}. A filter answers in a median of {median(filtering):.0f} ms, and at most "
        f"{max(filtering):.0f}."
    )


def _repeated(run: Run, count: int, folder: Path) -> Run:
    """A copy has shuffled tokens and noisy tracks, or the page would compress far better than a real one."""
    originals, copies, random = {}, [], np.random.default_rng(0)
    for number, trace in enumerate(islice(cycle(run.traces), count)):
        item = replace(trace.item, id=f"{trace.item.id}-{number}")
        copies.append(
            replace(trace, item=item, tokens=[trace.tokens[at] for at in random.permutation(len(trace.tokens))])
        )
        originals[copies[-1].id] = trace.id
    manifest = run.manifest.model_copy(update={"recording": run.manifest.recording.model_copy(update={"layers": ()})})
    with RunWriter(folder, manifest, [trace.item for trace in copies]) as writer:
        for trace in copies:
            writer.add(replace(trace, source=HeldResiduals()))
    large, readings = Run.open(folder), load_readings(run)
    names: list[str | int] = ["probe", *tracked_layers(run)]
    tracks = {name: load_tracks(run, name) for name in names}

    def noisy(track: np.ndarray) -> np.ndarray:
        return track + random.normal(scale=NOISE, size=len(track))

    def copied(by_trace: Tracks) -> Tracks:
        return {copy: noisy(by_trace[original]) for copy, original in originals.items() if original in by_trace}

    save_tracks(large, {name: copied(each) for name, each in tracks.items()})
    read = {
        copy: Reading(*map(noisy, readings[original])) for copy, original in originals.items() if original in readings
    }
    save_readings(large, {"probe": read})
    return large


def _timed(page_file: Path, chromium: str) -> tuple[list[float], list[float]]:
    """Returns the milliseconds that each opening took, and each filter."""
    from playwright.sync_api import sync_playwright

    opening, filtering = [], []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        for _ in range(ROUNDS):
            page = browser.new_page(viewport={"width": 1280, "height": 800})
            page.goto(page_file.as_uri(), wait_until="commit")
            opening.append(page.evaluate(OPENED))
            page.click("nav a[href='#traces']")
            page.wait_for_selector("#trace .token")
            filtering += [page.evaluate(FILTERED, list(change)) for change in FILTERS]
            page.close()
    return opening, filtering
