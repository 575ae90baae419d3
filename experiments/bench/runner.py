"""Running the contenders in turn, each in a process of its own, and keeping and tabling their results."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import psutil
import torch
from transformers.utils.logging import disable_progress_bar

from secondthoughts.activations import UserError
from secondthoughts.activations.files import write_text
from secondthoughts.activations.settings import Frozen
from secondthoughts.experiments.bench import contenders, script, vllm
from secondthoughts.experiments.bench.exactness import Exactness, measure_exactness
from secondthoughts.experiments.bench.machine import Demand, Rates, demand_of, measure_in_pauses, without_pauses
from secondthoughts.experiments.bench.memory import peak_bytes
from secondthoughts.experiments.bench.workload import Setup, Timing, Workload, set_up
from secondthoughts.experiments.display.terminal import duration, say
from secondthoughts.experiments.study.forecast import hardware_of
from secondthoughts.interp.models.weights.benchmark import MatmulBenchmark


@dataclass(frozen=True)
class Contender:
    about: str
    run: Callable[[Setup], Timing]
    natural: bool = True
    """Whether it can take traces of unequal lengths."""
    package: str | None = None
    """What has to be installed for it."""


CONTENDERS = {
    "ours": Contender("secondthoughts", contenders.engine),
    "script": Contender("(a) careful transformers script", script.careful_script),
    "hooked": Contender("(b) nnsight, a pass per cut", contenders.pass_per_cut),
    "bare": Contender("secondthoughts, recording and cuts off", contenders.bare),
    "generate-batch": Contender("(c) generate_batch", contenders.generate_batch, natural=False),
    "llama.cpp": Contender("(c) llama.cpp, 16 bits", contenders.llama_cpp, natural=False),
    "vllm": Contender("(c) vLLM, generation alone", vllm.generate, package="vllm"),
    "vllm-lens": Contender("(c) vllm-lens, no forced answers", partial(vllm.generate, lens=True), package="vllm_lens"),
    "all-layers": Contender("secondthoughts, all layers", contenders.all_layers),
    "steered": Contender("secondthoughts, steering", contenders.steered),
    "refine": Contender("secondthoughts, refining", partial(contenders.engine, refine=True)),
    "int8": Contender("secondthoughts, int8", partial(contenders.engine, dtype="int8")),
}
USUAL = ("ours", "script", "hooked", "bare", "generate-batch", "llama.cpp")
USUAL_ON_CUDA = ("ours", "script", "bare", "vllm", "vllm-lens")


class TimedRun(Frozen):
    """One run of one contender."""

    contender: str
    timing: Timing
    rates: list[Rates]
    """The machine's rates, measured in pauses all through the timing."""
    demand: Demand


class Results(Frozen):
    """All that a benchmark has timed, as it is stored."""

    workload: Workload
    exactness: Exactness | None = None
    entries: list[TimedRun] = []

    def entries_of(self, contender: str) -> list[TimedRun]:
        return [entry for entry in self.entries if entry.contender == contender]


def bench(workload: Workload, path: Path, repeats: int | None = None, only: Sequence[str] = ()) -> Results:
    """Times what `path` lacks. Ours always runs, and first, since the others are held to its lengths."""
    on_cuda = hardware_of(workload).device.type == "cuda"
    names, repeats = _choose(workload, only, USUAL_ON_CUDA if on_cuda else USUAL), repeats or (1 if on_cuda else 3)
    results = _read(path) if path.exists() else Results(workload=workload)
    if changed := [name for name, value in workload if name != "gguf" and getattr(results.workload, name) != value]:
        raise UserError(
            f"{path} holds a benchmark with another --{changed[0].replace('_', '-')}. Choose another --out."
        )
    matmul = MatmulBenchmark(set_up(workload).hardware)  # a mistake is named here, and not in a child
    if not results.exactness:
        with _child() as child:
            results = results.model_copy(update={"exactness": child.submit(_exactness, workload).result()})
        say(str(results.exactness))
    for repeat in range(repeats):
        # Every other round runs backwards, so that a machine that slows down favours nobody.
        for name in names[::-1] if repeat % 2 else names:
            if len(results.entries_of(name)) > repeat:
                continue
            lengths = next((entry.timing.lengths for entry in results.entries_of("ours")), None)
            entry = _time_in_child(name, workload, lengths, matmul)
            results = results.model_copy(update={"entries": [*results.entries, entry]})
            write_text(path, results.model_dump_json(indent=1) + "\n")
            say(f"Round {repeat + 1} of {repeats}, {name}: {duration(entry.timing.seconds)}.")
    return results


def _read(path: Path) -> Results:
    try:
        return Results.model_validate_json(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not a benchmark's results. Choose another --out.") from error


def _choose(workload: Workload, only: Sequence[str], usual: Sequence[str]) -> list[str]:
    def obstacle(name: str) -> str | None:
        if name not in CONTENDERS:
            return f"There is no contender {name!r}. Choose from {', '.join(CONTENDERS)}."
        if workload.natural and not CONTENDERS[name].natural:
            return f"{name} is timed at equal lengths only."
        if (package := CONTENDERS[name].package) and not find_spec(package):
            return f"{name} is not installed."
        return "llama.cpp needs --gguf FILE." if name == "llama.cpp" and not workload.gguf else None

    if reason := next(filter(None, map(obstacle, only)), None):
        raise UserError(reason)
    names = only or [name for name in usual if not obstacle(name)]
    needed = ["ours", "script"] if "hooked" in names else ["ours"]
    return list(dict.fromkeys([*needed, *names]))


def _child() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=disable_progress_bar)


def _exactness(workload: Workload) -> Exactness:
    return measure_exactness(set_up(workload))


def _time_in_child(name: str, workload: Workload, lengths: list[int] | None, matmul: MatmulBenchmark) -> TimedRun:
    with _child() as child:
        worker = psutil.Process(child.submit(os.getpid).result())
        work = child.submit(_time, name, workload, lengths)
        pauses = measure_in_pauses(worker, work, matmul, drifts=matmul.hardware.device.type == "cpu")
    timing, demand = work.result()
    timing, rates = without_pauses(pauses, timing)
    return TimedRun(contender=name, timing=timing, rates=rates, demand=demand)


def _time(name: str, workload: Workload, lengths: list[int] | None) -> tuple[Timing, Demand]:
    setup = set_up(workload)
    setup = setup.with_lengths(lengths) if lengths else setup
    timing = CONTENDERS[name].run(setup)
    device = setup.hardware.device
    peak = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else peak_bytes()
    timing = timing.model_copy(update={"peak_bytes": peak})
    return timing, demand_of(setup.with_lengths(timing.lengths) if timing.lengths else setup)


def table(results: Results) -> str:
    """Returns the results as a Markdown table, with notes."""
    workload, ours = results.workload, results.entries_of("ours")
    lengths, demand = ours[0].timing.lengths or [], ours[0].demand
    our_rates = Rates.mean([rates for entry in ours for rates in entry.rates])

    def times(name: str, *, corrected: bool) -> list[float]:
        """Corrected times are what they would be, had the machine always run as it did during ours."""

        def speed(entry: TimedRun) -> float:
            return Rates.mean(entry.rates).flops / our_rates.flops if corrected else 1

        # A pass per cut needs traces to cut, and is spared making them again.
        makers = results.entries_of("script") if name == "hooked" else []
        generating = median([(entry.timing.generating or 0) * speed(entry) for entry in makers] or [0])
        return [entry.timing.seconds * speed(entry) + generating for entry in results.entries_of(name)]

    def ratio(name: str, *, corrected: bool) -> float:
        return median(times(name, corrected=corrected)) / median(times("ours", corrected=corrected))

    lines = [
        f"{workload.model}: {len(lengths)} traces, {sum(lengths):,} thinking tokens, the longest {max(lengths)}; "
        f"a cut every {workload.cut_every}. {results.exactness or ''}".strip(),
        "",
        "| Contender | Seconds | Range | Runs | Against ours | GFLOP/s meanwhile | At equal speed | Peak GB |",
        "| --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |",
    ]
    notes = []
    for name, contender in CONTENDERS.items():
        if not (entries := results.entries_of(name)):
            continue
        seconds, scaled = times(name, corrected=False), entries[0].timing.scaled
        flops = Rates.mean([rates for entry in entries for rates in entry.rates]).flops
        lines.append(
            f"| {contender.about}{' (scaled)' if scaled else ''} | {_spread(seconds)} "
            f"| {ratio(name, corrected=False):.2f} | {flops / 1e9:.0f} | {ratio(name, corrected=True):.2f} "
            f"| {max(entry.timing.peak_bytes or 0 for entry in entries) / 1e9:.2f} |"
        )
        if (tokens := sum(entries[0].timing.lengths or lengths)) != sum(lengths):
            notes.append(f"{contender.about}: its traces took other turns, and have {tokens:,} thinking tokens.")
        if scaled:
            added = ", plus the generation of (a)" if name == "hooked" else ""
            notes.append(f"{contender.about}: {scaled}{added}.")
    limits = [entry.demand.seconds(Rates.mean(entry.rates)) for entry in ours]
    share = median(limit / entry.timing.seconds for limit, entry in zip(limits, ours, strict=True))
    lines += [
        f"| (d) the machine's limit | {_spread(limits)} | {share:.2f} | {our_rates.flops / 1e9:.0f} | {share:.2f} | |",
        "",
        *notes,
        f"(d) is the longer of {demand.flop / 1e12:.1f} TFLOP at {our_rates.flops / 1e9:.0f} GFLOP/s and "
        f"{demand.bytes_read / 1e9:.0f} GB at {our_rates.bandwidth / 1e9:.0f} GB/s, the rates measured during ours.",
    ]
    return "\n".join(lines)


def _spread(seconds: list[float]) -> str:
    return f"{median(seconds):.1f} | {min(seconds):.1f} to {max(seconds):.1f} | {len(seconds)}"
