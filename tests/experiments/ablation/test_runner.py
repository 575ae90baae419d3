"""What an arm is fitted on, and how its traces think and are scored."""

from dataclasses import replace

import numpy as np
import pytest

from secondthoughts.activations.doses import NATURAL
from secondthoughts.experiments import stages
from secondthoughts.experiments.ablation import ablate
from secondthoughts.experiments.ablation.cohort import split_traces
from secondthoughts.interp import Ablator, Reasoner
from secondthoughts.probes.fitting.directions import around_reversal, probe_direction, sample_at_cuts
from support import planted
from support.ablations import table, trace_into


@pytest.mark.slow
def test_a_run_made_with_a_readout_is_thought_afresh_to_its_end(run, planted_folder, tmp_path):
    stages.readout(run, most_changed=40)
    readout = str(run.path / "readout-settled.h5")
    stopped = trace_into(tmp_path / "stopped", planted_folder, planted.items(8), doses="natural", readout=readout)
    assert any(trace.ending == "readout" for trace in stopped.traces)
    ablate(stopped, "zero blocks.0.hook_mlp_out span=trace", "fresh", dtype="float32")
    natural = {trace.item.id: trace.thinking_tokens for trace in run.traces if trace.dose == "natural"}
    idle = table(stopped).query("role == 'no-op'")
    assert set(idle.ending) == {"closed"} and list(idle.thinking_tokens) == [natural[item] for item in idle["item"]]


def test_fresh_thinking_is_scored_with_the_suffix_and_options_of_its_stored_trace(traced, planted_folder):
    model, usual = Reasoner.load(planted_folder, dtype="float32"), split_traces(traced).testing[0]
    suffix_ids = model.chat.continuation(" " + model.chat.suffix(NATURAL))
    stored = replace(usual, suffix_ids=suffix_ids, option_ids=usual.option_ids[::-1])
    sampling = traced.manifest.sampling.model_dump()
    (outcome,) = Ablator(model).run(stored, "none blocks.0.hook_mlp_out span=trace", "fresh", **sampling)
    assert (outcome.after.suffix_ids, outcome.after.option_ids) == (stored.suffix_ids, stored.option_ids)
    assert outcome.log_odds == pytest.approx(-usual.log_odds[-1], abs=0.1)


@pytest.mark.slow
def test_an_arms_fit_does_not_depend_on_its_neighbours(run, monkeypatch):
    monkeypatch.setattr("secondthoughts.experiments.ablation.runner.MOST_REPLAYED", 2)
    arms, how = ["add blocks.0.hook_resid_post direction=difference", "mean blocks.0.hook_mlp_out"], {"traces": 1}
    assert ablate(run, arms[0], **how).arms[0].key == ablate(run, arms, **how).arms[0].key


def test_directions_find_a_planted_reversal_and_average_out_a_mere_drift(traced):
    reversing = [trace for trace in traced.traces if trace.item.pragmatic and planted.change_of(trace)]
    flipped = [
        replace(trace, item=replace(trace.item, options=("No", "Yes"), pragmatic="No", literal="Yes"))
        for trace in reversing[:3]
    ]
    generator, samples = np.random.default_rng(0), []
    for trace in reversing + flipped:
        cuts = np.arange(trace.thinking_tokens + 1)
        holds, rows = trace.log_odds_at(cuts) > 0, generator.normal(0, 0.1, (len(cuts), 16))
        rows[:, 0] += holds
        rows[:, 1] += holds == (trace.item.target == "Yes")
        samples.append(sample_at_cuts(trace, rows, cuts))
    before, after = around_reversal(samples)
    np.testing.assert_allclose(before - after, np.eye(16)[0], atol=0.05)
    assert np.abs(probe_direction(samples)).argmax() == 0
