"""Which traces fit, choose and test."""

from dataclasses import replace

import pytest

from secondthoughts.activations import Run
from secondthoughts.experiments.ablation import ablate
from secondthoughts.experiments.ablation.cohort import split_traces
from secondthoughts.experiments.ablation.ledger import Ledger
from support import ROOT


@pytest.mark.slow
def test_a_run_that_grows_keeps_its_fit_and_tests_on_more(run):
    arm, small = "add blocks.0.hook_resid_post direction=difference", replace(run, traces=run.traces[:28])
    assert set(split_traces(small).fitting) != set(split_traces(run).fitting)
    (first,), (second,) = (ablate(grown, arm).arms for grown in (small, run))
    assert first.key == second.key and second.traces > first.traces
    parts = Ledger.read(run).cohort
    assert not set(parts["fitting"]) & set(parts["testing"])


def test_one_group_to_test_is_always_left(traced):
    some, control = (
        next(t for t in traced.traces if t.thinking_tokens and t.item.family == f) for f in ("some", "control")
    )
    traces = [replace(t, item=replace(t.item, split=split)) for t, split in ((some, "train"), (control, "test"))]
    assert split_traces(replace(traced, traces=traces)).testing == traces[:1]


def test_no_group_is_on_both_sides_in_the_reference_run():
    cohort = split_traces(Run.open(ROOT / "reference"))
    develop, test = (
        {t.item.group for t in a + b}
        for a, b in ((cohort.fitting, cohort.choosing), (cohort.testing, cohort.bystanders))
    )
    assert not develop & test and len(cohort.testing) >= 40
    assert {trace.item.split for trace in cohort.fitting} == {"train"}
    assert {trace.item.family for trace in cohort.bystanders[:4]} == {"control", "rightly-cancelled"}
