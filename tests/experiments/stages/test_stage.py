"""How a stage's result is stored, read back and cleared."""

import json
import re
from dataclasses import replace

import pytest

from secondthoughts.activations import UserError
from secondthoughts.experiments.stages.stage import StoredResult
from secondthoughts.experiments.statistics import Skipped
from support import synthetic


class Lengths(StoredResult):
    stage = "lengths"

    longest: int


class Spread(StoredResult):
    stage = "spread"
    tables = ("spread.csv",)
    made_from = (Lengths,)

    tokens: float


@pytest.fixture
def run(tmp_path):
    """A run with both toy results."""
    run = synthetic.run(tmp_path, synthetic.cancelling(2)[0])
    Lengths.save(run, Lengths(longest=60))
    (tmp_path / "spread.csv").touch()
    Spread.save(run, Spread(tokens=1 / 3))
    return run


def test_a_result_reads_back_until_the_run_changes(run):
    assert Spread.load(run) == Spread(tokens=0.333333)
    assert "The run has grown since" in Spread.load(replace(run, traces=run.traces[:1])).skipped


def test_the_reason_for_having_no_result_is_stored_in_its_place(run):
    Lengths.save(run, Skipped(skipped="No trace thinks."))
    assert Lengths.load(run) == Skipped(skipped="No trace thinks.")


def test_a_result_is_cleared_with_the_one_that_it_is_made_from(run):
    Lengths.clear(run)
    assert "`secondthoughts lengths` has not been run" in Lengths.load(run).skipped
    assert "`secondthoughts spread` has not been run" in Spread.load(run).skipped
    assert not (run.path / "spread.csv").exists()


def test_clearing_a_result_leaves_the_one_that_it_is_made_from(run):
    Spread.clear(run)
    assert isinstance(Spread.load(run), Skipped) and Lengths.load(run) == Lengths(longest=60)


@pytest.mark.parametrize(
    "fields",
    [
        {"result": {"longest": "all"}},
        {"result": {"longest": 60, "shortest": 0}},
        {"result": {"skipped": 3}},
        {"result": {}},
        {"result": [60]},
        {"result": None},
        {},
    ],
    ids=json.dumps,
)
def test_a_stored_result_of_the_wrong_shape_is_refused_by_the_name_of_its_file(run, fields):
    file = run.path / "stages" / "lengths.json"
    file.write_text(json.dumps({"fingerprint": run.fingerprint} | fields))
    with pytest.raises(UserError, match=re.escape(f"{file} is damaged")):
        Lengths.load(run)


@pytest.mark.parametrize("text", ['{"fingerprint": "', "[60]"])
def test_a_file_that_is_cut_short_or_has_no_stamp_counts_as_missing_and_is_written_again(run, text):
    (run.path / "stages" / "lengths.json").write_text(text)
    assert "has not been run" in Lengths.load(run).skipped
    Lengths.save(run, Lengths(longest=60))
    assert Lengths.load(run) == Lengths(longest=60)
