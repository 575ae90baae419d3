"""The time that a run is expected to take. Every other test has a stand-in for the measured rates."""

import pytest
import torch

from secondthoughts.experiments.study import forecast
from secondthoughts.experiments.study.forecast import measure_flops
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.interp.models.hardware import Hardware

CPU = Hardware(torch.device("cpu"), torch.float32)


def test_the_rates_are_measured_on_this_machine():
    assert all(1e6 < flops < 1e15 for flops in measure_flops(CPU, None, 8))


def test_full_batches_and_the_last_traces_each_go_at_their_own_rate(tiny_folder, monkeypatch):
    checkpoint = Checkpoint.open(tiny_folder)
    monkeypatch.setattr(forecast, "measure_flops", lambda *_: (20 * checkpoint.parameters, 2 * checkpoint.parameters))
    assert forecast.seconds_for(1000, 7, checkpoint, CPU, context=0) == pytest.approx(1000 / 10 + 7)
    as_large_as_the_weights = checkpoint.parameters // checkpoint.shape.kv_values
    long = forecast.seconds_for(1000, 7, checkpoint, CPU, context=as_large_as_the_weights)
    assert long == pytest.approx(1000 / 10 + 7 + 1000, rel=0.01)
