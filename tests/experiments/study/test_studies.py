"""Study files, and their arms on tiny models."""

import json

import pandas as pd
import pytest

from secondthoughts.activations import Run, UserError
from secondthoughts.experiments.items import as_row
from secondthoughts.experiments.study.conditions import CONDITIONS, LOAD_WORDS, OPENINGS
from secondthoughts.experiments.study.settings import SHIPPED, Study
from secondthoughts.experiments.tracing import trace
from support import oracle, planted, tiny


def item_file(path, items, **more):
    path.write_text("".join(json.dumps(as_row(item) | more) + "\n" for item in items))
    return str(path)


def test_each_arm_is_what_it_says_and_is_exact(tmp_path, tiny_folder):
    names = [name for name in CONDITIONS if name not in ("load", "few-shot")]
    short = {"name": "scored", "before": "Q: Is it? Answer: Yes\n", "scored": True}
    settings = {"doses": ["off", 5, "natural"], "max_thinking": 12, "max_answer": 2, "cut_every": 4, "dtype": "float32"}
    items = item_file(tmp_path / "items.jsonl", tiny.ITEMS[:1])
    study = Study(
        model=str(tiny_folder), items=items, conditions=[*names, short], out=tmp_path / "run", layers="none", **settings
    )
    made = {(stored.condition, stored.dose): stored for stored in trace(study).traces}
    model, spell = tiny.model(), tiny.tokenizer().decode
    for stored in made.values():
        oracle.assert_exact(model, stored)

    plain, stopped = made["plain", "5"], made["stop-phrase", "5"]
    assert stopped.token_ids == plain.token_ids == made["plain", "natural"].token_ids[:5]
    assert spell(stopped.suffix_ids) == CONDITIONS["stop-phrase"].stop_phrase + spell(plain.suffix_ids)
    seeded = {about: made[f"seeded-{about}", "natural"].prompt_ids for about in OPENINGS}
    assert all(spell(ids).startswith(spell(plain.prompt_ids) + OPENINGS[about]) for about, ids in seeded.items())
    assert len(set(map(len, seeded.values()))) == 1
    assert spell(made["prompted", "natural"].prompt_ids).endswith("</think>\n\nLet's think step by step.\n")
    assert "speaker means" in spell(made["instructed", "off"].prompt_ids)
    assert "<|user|>" not in spell(made["scored", "off"].prompt_ids)
    assert made["scored", "off"].answer == made["scored", "off"].forced_answer
    assert len(CONDITIONS["load"].before.split()) == LOAD_WORDS


def test_open_answers_are_coded_by_a_rater_and_marked(command, tmp_path, tiny_folder, planted_folder):
    items = item_file(tmp_path / "open.jsonl", planted.items(2)[:2], rater_question="Does it say that not all do?")
    flags = ["--model", tiny_folder, "--items", items, "--doses", "off", "--max-answer", 6, "--out", "run"]
    command("trace", *flags, "--rater", planted_folder, "--dtype", "float32")
    answers = pd.read_csv("run/answers.csv")
    assert list(answers["answer"]) == ["Yes", "Yes"] and answers["forced_answer"].isna().all()  # it always says Yes
    assert set(answers["coded_by"]) == {f"model-labelled by {planted_folder}"}
    asked = "".join(item.prompt for item in Run.open("run/ratings").items)
    assert all(stored.answer_text.replace("\r\n", "\n") in asked for stored in Run.open("run").traces)
    assert "has rated this run" in command("rate", "run", "--rater", tiny_folder, status=2).err


@pytest.mark.slow
def test_the_paper_study_runs_end_to_end(command, tmp_path, shared, monkeypatch):
    monkeypatch.setenv("SECONDTHOUGHTS_DATA", str(shared("data")))
    efforts = "{% if reasoning_effort is defined %}Reasoning: {{ reasoning_effort }}{% endif %}"
    words = (*tiny.WORDS, *dict.fromkeys(f" {word}" for word in CONDITIONS["load"].before.split() if word.isalpha()))
    tokens = tiny.tokenizer(efforts + tiny.TEMPLATE, words)  # so that the load is not read a byte at a time
    tiny.save(tmp_path / "model", tiny.model(max_position_embeddings=8192, vocab_size=len(tokens)), tokens)
    flags = ["paper", "--model", "model", "--limit", 1, "--seeds", 2, "--max-thinking", 6, "--max-answer", 3]
    planned = command("run", *flags, "--dry-run").out
    assert all(word in planned for word in ("Tokens", "Disk", "Time")) and not (tmp_path / "runs").exists()
    command("run", *flags)
    answers = pd.read_csv("runs/paper/model/answers.csv", dtype=str)
    assert f"Traces  {len(answers):,} to make" in planned
    assert set(answers["condition"]) == set(CONDITIONS)
    assert set(answers["dose"]) == {"off", "128", "512", "1024", "low", "medium", "high", "natural"}
    assert set(answers["format"]) >= {"felicity", "three-way", "true-false", "ternary", "rating", "open", "flipped"}
    assert answers["coded_by"].notna().any()
    not_run = pd.read_csv("runs/paper/model/hypotheses.csv").query("verdict == 'not run'")["hypothesis"]
    assert {"H1b", "H3"} <= set(not_run) <= {"H1b", "H3", "H2b", "H5", "H7"}  # the last three take more than one item


def test_the_paper_study_is_estimated_with_no_model(command, shared, monkeypatch):
    monkeypatch.setenv("SECONDTHOUGHTS_DATA", str(shared("data")))
    monkeypatch.setattr("secondthoughts.interp.models.checkpoint.Checkpoint.open", None)
    out = command("sweep", "paper", "--dry-run", "--limit", 2).out
    assert all(word in out for word in ("Qwen/Qwen3-8B", "GPU hours", "Disk", "assumes")) and "not counted" not in out


@pytest.mark.parametrize("name", SHIPPED)
def test_a_flag_overrides_every_part_of_a_shipped_study(name):
    assert {part.limit for part in Study.read(name, limit=3).every_part} == {3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 3", r"seed: there is no such key here \(did you mean seeds"),
        ("[[parts]]\n[[parts]]\nlimit = 0", "parts.2.limit"),
        ('conditions = ["seeded-intend"]', "did you mean seeded-intent"),
        ('items = "ludwik"', "did you mean ludwig"),
        ('items = "ludwig"\nformats = ["rating"]', "has no format 'rating'. It has inference, three-way"),
        ('items = "ludwig"\nwordings = [4]', "numbered from 1 to 3"),
        ("models = [{ stage = 'RL' }]", "models.1.name"),
        ("models = [{ name = 'a', stage = 'RLVR' }]", "base, SFT, DPO or RL"),
        ("models = [{ name = 'a', conditions = ['laod'] }]", "did you mean load"),
        ("limit = ", "Cannot read study file"),
    ],
)
def test_a_bad_study_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        Study.read(tmp_path / "study.toml")


def test_a_model_has_its_own_sampling_unless_a_flag_says_otherwise(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text('temperature = 0.8\nmodels = ["a/one", { name = "b/two", temperature = 1.0, top_k = 20 }]')

    def settings(**flags):
        return [(each.sampling.temperature, each.sampling.top_k) for each in Study.read(path, **flags).each_model()]

    assert settings() == [(0.8, 0), (1.0, 20)]
    assert settings(temperature=0) == [(0, 0), (0, 20)]
