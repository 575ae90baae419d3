"""The public sets, read from the published files."""

import re
from collections import Counter

import pandas as pd
import pytest

from secondthoughts.activations import UserError
from secondthoughts.experiments.items import SETS, downloads, load_items
from secondthoughts.experiments.items.sets import Public

COUNTS = {
    "imppres-some": {"some": 100},
    "imppres-or": {"or": 100},
    "imppres-modals": {"modal": 100},
    "imppres-scalar": dict.fromkeys(("some", "or", "modal", "adjective", "verb"), 100) | {"numeral": 200},
    "imppres-presupposition": {"presupposition": 3600},
    "scalar-diversity": {"scale": 223},
    "ludwig": {"ludwig": 600},
    "ludwig-5": {"ludwig-5": 600},
    "ludwig-30": {"ludwig-30": 600},
    "circa": {"circa": 5925},
    "nope": {"nope": 1968, "nope-cancelled": 757},
    "figqa": {"figqa": 2552},
    "bott-noveck": {"category": 51, "category-control": 264},
    "degen": {"spoken-some": 1170},
    "speaker-knowledge": {"knowledge": 112},
}
RATED = {"scalar-diversity", "ludwig", "ludwig-5", "ludwig-30", "circa", "nope", "degen"}


@pytest.fixture
def data(shared, monkeypatch):
    monkeypatch.setenv("SECONDTHOUGHTS_DATA", str(shared("data")))


@pytest.mark.parametrize("name", [name for name, known in SETS.items() if isinstance(known, Public)])
def test_a_set_has_its_counts_its_credit_and_its_human_rates(data, name):
    items = load_items(name)
    assert Counter(item.family for item in items) == COUNTS[name]
    assert len({item.id for item in items}) == len(items)
    assert len({(item.group, item.split) for item in items}) == len({item.group for item in items})
    assert all("licence" in item.extra["labels"] and not re.search("[\r\ufffd]|<b>", item.prompt) for item in items)
    assert all(0 <= float(item.extra["human_rate"]) <= 1 for item in items if name in RATED)


@pytest.mark.parametrize(
    "name", ["imppres-or", "bott-noveck", pytest.param("speaker-knowledge", marks=pytest.mark.slow)]
)
def test_every_format_and_wording_is_a_question_of_its_own(data, name):
    items = load_items(name, formats=["all"], wordings=[1, 2, 3], limit=1)
    assert len({item.prompt for item in items}) == len(items) == 3 * len(SETS[name].formats)


def test_the_two_drift_checks_turn_the_answer_round_and_drop_the_utterance(data):
    plain, flipped, unsaid = load_items("imppres-some", formats=["inference", "flipped", "no-utterance"], limit=1)
    said = re.search('says: "(.+)"', plain.prompt)[1]
    assert (plain.pragmatic, flipped.pragmatic, unsaid.family) == ("Yes", "No", "some-unsaid")
    assert said in flipped.prompt and said not in unsaid.prompt and plain.group == flipped.group == unsaid.group


def test_graded_formats_give_partial_credit(data):
    ternary, rating = load_items("imppres-some", formats=["ternary", "rating"], limit=1)
    assert list(map(ternary.credit, ["Wrong", "Partly", "Right"])) == [1, 1, 0]
    assert list(map(rating.credit, "147")) == [1, 0.5, 0]


def test_imppres_denies_the_strong_word_and_loses_its_typo(data):
    assert all(item.trigger.lower() == "some" and "all " in item.prompt.lower() for item in load_items("imppres-some"))
    assert all(item.trigger == "or" and "both" in item.prompt.lower() for item in load_items("imppres-or"))
    assert not any("enourmous" in item.prompt for item in load_items("imppres-scalar"))
    assert set(Counter(item.extra["embedding"] for item in load_items("imppres-presupposition")).values()) == {900}


def test_human_rates_of_scales_are_on_one_scale_whatever_the_file(data):
    items = {item.id: item for item in load_items("scalar-diversity")}
    assert sum(item.extra["study"] == "vt16" for item in items.values()) == 43
    assert float(items["vt16-some-all-inference-1"].extra["human_rate"]) == pytest.approx(0.89)
    assert not any(re.search("defeaning|satifisfactory|wather", item.prompt) for item in items.values())


def test_ludwigs_shots_are_the_same_for_every_item_and_hold_no_test_item(data):
    bare, shots = load_items("ludwig"), load_items("ludwig-30")
    starts = {long.prompt.removesuffix(short.prompt) for short, long in zip(bare, shots, strict=True)}
    assert [(start.count("Y means yes"), start.count("Y means no")) for start in starts] == [(15, 15)]


def test_labels_point_the_way_that_people_answered(data, shared):
    items = load_items("ludwig")
    assert sum(item.correct == "Yes" for item in items) == 320
    assert sum(float(item.extra["human_rate"]) for item in items) / 600 == pytest.approx(0.862, abs=0.001)
    judged = pd.read_csv(shared("data/circa/circa-data-test.tsv"), sep="\t", index_col="id")["goldstandard2"]
    assert all(judged[int(item.id.split("-")[1])] == item.correct for item in load_items("circa"))
    first = pd.read_csv(shared("data/figqa/dev.csv")).iloc[0]
    item = load_items("figqa")[0]
    assert f"{item.correct}. {first[f'ending{first.labels + 1}']}" in item.prompt


def test_samples_are_balanced_and_false_truths_are_dropped(data):
    assert Counter(item.correct for item in load_items("figqa", limit=40)) == {"A": 20, "B": 20}
    passages = load_items("speaker-knowledge", where={"study": ["bergen-grodner"]}, limit=40)
    assert Counter((item.extra["variety"], item.expected) for item in passages) == {
        ("full", "Yes"): 20,
        ("partial", "No"): 20,
    }
    assert {item.correct for item in load_items("bott-noveck") if "frogs" in item.prompt} == {"False"}


def test_the_listing_shows_each_set_with_its_licence(command):
    listing = command("items").out
    assert all(name in listing for name in COUNTS) and "CC BY-NC 4.0" in listing


def test_a_download_is_checked_against_its_hash(tmp_path, monkeypatch, shared):
    name, asked = "imppres/implicature/quantifiers.jsonl", []
    content = [b"{}", shared(f"data/{name}").read_bytes()]

    def download(url, path, *_, **__):
        asked.append(url)
        type(tmp_path)(path).write_bytes(content.pop(0))

    monkeypatch.delenv("SECONDTHOUGHTS_DATA", raising=False)
    monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path)
    monkeypatch.setattr("pooch.core.choose_downloader", lambda *_, **__: download)
    with pytest.raises(UserError, match="Could not download"):
        load_items("imppres-some")
    assert len(load_items("imppres-some")) == len(load_items("imppres-some", wordings=[2])) == 100
    assert len(asked) == 2 and asked[0] in shared("data/README.md").read_text()
    published = shared("data/README.md").read_text()
    files = [f"{folder}/{file}" for folder, source in downloads.sources().items() for file in source["sha256"]]
    assert [file for file in files if downloads.url_of(file) not in published] == []


def test_an_altered_public_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("SECONDTHOUGHTS_DATA", str(tmp_path))
    (tmp_path / "imppres/implicature").mkdir(parents=True)
    (tmp_path / "imppres/implicature/quantifiers.jsonl").write_text("{}")
    with pytest.raises(UserError, match="hash differs"):
        load_items("imppres-some")
