from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from secondthoughts.activations import UserError
from secondthoughts.activations.residuals import HeldResiduals, StoredResiduals
from secondthoughts.probes import Feature, Probe, ProbeFit, TooFewTraces, follow_track
from secondthoughts.probes.features import running_average, usual_features
from secondthoughts.probes.fitting import spool, targets
from secondthoughts.probes.fitting.baselines import baselines
from secondthoughts.probes.fitting.tuning import tune
from secondthoughts.probes.linear import LinearMap, LiveTrack
from secondthoughts.probes.splits import distinct_thinking
from support import synthetic

slow = partial(pytest.param, marks=pytest.mark.slow)

EVERY_KIND = (
    Feature(1),
    Feature(0, 8.0),
    Feature(1, 32.0, from_start=True),
    Feature(0, sentence_ends=True),
    Feature(1, 2.0, sentence_ends=True),
    Feature(0, 16.0, start_only=True),
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return synthetic.run(tmp_path_factory.mktemp("run"), synthetic.cancelling()[0])


@pytest.fixture(scope="module")
def mixed(run):
    """A probe with a term of every kind."""
    weight = np.random.default_rng(0).normal(size=(len(EVERY_KIND), synthetic.WIDTH, 1)).astype(np.float32)
    return replace(ProbeFit.of(run).probe, map=LinearMap(EVERY_KIND, weight, np.ones(1), weight[:, 0]))


def with_sentences(length=150):
    tokens = [" and" if n % 7 else "." for n in range(1, length + 1)]
    return synthetic.trace(synthetic.item(0), synthetic.step(40, length), tokens=tokens)


def correlation_with_forced(traces, estimates):
    return np.corrcoef(estimates, np.concatenate([trace.log_odds for trace in traces]))[0, 1]


@pytest.mark.parametrize("length", [1, 64, 200])
def test_the_running_average_matches_pandas(length):
    rows = np.random.default_rng(0).normal(size=(length, 3))
    np.testing.assert_allclose(running_average(rows, 6.0), pd.DataFrame(rows).ewm(halflife=6).mean(), atol=1e-6)


def test_sentence_ends_are_held_and_the_start_is_subtracted():
    rows, tokens = np.arange(1.0, 7.0)[:, None], ["a", ".", " 3", ".", "!"]
    assert Feature(0, sentence_ends=True).along(rows, tokens)[:, 0].tolist() == [1, 1, 3, 3, 3, 6]
    assert Feature(0, from_start=True).along(rows, tokens)[:, 0].tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("method", ["ridge", slow("logistic"), slow("mean-difference")])
def test_a_planted_direction_is_found(tmp_path, method):
    """It is faint in each coordinate, as in real residuals. Standardising would even out one that dominated them."""
    probe = ProbeFit.of(synthetic.run(tmp_path, synthetic.cancelling(60, signal=0.2)[0]), method=method).probe
    weight = probe.map.weight[0, :, 0]
    assert probe.layer == synthetic.SIGNAL_LAYER
    assert weight @ synthetic.DIRECTION / np.linalg.norm(weight) / np.linalg.norm(synthetic.DIRECTION) > 0.9


@pytest.mark.parametrize("method", ["ridge", "logistic", "mean-difference"])
def test_planted_changes_are_found_to_the_token(run, method):
    fit = ProbeFit.of(run, method=method)
    assert fit.probe.map.features[0] == Feature(synthetic.SIGNAL_LAYER)
    assert [follow_track(fit.track(trace), 4).cut for trace in run.traces] == synthetic.cancelling()[1]


def test_the_saved_map_gives_what_was_scored(run):
    fit = ProbeFit.of(run)
    tracked = fit.rows.at(lambda trace, cuts: fit.track(trace)[cuts])
    np.testing.assert_allclose(tracked, fit.out_of_fold[:, 0], atol=1e-4)


def test_layers_that_each_hold_a_part_are_read_together(tmp_path):
    traces = []
    for number, (first, second) in enumerate(np.random.default_rng(0).integers(5, 55, (30, 2))):
        parts = synthetic.step(first), synthetic.step(second)
        trace = synthetic.trace(synthetic.item(number), sum(parts), signal=0)
        for layer, part in enumerate(parts):
            trace.source.arrays["trace", layer][:] += np.outer(part, synthetic.DIRECTION)
        traces.append(trace)
    fit = ProbeFit.of(synthetic.run(tmp_path, traces))
    together, alone = (np.concatenate([fit.track(t, layer)[t.cuts] for t in traces]) for layer in (None, 1))
    assert correlation_with_forced(traces, together) > 0.99 > 0.95 > correlation_with_forced(traces, alone)


def test_a_fit_reads_each_residual_once_and_is_the_same_from_disk(run, monkeypatch):
    expected, reads, read = ProbeFit.of(run).probe.track(run.traces[1]), [], StoredResiduals.read
    monkeypatch.setattr(spool, "IN_MEMORY", 1)
    monkeypatch.setattr(spool, "CHUNK_ROWS", 50)
    monkeypatch.setattr(StoredResiduals, "read", lambda self, *where: reads.append(where) or read(self, *where))
    probe = ProbeFit.of(run).probe
    whole = [where[:3] for where in reads if where[3] != slice(1)]  # the domain takes each trace's first row
    assert len(whole) == len(set(whole)) == len(run.traces) * len(run.layers)
    np.testing.assert_allclose(probe.track(run.traces[1]), expected, atol=0.01)


def test_no_group_is_in_two_folds(tmp_path):
    traces = [
        synthetic.trace(synthetic.item(n, family=f"family-{n % 3}"), synthetic.step(20), seed=seed)
        for n in range(22)
        for seed in range(2)
    ]
    rows = targets.current(traces)
    table = pd.DataFrame({"group": rows.each(lambda trace: trace.item.group), "fold": rows.folds})
    assert set(table.groupby("group")["fold"].nunique()) == {1}
    assert table["fold"].nunique() == 5


@pytest.mark.parametrize("target", [slow("current"), "shuffled"])
def test_without_a_signal_the_probe_finds_none(tmp_path, target):
    """Each trace has a reading of its own and a signature to be known by, which a leaking split would reward."""
    random, traces = np.random.default_rng(0), []
    for group in range(20):
        reading, signature = np.full(61, random.normal(scale=4)), random.normal(size=synthetic.WIDTH)
        for number in (2 * group, 2 * group + 1):
            trace = synthetic.trace(synthetic.item(number), reading, signal=0)
            traces.append(
                replace(
                    trace,
                    source=HeldResiduals({at: 0.1 * rows + signature for at, rows in trace.source.arrays.items()}),
                )
            )
    run = synthetic.run(tmp_path, traces)
    fit = ProbeFit.of(run, target)
    unseen, labels = np.concatenate([fit.track(trace)[trace.cuts] for trace in run.traces]), fit.rows.targets[:, 0]
    by_row = tune([fit.rows.at(lambda t, cuts: t.residuals(0)[cuts])], fit.rows.targets, np.arange(len(unseen)) % 5)
    assert np.corrcoef(by_row.estimates[-1, :, 0], labels)[0, 1] > 0.9
    assert np.corrcoef(unseen, labels)[0, 1] < 0.3
    assert unseen.std() < labels.std()


def test_a_groups_own_answers_never_reach_its_estimates(tmp_path):
    traces, _ = synthetic.cancelling()
    spoilt = [
        replace(t, option_logprobs=9 * t.option_logprobs[::-1]) if t.item.group == "group-2" else t for t in traces
    ]
    runs = synthetic.run(tmp_path / "clean", traces), synthetic.run(tmp_path / "spoilt", spoilt)
    clean, other = map(ProbeFit.of, runs)
    member, folds = runs[0].traces[4], clean.rows.group_folds
    foreign = next(trace for trace in traces if folds[trace.item.group] != folds["group-2"])
    np.testing.assert_allclose(clean.track(member), other.track(member), atol=1e-5)
    assert not np.allclose(clean.track(foreign), other.track(foreign), atol=0.01)


@pytest.mark.parametrize("cut", [1, 30, 64, 100])
def test_later_tokens_never_change_an_estimate(mixed, cut):
    trace = with_sentences()
    first = mixed.track(trace)
    for rows in trace.source.arrays.values():
        rows[cut:] *= -3
    second = mixed.track(replace(trace, tokens=trace.tokens[: cut - 1] + ["!"] * (151 - cut)))
    np.testing.assert_allclose(first[:cut], second[:cut], atol=1e-5)
    assert abs(first[cut] - second[cut]) > 0.1


@pytest.mark.parametrize("stride", [1, 16])
def test_a_live_track_is_the_stored_one(mixed, stride):
    trace, live = with_sentences(), LiveTrack(mixed.map)
    cuts = range(0, trace.thinking_tokens + 1, stride)

    def advance(cut):
        rows = slice(max(cut + 1 - stride, 0), cut + 1)
        return live.advance(lambda layer: trace.residuals(layer)[rows], trace.tokens[:cut])[0]

    np.testing.assert_allclose(list(map(advance, cuts)), mixed.track(trace)[cuts], atol=1e-4)


def test_a_saved_probe_tracks_alike_and_refuses_another_model(tmp_path, run, mixed):
    mixed.save(tmp_path / "probe.h5")
    loaded, other = Probe.load(tmp_path / "probe.h5"), run.manifest.model.model_copy(update={"commit": "other"})
    assert np.array_equal(loaded.track(with_sentences()), mixed.track(with_sentences()))
    with pytest.raises(UserError, match="fitted on synthetic"):
        loaded.track(replace(run.traces[0], model=other))
    narrow = HeldResiduals({at: rows[:, :5] for at, rows in with_sentences().source.arrays.items()})
    with pytest.raises(UserError, match="width 24, and these have 5"):
        loaded.track(replace(with_sentences(), source=narrow))


@pytest.mark.parametrize("method", ["ridge", slow("logistic")])
def test_three_options_are_followed_by_their_text_in_any_order(tmp_path, method):
    names, random, traces, answers = ["red", "green", "blue"], np.random.default_rng(0), [], []
    for number in range(30):
        order = list(random.permutation(3))
        item = synthetic.item(number, options=[names[i] for i in order], pragmatic=None, literal=None, correct="red")
        trace = synthetic.trace(synthetic.item(number), synthetic.step(99), signal=0)
        logits = 5 * np.eye(3)[np.repeat(random.integers(3, size=2), [30, 31])]
        trace.source.arrays["trace", 1][:, :3] += logits
        logprobs = (logits - np.log(np.exp(5) + 2))[trace.cuts][:, order]
        traces.append(replace(trace, item=item, option_logprobs=logprobs))
        answers.append(list(logits[:, order].argmax(axis=1)))
    ProbeFit.of(synthetic.run(tmp_path / "run", traces), "options", method=method).probe.save(tmp_path / "probe.h5")
    probe = Probe.load(tmp_path / "probe.h5")
    assert [list(probe.track_options(trace).argmax(axis=1)) for trace in traces] == answers
    assert all(np.array_equal(probe.track(t)[t.cuts] > 0, t.log_odds > 0) for t in traces)
    with pytest.raises(UserError, match="not the options"):
        probe.track(with_sentences())


def test_cancelled_and_never_held_are_matched_on_position_and_answer():
    def traces(count, reading, **labels):
        return [synthetic.trace(synthetic.item(next(numbers), **labels), reading) for _ in range(count)]

    numbers, never = iter(range(99)), synthetic.step(0)
    rows = targets.cancelled(
        traces(12, synthetic.step(40))
        + traces(20, never)
        + traces(9, never, pragmatic="No", literal="Yes")
        + traces(5, synthetic.step(99))
    )
    after = rows.targets[:, 0] > 0
    assert sorted(rows.positions[after]) == sorted(rows.positions[~after]) == sorted([*range(40, 61, 4)] * 12)
    assert {trace.item.literal for trace in rows.traces} == {"No"}
    assert np.array_equal(rows.each(lambda trace: trace.log_odds[0] > 0), after)


@pytest.mark.slow
def test_each_baseline_finds_its_own_signal_and_no_other():
    def scores(change):
        traces = []
        for number in range(30):
            side = 4 * (-1) ** number
            fields = change(number, side)
            item = synthetic.item(number, family=fields.pop("family", "some"))
            traces.append(synthetic.trace(item, **fields))
        estimates = baselines(targets.current(traces))
        return {name for name, got in estimates.items() if np.ptp(got) and correlation_with_forced(traces, got) > 0.7}

    def late(side):
        return synthetic.step(2, before=0, after=side)

    def by_token(number, _):
        ids = np.random.default_rng(number).integers(2, size=60)
        return {"reading": [0, *(8 * ids - 4)], "token_ids": ids.tolist(), "tokens": [" same"] * 60}

    text = {"TF-IDF", "TF-IDF, blended"}
    assert scores(lambda *_: {"reading": synthetic.step(30)}) - text == {"position"}
    assert scores(lambda _, side: {"reading": late(side), "tokens": [f" w{side}", *[" so"] * 59]}) == text
    assert scores(lambda _, side: {"reading": late(side), "family": str(side)}) == {"family"}
    assert scores(lambda _, side: {"reading": np.full(61, side)}) == {"first answer"}
    assert scores(by_token) == {"current token"}


def test_the_text_baseline_reads_an_answer_whichever_way_the_question_is_put():
    traces = []
    for number in range(40):
        labels, yes = {"pragmatic": "No", "literal": "Yes"} if number % 2 else {}, number % 4 < 2
        reading = synthetic.step(2, before=0, after=4 if yes != number % 2 else -4)
        traces.append(synthetic.trace(synthetic.item(number, **labels), reading, tokens=[[" no", " yes"][yes]] * 60))
    assert correlation_with_forced(traces, baselines(targets.current(traces))["TF-IDF"]) > 0.95


def test_budgets_do_not_count_twice():
    whole = synthetic.trace(synthetic.item(0), synthetic.step(9))
    budget = synthetic.trace(whole.item, synthetic.step(9, length=8), dose="8")
    assert distinct_thinking([synthetic.trace(whole.item, [1], dose="off"), budget, whole]) == [whole]


@pytest.mark.parametrize(("count", "change", "reason"), [(8, 9, "the run has 4"), (12, 99, "single class")])
def test_too_little_to_fit_is_said(tmp_path, count, change, reason):
    run = synthetic.run(tmp_path, [synthetic.trace(synthetic.item(n), synthetic.step(change)) for n in range(count)])
    with pytest.raises(TooFewTraces, match=reason):
        ProbeFit.of(run)


def test_the_anchor_reads_a_first_answer_that_only_the_first_state_holds(tmp_path):
    """Faintly, as in a real model, where that state is the same token in every trace."""
    traces = []
    for number, first in enumerate(np.random.default_rng(0).normal(scale=4, size=60)):
        reading = first * 0.5 ** (np.arange(61) / 16)
        trace = synthetic.trace(synthetic.item(number), reading, signal=0, tokens=[" so", "."] * 30)
        trace.source.arrays["trace", 0][0] = 0.002 * first * synthetic.DIRECTION
        traces.append(trace)
    run = synthetic.run(tmp_path, traces)
    anchored, plain = ProbeFit.of(run), ProbeFit.of(run, features=usual_features(run.layers))
    ours, theirs = (np.concatenate([fit.track(t)[t.cuts] for t in run.traces]) for fit in (anchored, plain))
    assert correlation_with_forced(run.traces, ours) > 0.99 > 0.5 > correlation_with_forced(run.traces, theirs)
    np.testing.assert_allclose(ours, anchored.out_of_fold[:, 0], atol=1e-3)


@pytest.mark.parametrize(
    ("target", "method", "name"),
    [("current", "ridge", "test"), slow("current", "logistic", "Test "), slow("options", "ridge", "held-out")],
)
def test_the_test_split_has_no_say_in_a_probe_and_is_scored_by_it(tmp_path, target, method, name):
    traces = synthetic.cancelling(36)[0]
    tested = [
        replace(trace, item=replace(trace.item, split=name), option_logprobs=9 * trace.option_logprobs[:, ::-1])
        for trace in traces[24:]
    ]
    runs = synthetic.run(tmp_path / "alone", traces[:24]), synthetic.run(tmp_path / "beside", traces[:24] + tested)
    alone, beside = (ProbeFit.of(run, target, method=method) for run in runs)
    for trace in tested:
        np.testing.assert_allclose(beside.probe.track(trace), alone.probe.track(trace), atol=0.01)
        np.testing.assert_array_equal(beside.track(trace), beside.probe.track(trace))
        assert trace.id in {scored.id for scored in beside.rows.traces} and not beside.probe.origin.saw(trace)
