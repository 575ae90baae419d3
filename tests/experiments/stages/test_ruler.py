"""`ruler` forces answers by other cues, and lets the model think on freely."""

import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from secondthoughts.activations import Run
from secondthoughts.experiments.report.document import summarise
from secondthoughts.experiments.stages.ruler.compute import Measurements
from secondthoughts.experiments.stages.ruler.measure import ruler
from secondthoughts.interp import Reasoner
from secondthoughts.interp.generation.replay import CueReplay
from support import planted
from support.traced import page_of


@pytest.mark.slow
def test_other_cues_match_plain_forward_passes(tiny_folder):
    model, network = Reasoner.load(tiny_folder, dtype="float32"), AutoModelForCausalLM.from_pretrained(tiny_folder)
    thought, cues = model.think("Why?", ["Yes", "Not at all"], max_thinking=12), ["My answer is", "Answer (Yes or No):"]
    ((_, logprobs),) = model.run_cue_replays([CueReplay(thought, [0, 7], cues)])

    @torch.no_grad()
    def expected(cue, cut, option):
        text = model.protocol.closing + cue
        read, total = thought.prompt_ids + thought.token_ids[:cut] + model.chat.continuation(text), []
        for ids in model.chat.option_ids_after(thought.item, text)[option]:
            steps = network(torch.tensor([read + ids])).logits[0, len(read) - 1 : -1].log_softmax(-1)
            total.append(steps[range(len(ids)), ids].sum())
        return float(torch.stack(total).logsumexp(0))

    oracle = [[[expected(cue, cut, option) for option in range(2)] for cut in (0, 7)] for cue in cues]
    np.testing.assert_allclose(logprobs, oracle, atol=1e-3)


@pytest.mark.usefixtures("unrendered_figures")
def test_continuations_start_from_their_cut_and_the_ruler_grows(probed_run, command):
    shutil.copytree(probed_run.path, "run")
    copy = Run.open("run")
    assert "`secondthoughts ruler` does that" in summarise(copy).results["ruler"].skipped
    first = ruler(copy, traces=2, continuations=1, dtype="float32")
    said = command("ruler", "run", "--traces", 16, "--continuations", 2, "--dtype", "float32").out
    measured, traces = Measurements.load(copy), {trace.id: trace for trace in copy.traces}
    assert measured.continuations[:6] == first.continuations
    assert (len(measured.cued), len(measured.continuations)) == (16, 96)
    after = {True: set(), False: set()}
    for free in measured.continuations:
        after[free.cut >= (planted.change_of(traces[free.trace]) or 999)].add(free.answer)
    assert after == {True: {"No"}, False: {"Yes", "No"}}
    same = np.mean([free.answer == traces[free.trace].forced_answer_at(free.cut) for free in measured.continuations])
    assert f"Of 96 free continuations, {same:.0%}" in said
    assert "The two orders agree with each other at 100%" in said
    assert "Under the cue that differs most" in command("report", "run").out
    assert "With options listed in reverse" in page_of("run")
    assert "already has these" in command("ruler", "run", "--traces", 3).err
    assert copy.fingerprint == Run.open("run").fingerprint
