"""Third-party files lie beside the repository. A contributor may lack them, and CI may not."""

import pytest


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_a_missing_file_fails_in_ci_and_skips_elsewhere(shared, monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="shared/no-such-file") as stopped:
        shared("no-such-file")
    assert stopped.type is outcome
