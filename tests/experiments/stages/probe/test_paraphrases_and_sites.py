"""Probes from paraphrases and at other sites than the trace's tokens, on the planted model."""

import pytest
from transformers import AutoTokenizer

from secondthoughts.activations import Item
from secondthoughts.activations.storage.triggers import read_triggers
from secondthoughts.experiments.items.paraphrases import paraphrased
from secondthoughts.experiments.stages.probe.result import ProbeResult
from secondthoughts.probes import Probe


@pytest.fixture(scope="module")
def result(probed_run):
    return ProbeResult.load(probed_run)


def test_a_probe_from_paraphrases_follows_the_planted_reading(probed_run, result):
    found = result.paraphrase
    assert (found.paraphrases, found.told_apart.value, found.answers_follow.value) == (20, 100, 100)
    assert found.within_r.value > 0.7
    assert Probe.load(probed_run.path / "probe-paraphrase.h5").target == "paraphrase"


def test_paraphrases_differ_in_their_reading_alone_and_resume(probed_run, command):
    texts = paraphrased(Item("Some do?", ["Yes", "No"], "Yes", "No", trigger="Some"))
    assert texts["pragmatic"] != texts["literal"]
    assert len({text.rpartition('". ')[2] for text in texts.values()}) == 1
    assert not paraphrased(Item("Might it?", ["Yes", "No"], "Yes", "No", trigger="Might"))
    assert "already holds" in command("paraphrase", probed_run.path, "--limit", 4).err


def test_the_trigger_is_found_as_a_word(probed_run, result, planted_folder):
    tokenizer, places = AutoTokenizer.from_pretrained(planted_folder), read_triggers(probed_run)
    assert all(tokenizer.decode(t.prompt_ids[: places[t.id] + 1]).endswith(": this or") for t in probed_run.traces)
    assert result.trigger.traces == 16


def test_the_branch_and_the_answer_are_sites_with_a_cost(probed_run, result):
    sites = result.sites
    assert [site.extra_tokens for site in sites.values()] == [1, len(probed_run.traces[0].suffix_ids)]
    assert all(site.within_r.value > 0.99 for site in sites.values())
