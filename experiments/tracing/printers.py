"""Printing a trace as it is thought, on the colours of its reading or of its answer."""

from collections.abc import Mapping

import numpy as np
from rich.console import Console
from rich.text import Text

from secondthoughts.activations import Item, Trace
from secondthoughts.activations.colours import tint
from secondthoughts.activations.sentences import ends_sentence
from secondthoughts.experiments.display.phrases import course_name
from secondthoughts.experiments.display.terminal import printable
from secondthoughts.probes import Probe, ReadingProbe, follow_track
from secondthoughts.probes.linear import LiveTrack
from secondthoughts.probes.probe import LiveReading
from secondthoughts.probes.turns import likeliest_turns

States = Mapping[int, np.ndarray]
"""Each layer's state after a token."""


def _tinted(text: str, log_odds: float) -> Text:
    return Text(printable(text), f"black on {tint(log_odds)}")


def _name(side: float) -> str:
    return "pragmatic" if side > 0 else "literal"


class ReadingPrinter:
    """Prints each token on the colour of the reading that is held, and the forced answers beside it.

    The colours begin with the first statement of a reading, so that thinking about something else gets none.
    """

    def __init__(self, item: Item, probe: ReadingProbe) -> None:
        self.console, self._item, self._probe = Console(soft_wrap=True), item, probe
        self._live, self._has_stated = LiveReading(probe), False
        self._states: States = {}
        self._tokens: list[str] = []

    def see(self, states: States) -> None:
        if not self._states:
            answers = Text(printable(f"{self._item.target} against {self._item.against}."))
            self.console.print(
                "The reading, once one is stated:", _tinted("pragmatic", 9), "or", _tinted("literal", -9)
            )
            if self._item.scored:
                self.console.print("In brackets, the answer: the forced log-odds of", answers)
            self.console.print()
        self._states = states

    def print_token(self, text: str, forced: float | None) -> None:
        self._tokens.append(text)
        thinking = self._tokens[1:]  # the first is the empty text before any thinking
        held, stating, _ = (float(track[0]) for track in self._live.advance(self._states, thinking))
        ends_statement = stating > 0 and ends_sentence(thinking, len(thinking))
        self._has_stated |= ends_statement
        self.console.print(_tinted(text, held) if self._has_stated else Text(printable(text)), end="")
        if ends_statement and not self.console.color_system:
            self.console.print(Text(f"<{_name(held)}>"), end="")
        if forced is not None:
            self.console.print(Text(f"[{forced:+.1f}]", "dim"), end="")

    def summary(self, trace: Trace, cut_every: int) -> list[str]:
        if not self._probe.covers(trace):
            return ["Reading: the probe saw no sentence state one."]
        reading = self._probe.read(trace).at([sentence.end for sentence in trace.sentences])
        if not (turns := likeliest_turns(reading.chances()[:, :2])):
            return [f"Reading: {_name(reading.side[reading.stating.argmax()])}, with no turn."]
        ends = [f"{_name(turn.to)} by token {trace.sentences[turn.sentence].end}" for turn in turns]
        return [
            f"Reading: {', then '.join([_name(-turns[0].to), *ends])}.",
            f"Its last turn: {trace.sentences[turns[-1].sentence].text}",
        ]


class AnswerPrinter:
    """Prints each token on its answer's colour: by the answer probe if that suits the question, else as forced."""

    def __init__(self, item: Item, probe: Probe | None) -> None:
        if probe:
            probe.log_odds(probe.map.bias[None], item)  # refuses an item with other options, before any thinking
        self.console, self.probe = Console(soft_wrap=True), probe
        self._item, self._log_odds, self._begun = item, 0.0, False
        self._track = LiveTrack(probe.map_for(item)) if probe else None
        self._states: States = {}
        self._tokens: list[str] = []

    def see(self, states: States) -> None:
        """Takes each layer's state after a token. The first, from before any thinking, decides on the probe."""
        if not self._begun:
            self._begin(states)
        self._states = states

    def _begin(self, states: States) -> None:
        item, self._begun = self._item, True
        if self.probe and (why := self.probe.why_unsuited(item, states.__getitem__)):
            lacks_label = self.probe.reading == "pragmatic" and not self.probe.suits(item)
            advice = " --pragmatic names it." if lacks_label else ""
            self.console.print(
                Text(printable(f"The answer probe is left out: {why}.{advice} Forced answers give the colours."))
            )
            self.probe = None
        if not item.scored:
            self.console.print("The answer is free. With --correct, its log-odds colour the thinking.\n")
            return
        ending = "at every token. In brackets: the forced log-odds.\n" if self.probe else "along the thinking:\n"
        lead_in = "The answer probe's log-odds of" if self.probe else "Log-odds of"
        self.console.print(lead_in, _tinted(item.target, 9), "against", _tinted(item.against, -9), ending)

    def print_token(self, text: str, forced: float | None) -> None:
        if self.probe and self._track:
            self._tokens.append(text)  # the first is the empty text before any thinking
            outputs = self._track.advance(lambda layer: self._states[layer][None], self._tokens[1:])
            self._log_odds = float(self.probe.log_odds(outputs[None], self._item)[0])
        elif forced is not None:
            self._log_odds = forced
        self.console.print(_tinted(text, self._log_odds), end="")
        plain = not self.console.color_system
        if forced is not None and (self.probe or plain):
            probe = f", probe {self._log_odds:+.1f}" if self.probe and plain else ""
            self.console.print(Text(f"[{forced:+.1f}{probe}]", "dim"), end="")

    def summary(self, trace: Trace, cut_every: int) -> list[str]:
        if not self.probe:
            return []
        track = self.probe.track(trace)
        kind = course_name(follow_track(track, cut_every).kind)
        return [f"Answer probe: {track[0]:+.1f} before thinking, {track[-1]:+.1f} after it ({kind})."]
