"""`ask`, on the planted model."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from secondthoughts.activations import Item
from secondthoughts.experiments.tracing import asking
from secondthoughts.experiments.tracing.printers import ReadingPrinter
from secondthoughts.interp import Reasoner
from secondthoughts.probes import Feature, Probe, ProbeFit, ReadingProbe
from secondthoughts.probes.fitting.reading import fit_reading
from secondthoughts.probes.linear import LinearMap
from support import planted, stating, worlds


def test_ask_shows_the_forced_and_the_written_answer(command, planted_folder):
    out = command("ask", "Why?", "--options", "Yes,No", "--model", planted_folder, "--temperature", 0).out
    assert re.search(r" a15\[\+\d\.\d\] a16", out)
    assert "Written answer: Answer: Yes" in out


def test_ask_gives_the_log_odds_of_the_pragmatic_answer(command, planted_folder):
    out = command("ask", "Why?", "--pragmatic", "No", "--model", planted_folder, "--temperature", 0).out
    assert "Log-odds: -8.0 before thinking" in out
    assert "not one of the options" in command("ask", "Why? Yes or No.", "--pragmatic", "Maybe", status=2).err
    assert "two options" in command("ask", "Why?", "--options", "A,B,C", "--pragmatic", "A", status=2).err


def test_ask_colours_each_token_by_the_probe(probed_run, command, planted_folder, tiny_folder, monkeypatch):
    settings = {"temperature": 1, "top_p": 1, "cut_every": 64}
    model = Reasoner.load(planted_folder, dtype="float32")
    seed = next(
        seed for seed in range(20) if planted.change_of(model.think("Why?", ["Yes", "No"], seed=seed, **settings))
    )
    flags = ["--probe", probed_run.path / "probe.h5", "--pragmatic", "Yes", "--seed", seed, "--dtype", "float32"]
    flags += [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    for name, value in {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    out = command("ask", "Why?", "--model", planted_folder, *flags).out
    painted = re.findall(r"48;2;(\d+);\d+;(\d+)m( [ab]\d\d| however)\x1b", out)
    words = [word for *_, word in painted]
    assert [int(red) > int(blue) for red, blue, _ in painted] == [
        planted.MARKER in words[: n + 1] for n in range(len(words))
    ]
    assert "(held then abandoned)" in out
    assert "means nothing for the residuals of" in command("ask", "Why?", "--model", tiny_folder, *flags, status=2).err


@pytest.fixture(scope="module")
def probe_file(implicatures, tmp_path_factory):
    ProbeFit.of(implicatures).probe.save(path := tmp_path_factory.mktemp("probe") / "probe.h5")
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("question", "flags", "why"),
    [
        ("Question 99?", ["--pragmatic", "Yes"], None),
        ("Question 99?", ["--pragmatic", "Yes", "--options", "No,Yes"], None),
        ("Question 99?", ["--options", "No,Yes"], "--pragmatic names it"),
        ("Question 99?", ["--pragmatic", "No"], "not fitted on enough questions whose pragmatic answer is No"),
        ("A control, 1?", ["--pragmatic", "Yes"], "unlike those that it was calibrated on"),
    ],
)
def test_ask_never_colours_against_the_forced_answer(
    probe_file, planted_folder, command, monkeypatch, question, flags, why
):
    for name, value in {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm", "COLUMNS": "300"}.items():
        monkeypatch.setenv(name, value)
    settings = "--model", planted_folder, "--probe", probe_file, "--temperature", 0, "--dtype", "float32"
    out = command("ask", question, *flags, *settings).out
    first = float(re.search(r"Log-odds: (\S+) before", out)[1])
    painted = re.findall(r"48;2;(\d+);\d+;(\d+)m a\d\d\x1b", out)
    assert {int(blue) > int(red) for red, blue in painted} == {first > 0}
    assert (why in out and "Answer probe:" not in out) if why else "Answer probe:" in out


def test_the_reading_is_coloured_from_its_first_statement_with_the_answer_beside_it(monkeypatch, capsys):
    for name, value in {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    stated, trace = stating.drawn(), stating.trace(stating.item(99), [0, 1, 1, -1])
    printer = ReadingPrinter(trace.item, fit_reading(worlds.run(stated), stated).probe)
    for text, state in zip(["", *trace.tokens], trace.residuals(1), strict=True):
        printer.see({1: state})
        printer.print_token(text, 4.0 if text == "!" else None)
    out = capsys.readouterr().out
    assert [int(blue) > int(red) for red, blue in re.findall(r"48;2;(\d+);\d+;(\d+)m!", out)] == [True, True, False]
    assert out.count("[+4.0]") == 4
    assert printer.summary(trace, 16)[0] == "Reading: pragmatic, then literal by token 24."


def test_ask_takes_a_reading_probe_with_no_pragmatic_option(probe_file, planted_folder, command):
    silent = LinearMap((Feature(0),), np.zeros((1, planted.WIDTH, 3)), np.array([0.0, -9, 0]))
    ReadingProbe(silent, Probe.load(probe_file).origin).save("reading.h5")
    out = command(
        "ask", "Why?", "--options", "Yes,No", "--model", planted_folder, "--probe", "reading.h5", "--temperature", 0
    ).out
    assert " a15[+8.0] a16" in out and "Reading: the probe saw no sentence state one.\nLog-odds: +8.0" in out


def test_the_packaged_probe_bears_a_new_commit_of_its_model_and_another_model_gets_none(caplog):
    newer = Probe.packaged("reading").origin.model.model_copy(update={"commit": "new"})
    item = Item("Some cats purr. Do all?", ["Yes", "No"])
    assert asking._choose(None, SimpleNamespace(name=newer.name, info=newer), item).origin.model == newer
    assert "this is another" in caplog.text
    assert asking._choose(None, SimpleNamespace(name="other", info=newer), item) is None


@pytest.mark.parametrize(
    ("question", "target"),
    [("Some purr. Do all?", "reading"), ("Tea or milk. Both?", "reading"), ("Nora is somewhere. Is she?", "current")],
)
def test_the_reading_probe_is_the_default_only_for_its_words(question, target):
    model, item = Probe.packaged().origin.model, Item(f'{question} Say "yes" or "no".', ["Yes", "No"])
    assert asking._choose(None, SimpleNamespace(name=model.name, info=model), item).target == target
