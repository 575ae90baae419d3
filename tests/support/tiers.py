"""Splitting a test's cases between `make test` and `make test-slow`."""

import pytest


def first_is_quick(cases):
    """Returns the cases for `parametrize`, with all but the first marked as slow. A tuple holds several arguments."""
    first, *others = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [pytest.param(*first), *(pytest.param(*case, marks=pytest.mark.slow) for case in others)]
