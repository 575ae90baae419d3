"""Does a sweep gain from more workers, and does a large run open at once?"""

import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

from secondthoughts.activations import Dose, Item, Manifest, ModelInfo, Recording, RunWriter, Sampling, Trace
from secondthoughts.experiments.study import Study, ThinkingModes, design_study
from secondthoughts.experiments.study.design import USUAL_THINKING

IDS = np.random.default_rng(0).integers(50_000, size=USUAL_THINKING).tolist()
WORDS = [f" w{token}" for token in IDS]
SWEEP = """
import sys
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.sweep.runner import sweep
sys.exit(" ".join(sweep(Study.model_validate_json(sys.argv[1]), int(sys.argv[2]), cores=1).values()).strip() or 0)
"""
OPEN = """
import sys, time
from secondthoughts.activations import Run
start = time.perf_counter()
run = Run.open(sys.argv[1])
last = run.traces[-1]
print(f"{len(run.traces):,} traces in {len(run.index):,} shards open in {time.perf_counter() - start:.2f} s", end="")
"""


def bench_sweep(study: Study, workers: int) -> str:
    """Times a sweep with one worker and with more, each in a fresh process, from its start to the report."""
    seconds = []
    for count in (1, workers):
        with tempfile.TemporaryDirectory() as folder:
            settings = study.model_copy(update={"out": Path(folder)}).model_dump_json(exclude_unset=True)
            seconds.append(_timed(SWEEP, settings, str(count))[0])
    alone, shared = seconds
    return f"1 worker: {alone:.0f} s. {workers} workers: {shared:.0f} s, which is {alone / shared:.2f} times as fast."


def bench_open(study: Study) -> str:
    """Times the opening of a run with made-up tokens, and as many traces as the study asks of one model."""
    design = design_study(study.each_model()[0], ThinkingModes())
    model = ModelInfo(name="synthetic", commit="none", architecture="none", n_layers=1, d_model=1)
    manifest = Manifest(model=model, protocol={}, template={}, sampling=Sampling(), recording=Recording())
    with tempfile.TemporaryDirectory() as folder:
        with RunWriter(folder, manifest, design.items) as writer:
            for block in design.blocks:
                for item, dose, seed in product(block.items, block.doses, block.seeds):
                    writer.add(_made_up(item, block.condition.name, dose, seed, study.cut_every))
        seconds, said = _timed(OPEN, folder)
    return f"{said}, with one of them read. With Python's start and the imports it is {seconds:.2f} s."


def _made_up(item: Item, condition: str, dose: Dose, seed: int, cut_every: int) -> Trace:
    cuts = np.append(np.arange(0, length := dose.most_thinking(USUAL_THINKING), cut_every), length)
    return Trace(
        item=item,
        condition=condition,
        dose=dose,
        seed=seed,
        prompt_ids=IDS[:100],
        token_ids=IDS[:length],
        tokens=WORDS[:length],
        suffix_ids=IDS[:5],
        option_ids=[[[number]] for number in range(len(item.scored))],
        cuts=cuts,
        option_logprobs=np.zeros((len(cuts), len(item.scored)), np.float32),
        ending="closed",
        answer_ids=IDS[:20],
        answer_text="".join(WORDS[:20]),
        answer=item.target,
        residual_key="",
        dtype="none",
    )


def _timed(program: str, *arguments: str) -> tuple[float, str]:
    start = time.perf_counter()
    said = subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)
    return time.perf_counter() - start, said
