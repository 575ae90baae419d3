"""The trace viewer, in Chromium."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from secondthoughts.experiments import stages
from secondthoughts.experiments.report import report, view
from secondthoughts.probes import ProbeFit
from support import stating, synthetic

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x>\"'&amp; {{ 7*7 }}"
CHANGES = synthetic.cancelling()[1]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(viewport={"width": 900, "height": 400}, offline=True), []
    page.on("pageerror", errors.append)
    yield page
    page.close()
    assert not errors


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Thirty traces of two families, one of them with markup, and a control that no probe applies to."""
    traces = [
        replace(trace, item=replace(trace.item, family="some" if n < 12 else "or"))
        for n, trace in enumerate(synthetic.cancelling()[0])
    ]
    traces[3] = replace(traces[3], tokens=[" Hmm", " How", "ever", ",", MARKUP, *traces[3].tokens[5:]])
    control = synthetic.item(30, pragmatic=None, literal=None, correct="No", family=MARKUP)
    run = synthetic.run(tmp_path_factory.mktemp("run"), [*traces, synthetic.trace(control, synthetic.step(99, 20))])
    stages.probe(run)
    report(run)
    return run


@pytest.fixture
def viewer(page, run):
    page.goto((run.path / "report.html").as_uri())
    expect(page.locator("#count")).to_have_text("31 of 31 traces")
    return page


def listed(viewer):
    return [
        int(text.split("/")[0].removeprefix("item-")) for text in viewer.locator("#choice option").all_inner_texts()
    ]


def of_tokens(viewer, what):
    return viewer.locator(".token").evaluate_all(f"tokens => tokens.map(token => token.{what})")


def test_filters_combine(viewer):
    viewer.select_option("#family", "some")
    assert sorted(listed(viewer)) == list(range(12))
    viewer.select_option("#kind", "held")
    assert listed(viewer) == [n for n in range(12) if CHANGES[n] is None]
    viewer.click("#previous")
    expect(viewer.locator("#prompt")).to_have_text("Question 9?")
    viewer.select_option("#family", "")
    expect(viewer.locator("#prompt")).to_have_text("Question 9?")


def test_a_search_spans_tokens_and_marks_them(viewer):
    viewer.fill("#search", "hOWever")
    assert listed(viewer) == [3]
    assert viewer.locator(".found").all_text_contents() == [" How", "ever"]
    viewer.fill("#search", "question 17?")
    assert listed(viewer) == [17]
    viewer.fill("#search", ".*")
    expect(viewer.locator("#count")).to_have_text("0 of 31 traces")
    expect(viewer.locator("#tokens")).to_be_hidden()


@pytest.mark.parametrize(("option", "layer"), [("its own features", None), ("layer 0", 0), ("layer 1", 1)])
def test_each_layer_shows_its_own_out_of_fold_probe(viewer, run, option, layer):
    viewer.fill("#search", "item-22/")
    viewer.select_option("#layer", option)
    shown = [float(title.rpartition("probe ")[2]) for title in of_tokens(viewer, "title")]
    np.testing.assert_allclose(shown, ProbeFit.of(run).track(run.traces[22], layer)[1:], atol=0.06)
    assert of_tokens(viewer, "textContent") == run.traces[22].tokens


def test_colours_change_where_each_source_does(viewer):
    def first_literal(style):
        return 1 + ["213, 94, 0" in colour for colour in of_tokens(viewer, f"style.{style}")].index(True)

    number = next(n for n, change in enumerate(CHANGES) if change and change % 4)
    next_cut = CHANGES[number] + -CHANGES[number] % 4
    viewer.fill("#search", f"item-{number}/")
    assert first_literal("background") == next_cut
    viewer.select_option("#source", "probe")
    assert first_literal("background") == CHANGES[number]
    viewer.select_option("#source", "both")
    assert (first_literal("background"), first_literal("borderBottom")) == (next_cut, CHANGES[number])


def test_the_jump_brings_the_reversal_into_view(viewer):
    viewer.locator("#jump").evaluate("button => button.scrollIntoView({block: 'end'})")
    expect(viewer.locator(".by-forced")).not_to_be_in_viewport()
    viewer.click("#jump")
    expect(viewer.locator(".by-forced")).to_be_in_viewport()
    viewer.select_option("#kind", "held")
    expect(viewer.locator("#jump")).to_be_disabled()


def test_a_trace_without_a_probe_keeps_its_forced_colours(viewer):
    viewer.select_option("#source", "probe")
    viewer.select_option("#family", MARKUP)
    expect(viewer.locator("#source")).to_be_disabled()
    assert ["0, 114, 178" in colour for colour in of_tokens(viewer, "style.background")] == [True] * 20


def test_the_reading_comes_first_with_the_answer_beside_it(page, tmp_path):
    sides = [1, 1, -1, -1]
    cancelling = stating.trace(stating.item(99), sides, start=1)
    made = stating.run(tmp_path, stating.drawn() | {cancelling: sides})
    stages.probe_reading(made)
    page.set_content(view(made).page)
    expect(page.locator("#choice option").first).to_contain_text("turns literal")
    page.fill("#search", "item-99/")
    fills, underlines = (of_tokens(page, f"style.{style}")[5::6] for style in ("background", "borderBottom"))
    assert ["0, 114, 178" in colour for colour in fills + underlines] == [True, True, False, False] + [True] * 4
    assert page.locator(".turn").get_attribute("data-label") == "reading turns literal"
    page.select_option("#course", "no turn")
    expect(page.locator("#count")).to_have_text("0 of 49 traces")


def test_two_views_in_a_notebook_keep_apart_and_text_stays_text(page, run):
    page.set_content(view(run, run.traces[3:4])._repr_html_() + view(run)._repr_html_())
    single, whole = (page.locator("iframe").nth(n).content_frame for n in range(2))
    expect(single.locator("#count")).to_have_text("1 of 1 traces")
    expect(whole.locator("#count")).to_have_text("31 of 31 traces")
    assert of_tokens(single, "textContent") == run.traces[3].tokens
    assert single.locator("img").count() == 0


def test_the_last_of_5000_traces_is_found_in_a_small_page(page, run):
    random, first = np.random.default_rng(0), synthetic.trace(synthetic.item(0), synthetic.step(200, 400))
    words = np.array([f" word{n}" for n in range(3000)], dtype=object)
    traces = [
        replace(first, item=synthetic.item(100 + n), tokens=list(words[random.zipf(1.3, 400) % 3000]))
        for n in range(5000)
    ]
    traces[-1].tokens[-1] = " needle"
    shown = view(run, traces).page
    assert len(shown) < 15e6
    page.set_content(shown)
    page.fill("#search", "needle")
    assert of_tokens(page, "textContent") == traces[-1].tokens
