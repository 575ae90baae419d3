"""The packaged files on SmolLM3-3B's real states before thinking, for prompts that had no part in their domains."""

from pathlib import Path

import numpy as np
import pytest

from secondthoughts.activations import Item
from secondthoughts.activations.residuals import to_float
from secondthoughts.probes import Probe, Readout
from secondthoughts.probes.readout.live import LiveReadout

STORED = np.load(Path(__file__).with_name("first_states.npz"))
"""One built-in `test` group in its three formats, and then four questions with no `pragmatic` option."""
CASES = list(zip(STORED["prompts"].tolist(), STORED["pragmatic"].tolist(), to_float(STORED["layer_17"]), strict=True))


@pytest.mark.parametrize("method", ["settled", "entertained", "steered"])
def test_a_packaged_readout_leaves_other_yes_or_no_questions_alone(method):
    readout = Readout.packaged(method)
    for prompt, pragmatic, state in CASES:
        live = LiveReadout(readout, Item(prompt, ["Yes", "No"]), readout.layers)
        live.see(np.stack([state] * len(readout.layers)))
        assert ("left it alone" in live.reason(live.stop)) == (not pragmatic), prompt


@pytest.mark.parametrize(("claimed", "other"), [("Yes", "No"), ("No", "Yes")])
def test_the_packaged_probe_suits_only_an_implicature_with_the_pragmatic_answer_on_its_side(claimed, other):
    probe = Probe.packaged()
    for prompt, pragmatic, state in CASES:
        why = probe.why_unsuited(Item(prompt, ["Yes", "No"], claimed, other), {17: state}.__getitem__)
        assert bool(why) == (claimed != pragmatic), prompt
