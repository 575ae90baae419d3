"""From rollouts to the result of `resample`, and its table."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from secondthoughts.activations import Trace
from secondthoughts.experiments.display.tables import write_trace_table
from secondthoughts.experiments.rollouts.store import RolloutStore
from secondthoughts.experiments.stages.label.compute import labels_of, write_sentences
from secondthoughts.experiments.stages.resample.importance import Resampled
from secondthoughts.experiments.stages.resample.result import ResampleResult, SentenceScore
from secondthoughts.experiments.stages.tracks import load_readings, save_importances
from secondthoughts.experiments.statistics import Estimate, Skipped
from secondthoughts.experiments.statistics.intervals import pearson
from secondthoughts.experiments.statistics.results import UNDEFINED

COLUMNS = (
    *("sentence", "start", "end", "text", "rollouts", "answers", "outcome", "outcome_low", "outcome_high"),
    *("same", "different", "importance", "importance_low", "importance_high", "answer_jump", "reading_jump"),
)


def save_result(
    store: RolloutStore, resampled: Sequence[Resampled], tokens: int, budget: int
) -> ResampleResult | Skipped:
    run, rollouts = store.run, [rollout for found in resampled for rollout in chain(*found.rollouts.values())]
    own_labels, readings = labels_of(run), load_readings(run)
    labels = own_labels | (labels_of(store.inner, rollouts) if store.inner else {})
    scores = {
        found.trace: [found.score(s, labels, readings.get(found.trace.id)) for s in found.trace.sentences]
        for found in resampled
    }
    known = [(trace, score, score.importance.value) for trace in scores for score in scores[trace] if score.importance]
    halves = [(found.trace, found.halves(s, labels)) for found in resampled for s in found.trace.sentences]
    by_reading = [(trace, score.reading_jump, value) for trace, score, value in known if score.reading_jump is not None]
    result = ResampleResult(
        traces={trace.id: sentences for trace, sentences in scores.items()},
        rollouts=len(rollouts),
        tokens=tokens,
        budget=budget,
        answer_agreement=_correlation([(trace, score.answer_jump, value) for trace, score, value in known]),
        reading_agreement=_correlation(by_reading) if by_reading else None,
        reliability=_correlation([(trace, *both) for trace, both in halves if both]),
    )
    ResampleResult.clear(run)
    write_trace_table(run, "resample.csv", COLUMNS, chain(*(_rows(*pair) for pair in scores.items())))
    save_importances(run, {trace.id: _track(trace, sentences) for trace, sentences in scores.items()})
    write_sentences(run, own_labels)
    return ResampleResult.save(run, result)


def _correlation(rows: Sequence[tuple[Trace, float, float]]) -> Estimate:
    if not rows:
        return UNDEFINED
    traces, first, second = zip(*rows, strict=True)
    return pearson(np.array(first), np.array(second), [trace.item.group for trace in traces])


def _track(trace: Trace, scores: Sequence[SentenceScore]) -> np.ndarray:
    track = np.append(0.0, np.full(trace.thinking_tokens, np.nan))
    track[[score.end for score in scores]] = [(score.importance or UNDEFINED).value for score in scores]
    return track


def _rows(trace: Trace, scores: Sequence[SentenceScore]) -> Iterator[tuple[Trace, list[object]]]:
    for number, (sentence, score) in enumerate(zip(trace.sentences, scores, strict=True)):
        outcome, importance = score.outcome, score.importance or UNDEFINED
        answers = "|".join(f"{option or 'none'}: {times}" for option, times in score.answers.items())
        yield (
            trace,
            [
                *(number, *sentence, outcome.groups, answers, outcome.value, outcome.low, outcome.high),
                *(score.same, score.different, importance.value, importance.low, importance.high),
                *(score.answer_jump, score.reading_jump),
            ],
        )
