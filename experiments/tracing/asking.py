"""`ask`: one trace, printed as it is thought."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.text import Text

from secondthoughts.activations import Item, UserError
from secondthoughts.activations.colours import tint
from secondthoughts.experiments.display.phrases import course_name
from secondthoughts.experiments.display.terminal import printable, say
from secondthoughts.experiments.study import Study
from secondthoughts.interp import Reasoner
from secondthoughts.interp.generation.jobs import plan_jobs
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.probes import Probe, follow, follow_track
from secondthoughts.probes.linear import LiveTrack

ENDINGS = {"cap": "none, since the thinking hit its cap", "unclosed": "none, since the thinking was never closed"}
FOLLOWING = ("current", "options", "paraphrase")


def ask(item: Item, study: Study, dose: str, seed: int, probe: str | Path | None = None) -> None:
    """Prints one trace as it is thought, and then its answers.

    `probe` is a file, or `none`. By default it is the one that comes with the package, if that is for this model.
    """
    checkpoint = Checkpoint.open(study.model_spec.name, study.model_spec.protocol)
    readout = study.load_readout(checkpoint.info)
    jobs = plan_jobs(checkpoint.chat, [item], [dose], [seed], study.sampling, checkpoint.shape.context, readout=readout)
    chosen = _choose(probe, checkpoint)
    printer = TokenPrinter(item, chosen)
    purpose = ", for prompted reasoning" if checkpoint.chat.protocol.kind == "prompted" else ""
    say(f"Loading {checkpoint.name}{purpose}.")
    model = Reasoner.load(checkpoint, dtype=study.dtype, device=study.device)
    layers = sorted({*(chosen.layers if chosen else ()), *(readout.layers if readout else ())})

    def observe(state: np.ndarray) -> None:
        printer.see(dict(zip(layers, state, strict=True)))

    (trace,) = model.run_jobs(
        jobs, study.sampling, study.recording(tuple(layers)), watch=printer.print_token, observe=observe
    )
    first, last, cut = trace.log_odds[0], trace.log_odds[-1], follow(trace.cuts, trace.log_odds).cut
    lines = [f"\n\nLog-odds: {first:+.1f} before thinking, {last:+.1f} after {trace.thinking_tokens} tokens."]
    if cut is not None:
        lines.append(f"{item.target} was held, then abandoned by token {cut}.")
    if printer.probe:
        track = printer.probe.track(trace)
        kind = course_name(follow_track(track, study.cut_every).kind)
        lines.append(f"Answer probe: {track[0]:+.1f} before thinking, {track[-1]:+.1f} after it ({kind}).")
    lines += [
        f"Forced answer: {trace.forced_answer} (the options hold {trace.option_mass[-1]:.0%} of the probability)",
        f"The readout's answer: {trace.answer}"
        if trace.ending == "readout"
        else f"Written answer: {ENDINGS.get(trace.ending) or trace.answer_text or 'none'}",
        *([trace.reason, str(readout.calibration)] if readout else ()),
    ]
    printer.console.print(Text(printable("\n".join(lines))))


def _choose(choice: str | Path | None, checkpoint: Checkpoint) -> Probe | None:
    if choice == "none":
        return None
    if choice:
        probe = Probe.load(choice)
        probe.origin.check(checkpoint.info)
        if probe.target not in FOLLOWING:
            raise UserError(f"{choice} has the target `{probe.target}`, so it does not follow the current answer.")
        return probe
    packaged = Probe.packaged()
    if packaged.origin.model.name != checkpoint.name:
        return None
    return packaged.for_model(packaged.origin.at_commit_of(checkpoint.info).model)


class TokenPrinter:
    """Prints each token on its answer's colour: by the answer probe if that suits the question, else as forced."""

    def __init__(self, item: Item, probe: Probe | None) -> None:
        if probe:
            probe.log_odds(probe.map.bias[None], item)  # refuses an item with other options, before any thinking
        self.console, self.probe = Console(soft_wrap=True), probe
        self._item, self._log_odds, self._begun = item, 0.0, False
        self._track = LiveTrack(probe.map_for(item)) if probe else None
        self._states: Mapping[int, np.ndarray] = {}
        self._tokens: list[str] = []

    def see(self, states: Mapping[int, np.ndarray]) -> None:
        """Takes each layer's state after a token. The first, from before any thinking, decides on the probe."""
        if not self._begun:
            self._begin(states)
        self._states = states

    def _begin(self, states: Mapping[int, np.ndarray]) -> None:
        item, self._begun = self._item, True
        if self.probe and (why := self.probe.why_unsuited(item, states.__getitem__)):
            lacks_label = self.probe.reading == "pragmatic" and not self.probe.suits(item)
            advice = " --pragmatic names it." if lacks_label else ""
            self.console.print(
                Text(printable(f"The answer probe is left out: {why}.{advice} Forced answers give the colours."))
            )
            self.probe = None
        target, rivals = item.target, " or ".join(item.rivals)
        ending = "at every token. In brackets: the forced log-odds.\n" if self.probe else "along the thinking:\n"
        lead_in = "The answer probe's log-odds of" if self.probe else "Log-odds of"
        self.console.print(lead_in, self._tinted(target, 9), "against", self._tinted(rivals, -9), ending)

    @staticmethod
    def _tinted(text: str, log_odds: float) -> Text:
        return Text(printable(text), f"black on {tint(log_odds)}")

    def print_token(self, text: str, forced: float | None) -> None:
        if self.probe and self._track:
            self._tokens.append(text)  # the first is the empty text before any thinking
            outputs = self._track.advance(lambda layer: self._states[layer][None], self._tokens[1:])
            self._log_odds = float(self.probe.log_odds(outputs[None], self._item)[0])
        elif forced is not None:
            self._log_odds = forced
        self.console.print(self._tinted(text, self._log_odds), end="")
        plain = not self.console.color_system
        if forced is not None and (self.probe or plain):
            probe = f", probe {self._log_odds:+.1f}" if self.probe and plain else ""
            self.console.print(Text(f"[{forced:+.1f}{probe}]", "dim"), end="")
