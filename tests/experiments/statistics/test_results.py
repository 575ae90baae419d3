"""A result is frozen, and writes and reads its own JSON."""

import json
import math

import numpy as np
import pytest
from pydantic import ValidationError

from secondthoughts.experiments.statistics import Array, Estimate, Result


class Toy(Result):
    rate: Estimate
    curve: Array
    note: str = ""


TOY = Toy(rate=Estimate(1 / 3, -math.inf, math.nan, 4), curve=np.array([0.5, math.nan]))


def test_json_has_six_decimals_null_for_what_is_no_number_and_no_field_that_was_never_set():
    rate = {"value": 0.333333, "low": None, "high": None, "groups": 4, "p": None}
    assert TOY.as_json() == {"rate": rate, "curve": [0.5, None]}
    assert TOY.but(note="").as_json() == TOY.as_json() | {"note": ""}


def test_null_reads_back_as_nan():
    read = Toy.model_validate(json.loads(json.dumps(TOY.as_json(), allow_nan=False)))
    assert read.rate.value == 0.333333 and math.isnan(read.rate.low) and math.isnan(read.rate.high)
    np.testing.assert_array_equal(read.curve, [0.5, math.nan])


def test_a_result_is_frozen_and_a_changed_copy_is_checked():
    with pytest.raises(ValidationError, match="frozen"):
        TOY.note = "changed"
    for changes in ({"note": 3}, {"remark": ""}):
        with pytest.raises(ValidationError):
            TOY.but(**changes)
