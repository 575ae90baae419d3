"""The trace viewer, on planted traces."""

import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from secondthoughts.experiments import stages
from secondthoughts.experiments.report import report, view
from secondthoughts.experiments.report.viewer import data
from secondthoughts.experiments.stages.locate.result import LocateResult
from secondthoughts.probes import ProbeFit
from support import stating, synthetic

pytestmark = pytest.mark.slow

MARKUP = "=</script><img src=x>\"'&amp; {{ 7*7 }} \N{GRINNING FACE}"
CHANGES = synthetic.cancelling()[1]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Thirty traces of two families, one of them with markup, and a control that no probe applies to."""
    traces = [
        replace(trace, item=replace(trace.item, family="some" if n < 12 else "or"))
        for n, trace in enumerate(synthetic.cancelling()[0])
    ]
    traces[3] = replace(traces[3], tokens=[MARKUP, " How", "ever", ",", *traces[3].tokens[4:]])
    traces[5] = replace(traces[5], tokens=["a\n"] * 59 + [" however"])
    control = synthetic.item(30, pragmatic=None, literal=None, correct="No", family=MARKUP)
    run = synthetic.run(tmp_path_factory.mktemp("run"), [*traces, synthetic.trace(control, synthetic.step(99, 20))])
    for stage in (stages.probe, stages.locate, stages.readout, report):
        stage(run)
    return run


@pytest.fixture
def viewer(page, run):
    page.goto(f"{(run.path / 'report.html').as_uri()}#traces")
    expect(page.locator("#count")).to_have_text("31 of 31 traces")
    return page


def listed(viewer):
    return sorted(
        int(text.split("/")[0].removeprefix("item-")) for text in viewer.locator("#list li").all_inner_texts()
    )


def show(viewer, number):
    viewer.fill("#search", f"item-{number}/")
    expect(viewer.locator("#trace")).to_have_attribute("data-trace", f"item-{number}/plain/natural/0")


def of_tokens(viewer, what):
    return viewer.locator("#trace .tokens .token").evaluate_all(f"tokens => tokens.map(token => token.{what})")


def test_filters_combine_and_give_the_tables_counts(viewer, run):
    viewer.select_option("#filter-family", "some")
    assert listed(viewer) == list(range(12))
    viewer.select_option("#filter-answer", "held")
    assert listed(viewer) == [n for n in range(12) if CHANGES[n] is None]
    assert len(listed(viewer)) == LocateResult.load(run).families[0].kinds["held"]


def test_the_address_holds_the_view_and_back_undoes_a_step(viewer, browser):
    viewer.select_option("#filter-family", "or")
    viewer.select_option("#layer", "1")
    first = viewer.locator("#name").inner_text()
    viewer.click("#next")
    expect(viewer.locator("#name")).to_contain_text("2 of 18")
    colleague = browser.new_page()
    colleague.goto(viewer.url)
    expect(colleague.locator("#name")).to_have_text(viewer.locator("#name").inner_text())
    assert (colleague.input_value("#filter-family"), colleague.input_value("#layer")) == ("or", "1")
    viewer.go_back()
    expect(viewer.locator("#name")).to_have_text(first)
    viewer.go_back()
    viewer.go_back()
    expect(viewer.locator("#count")).to_have_text("31 of 31 traces")


@pytest.mark.parametrize("query", ["set=gone", "trace=gone", "family=gone"])
def test_a_link_from_another_page_shows_no_other_trace(viewer, query):
    viewer.goto(f"{viewer.url}?{query}")
    expect(viewer.locator("#set")).to_contain_text("another version")
    expect(viewer.locator("#trace")).to_be_hidden()


def test_a_dot_opens_its_own_trace_and_back_returns_to_it(viewer):
    viewer.goto(f"{viewer.url.partition('#')[0]}#locate")
    for spot in viewer.locator("#locate figure").last.locator(".spot").all()[:8]:
        spot.scroll_into_view_if_needed()
        box, address, top = spot.bounding_box(), spot.get_attribute("href"), viewer.evaluate("scrollY")
        viewer.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        expect(viewer.locator("#set")).to_contain_text("item-")
        assert viewer.url.endswith(address)
        viewer.go_back()
        expect(spot).to_be_focused()
        assert viewer.evaluate("scrollY") == top > 0


def test_a_search_marks_what_it_found_and_next_goes_there(viewer):
    viewer.fill("#search", "hOWever")
    assert listed(viewer) == [3, 5]
    for _ in range(2):
        viewer.click("#next")
        expect(viewer.locator(".found").first).to_be_in_viewport()
        expect(viewer.locator("#next")).to_be_in_viewport()
    show(viewer, 3)
    expect(viewer.locator("#name mark")).to_have_text("item-3/")
    viewer.fill("#search", "question 17?")
    expect(viewer.locator("#trace .prompt mark")).to_have_text("Question 17?")
    viewer.fill("#search", ".*")
    expect(viewer.locator("#count")).to_have_text("0 of 31 traces")
    expect(viewer.locator("#trace")).to_be_hidden()


@pytest.mark.parametrize("layer", [None, 0, 1])
def test_each_layer_shows_its_own_out_of_fold_probe(viewer, run, layer):
    viewer.select_option("#layer", "" if layer is None else str(layer))
    show(viewer, 22)
    shown = [float(title.rpartition("probe ")[2]) for title in of_tokens(viewer, "title")]
    np.testing.assert_allclose(shown, ProbeFit.of(run).track(run.traces[22], layer)[1:], atol=0.14)
    expect(viewer.locator(".layer-map")).to_be_visible()


def test_colour_and_underline_change_where_each_source_does(viewer):
    number = next(n for n, change in enumerate(CHANGES) if change and change % 4)
    for source, cut in (("forced", CHANGES[number] + -CHANGES[number] % 4), ("probe", CHANGES[number])):
        viewer.goto(f"{viewer.url.partition('#')[0]}#traces?colour={source}")
        show(viewer, number)
        colours = [list(map(int, rgb[4:-1].split(","))) for rgb in of_tokens(viewer, "style.backgroundColor")]
        assert 1 + [red > blue for red, _, blue in colours].index(True) == cut
        assert 1 + of_tokens(viewer, "classList.contains('against')").index(True) == cut


def test_a_trace_shows_where_the_readout_would_stop(viewer, run):
    rows = pd.read_csv(run.path / "readout.csv").query("method == 'settled' and stopped")
    row = rows.iloc[0]
    show(viewer, row["item"].removeprefix("item-"))
    mark = viewer.locator(f"#trace .stop[data-label='settled stops: {row.answer}']")
    place = mark.evaluate("mark => mark.closest('.token')?.title ?? 'token 0:'")
    assert place.startswith(f"token {row.thinking_tokens}:")


def test_text_stays_text_on_the_page_and_in_a_download(viewer, run):
    show(viewer, 3)
    assert of_tokens(viewer, "textContent") == run.traces[3].tokens and not viewer.locator("img[src=x]").count()
    viewer.click("text=Every sentence, as a table")
    with viewer.expect_download() as saved:
        viewer.click("#trace .download")
    with saved.value.path().open(encoding="utf-8-sig", newline="") as file:
        assert next(csv.DictReader(file))["Sentence"].startswith(f"'{MARKUP} However")


def test_the_reading_comes_first_with_its_labels_and_its_turn(page, tmp_path):
    sides = [1, 1, -1, -1]
    cancelling = stating.trace(stating.item(99), sides, start=1)
    made = stating.run(tmp_path, stating.drawn() | {cancelling: sides})
    stages.probe_reading(made)
    (tmp_path / "view.html").write_text(view(made).page, encoding="utf-8")
    page.goto((tmp_path / "view.html").as_uri())
    show(page, 99)
    assert of_tokens(page, "classList.contains('against')")[5::6] == [False, False, True, True]
    labels = page.locator(".stated, .turn, .located").evaluate_all("marks => marks.map(mark => mark.dataset.label)")
    assert labels == [*["states pragmatic"] * 2, "turns literal", "probe: last turn, to literal", "states literal"]
    expect(page.locator(".interval")).to_have_count(1)


def test_two_views_in_a_notebook_keep_apart(page, run):
    page.set_content(view(run, run.traces[3:4])._repr_html_() + view(run)._repr_html_())
    single, whole = (page.locator("iframe").nth(n).content_frame for n in range(2))
    expect(single.locator("#count")).to_have_text("1 of 1 traces")
    whole.locator("#filter-family").select_option("or")
    expect(whole.locator("#count")).to_have_text("18 of 31 traces")
    assert of_tokens(single, "textContent") == run.traces[3].tokens


def test_a_trace_that_has_no_room_is_still_counted(page, run, monkeypatch):
    monkeypatch.setattr(data, "MOST_VALUES", 1000)
    page.set_content(view(run)._repr_html_())
    frame = page.locator("iframe").content_frame
    frame.locator("#previous").click()
    expect(frame.locator("#name")).to_contain_text("31 of 31")
    expect(frame.locator("#trace")).to_contain_text("no room")
