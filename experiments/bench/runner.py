"""Running the contenders in turn, each in a process of its own, and keeping every result as it comes."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
from transformers.utils.logging import disable_progress_bar

from secondthoughts.activations import UserError
from secondthoughts.activations.files import write_text
from secondthoughts.activations.settings import Frozen
from secondthoughts.experiments.bench import generators, hooked, ours, script
from secondthoughts.experiments.bench.limit import Demand, Rates
from secondthoughts.experiments.bench.memory import peak_bytes
from secondthoughts.experiments.bench.pauses import pausing, without
from secondthoughts.experiments.bench.workload import Setup, Timing, Workload
from secondthoughts.experiments.display.terminal import duration, say
from secondthoughts.interp.models.weights.benchmark import MatmulBenchmark


@dataclass(frozen=True)
class Contender:
    about: str
    run: Callable[[Setup], Timing]
    natural: bool = True
    """Whether it can take traces of unequal lengths."""


CONTENDERS = {
    "ours": Contender("secondthoughts", ours.engine),
    "script": Contender("(a) careful transformers script", script.careful_script),
    "hooked": Contender("(b) nnsight, a pass per cut", hooked.pass_per_cut),
    "bare": Contender("secondthoughts, recording and cuts off", ours.bare),
    "generate-batch": Contender("(c) generate_batch", generators.generate_batch, natural=False),
    "llama.cpp": Contender("(c) llama.cpp, 16 bits", generators.llama_cpp, natural=False),
    "all-layers": Contender("secondthoughts, all layers", ours.all_layers),
    "refine": Contender("secondthoughts, refining", ours.refined),
    "int8": Contender("secondthoughts, int8", ours.int8),
}
USUAL = ("ours", "script", "hooked", "bare", "generate-batch", "llama.cpp")


class Entry(Frozen):
    contender: str
    timing: Timing
    rates: list[Rates]
    """The machine's, measured in pauses all through the timing."""
    demand: Demand


class Results(Frozen):
    workload: Workload
    entries: list[Entry] = []

    def of(self, contender: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.contender == contender]


def bench(workload: Workload, path: Path, repeats: int = 3, only: Sequence[str] = ()) -> Results:
    """Time what `path` lacks. Ours always runs, and first, since the others are held to its lengths."""
    names = _choose(workload, only)
    results = _read(path) if path.exists() else Results(workload=workload)
    if changed := [name for name, value in workload if name != "gguf" and getattr(results.workload, name) != value]:
        raise UserError(
            f"{path} holds a benchmark with another --{changed[0].replace('_', '-')}. Choose another --out."
        )
    gauge = MatmulBenchmark(Setup.of(workload).hardware)  # a mistake is named here, and not in a child
    for repeat in range(repeats):
        # Every other round runs backwards, so that a machine that slows down favours nobody.
        for name in names[::-1] if repeat % 2 else names:
            if len(results.of(name)) > repeat:
                continue
            lengths = next((entry.timing.lengths for entry in results.of("ours")), None)
            entry = _enter(name, workload, lengths, gauge)
            results = Results(workload=workload, entries=[*results.entries, entry])
            write_text(path, results.model_dump_json(indent=1) + "\n")
            say(f"Round {repeat + 1} of {repeats}, {name}: {duration(entry.timing.seconds)}.")
    return results


def _read(path: Path) -> Results:
    try:
        return Results.model_validate_json(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not a benchmark's results. Choose another --out.") from error


def _choose(workload: Workload, only: Sequence[str]) -> list[str]:
    def obstacle(name: str) -> str | None:
        if name not in CONTENDERS:
            return f"There is no contender {name!r}. Choose from {', '.join(CONTENDERS)}."
        if workload.natural and not CONTENDERS[name].natural:
            return f"{name} is timed at equal lengths only."
        return "llama.cpp needs --gguf FILE." if name == "llama.cpp" and not workload.gguf else None

    if reason := next(filter(None, map(obstacle, only)), None):
        raise UserError(reason)
    names = only or [name for name in USUAL if not obstacle(name)]
    return list(dict.fromkeys(["ours", *["script"] * ("hooked" in names), *names]))


def _enter(name: str, workload: Workload, lengths: list[int] | None, gauge: MatmulBenchmark) -> Entry:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        worker = psutil.Process(child.submit(os.getpid).result())
        work = child.submit(_time, name, workload, lengths)
        pauses = pausing(worker, work, gauge)
    timing, demand = work.result()
    timing, rates = without(pauses, timing)
    return Entry(contender=name, timing=timing, rates=rates, demand=demand)


def _time(name: str, workload: Workload, lengths: list[int] | None) -> tuple[Timing, Demand]:
    disable_progress_bar()
    setup = Setup.of(workload)
    setup = setup.with_lengths(lengths) if lengths else setup
    timing = CONTENDERS[name].run(setup)
    timing = timing.model_copy(update={"peak_bytes": _peak_bytes(setup.hardware.device)})
    return timing, Demand.of(setup.with_lengths(timing.lengths) if timing.lengths else setup)


def _peak_bytes(device: torch.device) -> int:
    return torch.cuda.max_memory_allocated(device) if device.type == "cuda" else peak_bytes()
