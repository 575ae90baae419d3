"""All that the stages know of each trace."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.messages import as_transcript
from secondthoughts.experiments.display.phrases import points
from secondthoughts.experiments.items.ratings import coded
from secondthoughts.experiments.report.viewer.forks import forks_of
from secondthoughts.experiments.stages.label.compute import labels_of
from secondthoughts.experiments.stages.label.courses import NAMES, courses_under
from secondthoughts.experiments.stages.label.labels import UNLABELLED, place_of
from secondthoughts.experiments.stages.locate.turns import COVERAGE, locate_turns
from secondthoughts.experiments.stages.readout.stops import load_stops
from secondthoughts.experiments.stages.resample.result import ResampleResult
from secondthoughts.experiments.stages.switches.compute import pairs_of
from secondthoughts.experiments.stages.tracks import load_readings, load_tracks, tracked_layers
from secondthoughts.experiments.statistics import Skipped
from secondthoughts.probes.changes import MARGIN
from secondthoughts.probes.readout.fit import is_implicature
from secondthoughts.probes.readout.rule import METHODS
from secondthoughts.probes.readout.signals import final_answer

STEPS, LAYER_STEPS = 10, 4
"""A probe's log-odds are kept in tenths, and a single layer's in quarters."""
SURE = 0.9
AROUND = 70


class Details:
    """Reads the stages' files once, and then describes any trace."""

    def __init__(self, run: Run, traces: Sequence[Trace]) -> None:
        rated = {trace.id: trace for trace in coded(run).traces if trace.item.is_open}
        self.run, self.traces = run, list({trace.id: rated.get(trace.id, trace) for trace in traces}.values())
        self.tracks, self.readings = load_tracks(run), load_readings(run)
        self.layers = {layer: load_tracks(run, layer) for layer in tracked_layers(run)}
        self.labels = labels_of(run)
        self.courses = courses_under(self.labels, run, run.traces)
        self.located = locate_turns(run, self.readings, self.courses)
        resampled = ResampleResult.load(run)
        self.resampled = {} if isinstance(resampled, Skipped) else resampled.traces
        self.forks = forks_of(run, self.resampled)
        self.stops = {method: stops for method, stops in load_stops(run).stops.items() if method in METHODS}
        self.hinted = {pair.trace.id for pair in pairs_of(run) if pair.to_hint}

    def plainness(self, trace: Trace) -> tuple[float, ...]:
        """Sorts first what shows best: one sharp cancellation that the answer follows, or else a change of answer."""
        found, course = self.located.get(trace.id), self.courses.get(trace.id)
        by_probe = bool(found and found.turns and found.turns[-1].to < 0 and found.chance >= SURE)
        by_labels = bool(course and course.is_cancelled and course.turns_in_words)
        first, last = np.nan_to_num(_log_odds(trace)[[0, -1]])
        signs = (
            trace.thinking_tokens > 0,
            not trace.is_steered,
            by_probe or by_labels,
            by_probe and by_labels and is_implicature(trace.item),
            by_labels and course is not None and len(course.turns) == 1,
            trace.id in self.hinted,
            first * last < 0 and min(abs(first), abs(last)) >= MARGIN,
            bool(trace.answer),
        )
        return *(not sign for sign in signs), -(self._fall(trace) if by_probe else abs(last - first))

    def _fall(self, trace: Trace) -> float:
        """Returns how far the colour changes across the probe's last turn, within what the first screen shows."""
        colour = np.tanh(self.readings[trace.id].held / 2)
        start = trace.sentences[self.located[trace.id].turns[-1].sentence].start
        return float(colour[max(start - AROUND, 0) : start + 1].sum() - colour[start : start + AROUND].sum())

    def prompt(self, trace: Trace) -> str:
        """Returns the chat as its condition put it."""
        condition = self.run.manifest.conditions.get(trace.condition)
        return as_transcript(condition.chat_for(trace.item)) if condition else trace.item.text

    def of(self, trace: Trace) -> dict[str, Any]:
        item, reading = trace.item, self.readings.get(trace.id)
        return {
            # JavaScript counts a text's length in UTF-16.
            "lengths": [
                len(token) if token.isascii() else len(token.encode("utf-16-le")) // 2 for token in trace.tokens
            ],
            "sides": [f"{item.target} ({item.reading})", item.against + (" (literal)" if item.literal else "")],
            "cuts": trace.cuts.tolist(),
            "forced": [value if np.isfinite(value) else None for value in _log_odds(trace).round(2).tolist()],
            "forcedAnswers": [""] * len(trace.cuts) if item.is_open else trace.forced_answers,
            "final": trace.answer if item.is_open else final_answer(trace),
            "ending": trace.ending,
            "cutOff": trace.cut_off_at is not None,
            "reason": trace.reason,
            "reading": _in_steps(reading.held, STEPS) if reading else None,
            "probe": _in_steps(self.tracks[trace.id], STEPS) if trace.id in self.tracks else None,
            "layers": [_in_steps(each[trace.id], LAYER_STEPS) for each in self.layers.values() if trace.id in each],
            "sentences": self._sentences(trace),
            "located": self._last_turn(trace),
            "stops": [
                {"method": method, **stops[trace.id]._asdict()}
                for method, stops in self.stops.items()
                if trace.id in stops
            ],
            "forks": self.forks.get(trace.id, []),
        }

    def _sentences(self, trace: Trace) -> list[dict[str, Any]]:
        course = self.courses.get(trace.id)
        turns = {turn.sentence: NAMES[turn.to] for turn in course.turns} if course else {}
        importances = {score.end: score.importance for score in self.resampled.get(trace.id, ())}
        return [
            {
                "start": sentence.start,
                "end": sentence.end,
                "label": self.labels.get(place_of(trace, sentence), UNLABELLED).reading,
                "turn": turns.get(number),
                "importance": points(found, "") if (found := importances.get(sentence.end)) else None,
            }
            for number, sentence in enumerate(trace.sentences)
        ]

    def _last_turn(self, trace: Trace) -> dict[str, Any] | None:
        if not ((found := self.located.get(trace.id)) and found.turns):
            return None
        return {
            "cut": trace.sentences[found.turns[-1].sentence].end,
            "to": NAMES[found.turns[-1].to],
            "set": [trace.sentences[number][:2] for number in found.sentences],
            "coverage": f"an {COVERAGE}% set" if found.is_calibrated else "not calibrated",
        }


def _log_odds(trace: Trace) -> np.ndarray:
    """Those of an open answer mean nothing."""
    return np.full(len(trace.cuts), np.nan) if trace.item.is_open else trace.log_odds


def _in_steps(track: np.ndarray, steps: int) -> list[int]:
    return np.round(steps * track).astype(int).tolist()
