"""What `ablate` found, as it is read back from a run."""

from collections.abc import Mapping
from typing import Any

from secondthoughts.activations import Run
from secondthoughts.experiments.stages.results import Result, load_result


def load_ablations(run: Run) -> Result:
    """The stored result, in which an arm that was judged by an invalid test is only named, and marked `outdated`.

    In runs of format 1 that was a sign test against the mean of the controls.
    """
    result = load_result(run, "ablate")
    for test in every_test(result):
        if "arms_tested" not in test:
            name = {field: test[field] for field in ("arm", "key", "mode", "start")}
            test.clear()
            test.update(name, outdated=True)
    return result


def every_test(result: Mapping[str, Any]) -> list[Result]:
    """The result of each tested arm: first the suite's, and then the user's."""
    return [*(result.get("suite") or {}).get("tests", ()), *result.get("own", ())]
