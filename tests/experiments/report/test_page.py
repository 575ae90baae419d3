"""The reports of the stored runs, as a reader meets them."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from secondthoughts.activations import Run
from secondthoughts.experiments.report import report
from support import ROOT

pytestmark = pytest.mark.slow

RUNS = ("reference", "reference/pairs", "examples/hints/run", "examples/arithmetic/run")
QUESTIONS = ("change", "probes", "turn", "cause", "remedy", "checks")
OPEN_ALL = "document.querySelectorAll('details').forEach(fold => fold.open = true)"


@pytest.fixture(scope="module", params=RUNS)
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored") / "run"
    shutil.copytree(ROOT / request.param, folder, ignore=shutil.ignore_patterns("residuals", "*.csv", "figures"))
    report(Run.open(folder))
    return folder


def visit(page, folder, place=""):
    page.goto(f"{(folder / 'report.html').as_uri()}#{place}")
    expect(page.locator("nav [aria-current]")).to_have_attribute("href", f"#{place.partition('?')[0] or 'overview'}")


def check_first_screen(page, folder):
    visit(page, folder)
    findings = page.locator("#found li")
    assert 3 <= findings.count() <= 5
    expect(findings.last).to_be_in_viewport(ratio=1)
    expect(page.locator("#telling .tokens")).to_be_in_viewport(ratio=0.9)
    assert len(set(page.locator("#telling .tokens .token").evaluate_all("all => all.map(t => t.style.background)"))) > 2


def check_sections(page, folder):
    for place in QUESTIONS:
        visit(page, folder, place)
        assert len(page.locator(f"#{place}").inner_text().split()) <= 300
        assert page.locator(f"#{place} figure:visible").count() <= 1
        assert page.locator(f"#{place} :is(.lead, .lacking)").count()
    named = set(re.findall(r"[\w-]+\.(?:csv|json)\b", " ".join(page.locator("main code").all_text_contents())))
    assert all((folder / name).exists() for name in named)


def check_links(page, folder):
    """A table's link shows its count. That of a figure's dot is in its label."""
    visit(page, folder, "traces")
    links = page.locator("main a[href^='#traces?set']").evaluate_all(
        "all => all.map(link => [link.hash, link.ariaLabel ?? link.textContent])"
    )
    assert len(links) > 10 and not page.locator(".unlinked").count()
    for address, text in dict(links).items():
        page.evaluate(
            "hash => new Promise(done => { addEventListener('hashchange', done); location.hash = hash })", address
        )
        count = re.fullmatch(r"(?:.*\D)?(\d+)(?: traces?)?", text, re.DOTALL)[1]
        expect(page.locator("#count")).to_contain_text(re.compile(rf"^{count} of "))


def check_narrow_screen(page, folder):
    page.set_viewport_size({"width": 390, "height": 800})
    for place in ("overview", *QUESTIONS, "traces"):
        visit(page, folder, place)
        page.evaluate(OPEN_ALL)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.click("#next")
    expect(page.locator("#name")).to_contain_text("2 of")
    assert page.locator("#trace > svg").bounding_box()["width"] <= 390


def check_accessibility(page, folder):
    page.set_viewport_size({"width": 1280, "height": 800})
    for place in ("overview", *QUESTIONS, "traces"):
        visit(page, folder, place)
        page.wait_for_selector(".view:visible :is(.token, .lead, .lacking)")
        page.evaluate(OPEN_ALL)
        page.evaluate(Path(os.environ["AXE"]).read_text(encoding="utf-8"))
        found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        assert not [
            (each["id"], each["nodes"][0]["html"]) for each in found if each["impact"] in ("serious", "critical")
        ]


def test_the_page(page, folder):
    """One test, since workers that shared its parts would each make the report."""
    for check in (check_first_screen, check_sections, check_links, check_narrow_screen):
        check(page, folder)
    if "AXE" not in os.environ:
        pytest.skip("All else passed, but AXE does not name axe-core's axe.min.js")
    check_accessibility(page, folder)


@pytest.mark.parametrize("folder", ["reference/pairs"], indirect=True)
def test_the_keyboard_leads_from_a_finding_to_its_traces_and_their_continuations(page, folder):
    def tab_to(selector):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"The keyboard does not reach {selector}")

    visit(page, folder)
    for selector in (".asks[href='#cause']", "#cause .spot", "#next", "#list [aria-current]"):
        tab_to(selector)
        page.keyboard.press("Enter")
    expect(page.locator("#name")).to_contain_text("2 of 60")
    tab_to("#fork")
    assert {"the stored trace", "add", "subtract", "resampled"} <= set(
        page.locator(".continuations h4").all_inner_texts()
    )
    for _ in range(3):
        page.go_back()
    expect(page.locator("#cause")).to_be_visible()

    with page.expect_download() as saved:
        page.click("#cause figure:visible a[download]")
    assert saved.value.path().read_bytes() == (folder / "figures/steering.pdf").read_bytes()
    resampled = page.locator("#cause .lead a").last
    resampled.click()
    expect(page.locator("#trace .importance").first).to_be_attached()
