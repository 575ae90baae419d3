import json
import random
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from jaxtyping import TypeCheckError

from secondthoughts.activations import Item, Recording, Run, RunWriter, Sampling, UserError
from secondthoughts.activations.lens import Lens
from secondthoughts.activations.residuals import to_bits, to_float
from secondthoughts.activations.storage import verification
from secondthoughts.activations.storage.locks import ItemShard
from support import ROOT, synthetic


@pytest.fixture
def traces():
    return synthetic.cancelling(4)[0]


def test_a_run_reads_back_what_was_written(tmp_path, traces):
    traces[0] = replace(traces[0], tokens=["é\0\n😀"] * 60, answer_text="<b>\r\n")
    run = synthetic.run(tmp_path, traces)
    assert [trace.export() for trace in run.traces] == [trace.export() for trace in traces]
    assert (run.traces[0].tokens, run.layers) == (traces[0].tokens, synthetic.LAYERS)
    for stored, given in zip(run.traces, traces, strict=True):
        assert np.array_equal(stored.residuals(1), torch.tensor(given.residuals(1)).bfloat16().float())


def test_residuals_round_as_torch_does_and_keep_their_range():
    values = np.random.default_rng(0).normal(size=(50, 50)) * np.logspace(-20, 30, 50)
    values[0, :3] = 1 + 2.0**-8, 1 + 3 * 2.0**-8, 1e6  # two ties, and a value past float16
    values = values.astype(np.float32)
    assert np.array_equal(to_float(to_bits(values)), torch.tensor(values).bfloat16().float())


def test_shapes_are_checked_in_functions_and_in_dataclasses():
    with pytest.raises(TypeCheckError):
        to_float(np.zeros(3, np.float32))
    with pytest.raises(TypeCheckError):
        Lens(np.arange(2), np.zeros((3, 4)), np.zeros(2), centred=False, epsilon=0.0)


def test_a_run_grows_without_touching_its_shards(tmp_path, traces):
    synthetic.run(tmp_path, traces[:2])
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*.h5")}
    run = synthetic.run(tmp_path, traces[1:])
    assert [trace.id for trace in run.traces] == [trace.id for trace in traces]
    assert len(before) == 2
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_trace_reaches_the_disk_while_the_writer_stays_open(tmp_path, traces, monkeypatch):
    monkeypatch.setattr("secondthoughts.activations.storage.writer.SECONDS_BETWEEN_SHARDS", 0.01)
    with RunWriter(tmp_path, synthetic.MANIFEST, [traces[0].item]) as writer:
        writer.add(traces[0])
        for _ in range(3000):
            if Run.open(tmp_path).traces:
                break
            time.sleep(0.01)
        assert Run.open(tmp_path).traces[0].layers == synthetic.LAYERS


def test_other_settings_are_refused_by_name(tmp_path, traces):
    synthetic.run(tmp_path, traces)
    other = synthetic.MANIFEST.model_copy(update={"sampling": Sampling(temperature=1)})
    with pytest.raises(UserError, match=r"sampling.temperature is 0.6 in the run and 1.0 now"):
        RunWriter(tmp_path, other, [])
    with pytest.raises(UserError, match=r"'item-0' differs .* in its prompt"):
        RunWriter(tmp_path, synthetic.MANIFEST, [synthetic.item(0, prompt="Other?")])


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "items.jsonl").write_text("mine")
    with pytest.raises(UserError, match="not a run and not an empty folder"):
        RunWriter(tmp_path, synthetic.MANIFEST, [])


def test_a_run_has_one_writer(tmp_path):
    first, second = (RunWriter(tmp_path, synthetic.MANIFEST, []) for _ in range(2))
    with first, pytest.raises(UserError, match="Another process"), second:
        pass


def test_a_flipped_bit_is_noticed(tmp_path, traces):
    synthetic.run(tmp_path, traces[:1])
    (shard,) = tmp_path.glob("residuals/*.h5")
    content = bytearray(shard.read_bytes())
    content[content.index(to_bits(traces[0].residuals(1))[5].tobytes())] ^= 1
    shard.write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        Run.open(tmp_path).traces[0].residuals(1)


def test_a_later_format_is_refused(tmp_path, traces):
    synthetic.run(tmp_path, traces)
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="format 99"):
        Run.open(tmp_path)


def test_log_odds_are_pragmatic_against_literal_or_correct_against_all():
    logprobs = np.log([0.1, 0.6, 0.2])
    assert Item("?", ["a", "b", "c"], pragmatic="b", literal="a").log_odds(logprobs) == pytest.approx(np.log(6))
    assert Item("?", ["a", "b", "c"], correct="b").log_odds(logprobs) == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        pytest.param("probes, secondthoughts.experiments.report", "torch", marks=pytest.mark.slow),
        ("experiments.cli", "numpy"),
    ],
)
def test_analysis_needs_no_torch_and_help_no_numpy(modules, absent):
    code = f"import sys, secondthoughts.{modules}; print({absent!r} in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_shards_of_items_are_written_side_by_side_and_overlapping_ones_are_refused(tmp_path, traces):
    items = [trace.item for trace in traces]
    first, second, *others = (
        RunWriter(tmp_path, synthetic.MANIFEST, items, ItemShard.parse(text))
        for text in ("0/2", "1/2", "2/2", "0/3", "1/1")
    )
    with first, second:
        first.add(traces[0])
        second.add(traces[1])
        for other in others:
            with pytest.raises(UserError, match="Another process"), other:
                pass
    assert [len(writer.stored().traces) for writer in (first, second, others[-1])] == [1, 1, 2]


def test_an_index_spares_the_reading_and_is_never_trusted_over_the_shards(tmp_path, traces, monkeypatch):
    monkeypatch.setattr("secondthoughts.activations.storage.index.FEWEST_INDEXED", 1)
    ids = [trace.id for trace in traces]
    for some in (traces[2:], traces[:2]):
        synthetic.run(tmp_path, some)
    index = (path := tmp_path / "traces/index.json").read_text()
    with monkeypatch.context() as patch:
        patch.setattr("secondthoughts.activations.storage.run.read_trace_shard", None)
        assert len(Run.open(tmp_path).traces) == 4
    run = Run.open(tmp_path)
    assert [trace.id for trace in run.traces] == ids[2:] + ids[:2] and run.traces[-1] is run.traces[2:][1]
    for stale in (index[:20], "[]", json.dumps(dict(list(json.loads(index).items())[:1]))):
        path.write_text(stale)
        assert [trace.id for trace in Run.open(tmp_path).traces] == ids[2:] + ids[:2]
    path.write_text(index)
    next(tmp_path.glob("traces/*.h5")).unlink()
    assert len(list(Run.open(tmp_path).traces)) == 2


@pytest.mark.parametrize("part", ["traces", "residuals"])
@pytest.mark.parametrize("damage", [lambda content: content[:-50], lambda content: content[:-9] + b"x" + content[-8:]])
def test_a_damaged_shard_is_named_and_costs_only_its_own(command, tmp_path, traces, part, damage, caplog):
    synthetic.run(folder := tmp_path / "run", traces[:1])
    (shard,) = folder.glob(f"{part}/*.h5")
    synthetic.run(folder, traces[1:])
    assert "is whole, with 4 traces" in command("verify", folder).out
    shard.write_bytes(damage(shard.read_bytes()))
    kept = Run.open(folder).traces
    assert len(kept) == 4 - (part == "traces") and all(trace.residuals(1).any() for trace in kept[-3:])
    assert part == "residuals" or shard.name in caplog.text
    assert command("verify", folder, status=2).out.startswith(f"{shard} is damaged")
    command("verify", folder, "--repair")
    assert (folder / "damaged" / part / shard.name).exists()
    assert [trace.layers for trace in synthetic.run(folder, traces).traces] == [synthetic.LAYERS] * 4
    command("verify", folder)


def test_edited_items_are_named_and_left_in_place(command, tmp_path, traces):
    items = synthetic.run(tmp_path / "run", traces).path / "items.jsonl"
    items.write_text(items.read_text().replace("Question", "Query"))
    assert "cannot do without" in command("verify", "run", "--repair", status=2).err and items.exists()


def test_a_writer_refuses_edited_items_and_takes_those_that_a_kill_left_behind(tmp_path, traces):
    items = synthetic.run(tmp_path, traces[:2]).path / "items.jsonl"
    whole = items.read_text() + traces[2].item.to_json() + "\n"
    items.write_text(whole.replace('["Yes", "No"]', '["No", "Yes"]'))
    with pytest.raises(UserError, match="has been edited"):
        RunWriter(tmp_path, synthetic.MANIFEST, [])
    items.write_text(whole)
    assert len(synthetic.run(tmp_path, traces).traces) == 4


def test_traces_that_wait_for_the_disk_hold_only_so_much_memory(tmp_path, traces, monkeypatch):
    each = sum(array.nbytes for array in traces[0].source.arrays.values())
    monkeypatch.setattr("secondthoughts.activations.storage.writer.MOST_WAITING_BYTES", each)
    with RunWriter(tmp_path, synthetic.MANIFEST, [trace.item for trace in traces]) as writer:
        for added, trace in enumerate(traces, start=1):
            writer.add(trace)
            assert len(Run.open(tmp_path).traces) >= added - 1


def test_a_missing_log_probability_shows_as_white(traces):
    page = replace(traces[0], option_logprobs=np.full_like(traces[0].option_logprobs, np.nan))._repr_html_()
    assert page.count("background:#ffffff") == traces[0].thinking_tokens


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 6))])
def test_a_run_holds_the_fullest_copy_of_each_trace_whatever_the_order(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("secondthoughts.activations.storage.index.FEWEST_INDEXED", [1, 2000][seed % 2])
    chance, expected = random.Random(seed), {}
    pool = [
        synthetic.trace(
            synthetic.item(n), synthetic.step(3, length=chance.choice([0, 1, 9, 130])), dose=dose, seed=number
        )
        for n in range(3)
        for dose in ("natural", "low")
        for number in range(2)
    ]
    pool += [replace(t, cuts=t.cuts[[0, -1]], option_logprobs=t.option_logprobs[[0, -1]]) for t in pool if t.cuts[-1]]
    for _ in range(5):
        synthetic.run(tmp_path, given := chance.choices(pool, k=chance.randint(1, 8)))
        for trace in given:
            expected[trace.id] = max(expected.get(trace.id, trace), trace, key=lambda copy: len(copy.cuts))
        found = Run.open(tmp_path).traces
        assert sorted(trace.id for trace in found) == sorted(expected)
        for trace in found:
            assert trace.export() == expected[trace.id].export()
            np.testing.assert_allclose(trace.residuals(1), expected[trace.id].residuals(1), rtol=2**-8)
    assert not verification.damaged_files(tmp_path)


def test_the_traces_of_a_run_share_their_doses(tmp_path, traces, monkeypatch):
    monkeypatch.setattr("secondthoughts.activations.storage.index.FEWEST_INDEXED", 1)
    run = synthetic.run(tmp_path, traces)
    doses = [status.dose for shard in run.index.values() for status in shard] + [trace.dose for trace in run.traces]
    assert doses[0].thinks and all(dose is doses[0] for dose in doses)


@pytest.mark.parametrize("name", ["rivals", "paraphrases"])
def test_a_stored_run_with_answers_only_at_its_ends_resumes(name):
    run = Run.open(ROOT / "reference" / name)
    manifest = run.manifest.model_copy(update={"recording": Recording.ends_only(run.manifest.sampling)})
    assert run.manifest.differences(manifest) == []
    assert all(set(trace.cuts) == {0, trace.thinking_tokens} for trace in run.traces)
