"""Every result that is stored with the source loads as its model, and writes back the same JSON."""

import json
import re
import shutil

import pytest

from secondthoughts.activations import Run, UserError
from secondthoughts.experiments.ablation.result import AblationResult, ArmTest, OutdatedTest
from secondthoughts.experiments.stages.label.result import LabelResult
from secondthoughts.experiments.stages.locate.result import LocateResult
from secondthoughts.experiments.stages.probe.result import ProbeResult
from secondthoughts.experiments.stages.reading.result import ReadingResult
from secondthoughts.experiments.stages.readout.result import ReadoutResult
from secondthoughts.experiments.stages.resample.result import ResampleResult
from support import ROOT

RUNS = (
    "reference",
    "reference/pairs",
    "reference/reworded",
    "reference/unseen",
    "tests/formats/1/run",
    "tests/formats/2/run",
)
MODELS = {
    model.stage: model
    for model in (LabelResult, ProbeResult, ReadingResult, LocateResult, ResampleResult, ReadoutResult, AblationResult)
}
ABLATIONS = ROOT / "reference/stages/ablate.json"


@pytest.mark.parametrize("folder", RUNS)
def test_a_stored_result_loads_as_its_model_and_writes_back_equal_json(folder):
    run, files = Run.open(ROOT / folder), list((ROOT / folder).glob("stages/*.json"))
    assert files
    for file in files:
        result = MODELS[file.stem].load(run)
        assert type(result) is MODELS[file.stem]
        assert file == ABLATIONS or result.as_json() == json.loads(file.read_text())["result"]


def test_the_tests_of_an_earlier_suite_stand_as_given_arms_and_those_of_format_1_keep_only_their_names():
    stored = json.loads(ABLATIONS.read_text())["result"]
    tests, result = stored["suite"]["tests"], AblationResult.model_validate(stored)
    assert result.as_json() == {"own": tests} and {type(test) for test in result.arms} == {ArmTest}
    for test in tests:
        del test["arms_tested"]  # as in format 1
    result = AblationResult.model_validate(stored)
    assert [type(test) for test in result.arms] == [OutdatedTest] * len(tests)
    named = [{name: test[name] for name in ("arm", "key", "mode", "start")} | {"outdated": True} for test in tests]
    assert result.rounded().as_json() == {"own": named}


@pytest.mark.parametrize("test", [{"arm": "zero blocks.0.hook_mlp_out"}, {"arms_tested": 1}, None], ids=json.dumps)
def test_a_damaged_ablation_test_does_not_pass_for_one_of_format_1(test, tmp_path):
    run = Run.open(shutil.copytree(ROOT / "tests/formats/1/run", tmp_path / "run"))
    stamped = {"fingerprint": run.fingerprint, "result": {"own": [test]}}
    (run.path / "stages/ablate.json").write_text(json.dumps(stamped))
    with pytest.raises(UserError, match=re.escape("stages/ablate.json is damaged")):
        AblationResult.load(run)
