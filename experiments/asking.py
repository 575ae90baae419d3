"""`ask`: one trace, printed as it is thought."""

from pathlib import Path

import numpy as np
from rich.console import Console
from rich.text import Text

from secondthoughts.activations import Item, UserError
from secondthoughts.activations.colours import tint
from secondthoughts.experiments.report.phrases import words_for
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.terminal import printable, say
from secondthoughts.interp import Reasoner
from secondthoughts.interp.checkpoint import Checkpoint
from secondthoughts.interp.jobs import plan_jobs
from secondthoughts.probes import Probe, follow, follow_track
from secondthoughts.probes.live import LiveTrack

ENDINGS = {"cap": "none, since the thinking hit its cap", "unclosed": "none, since the thinking was never closed"}
RIVALS = {"pragmatic": "literal", "correct": "wrong"}
FOLLOWING = ("current", "options", "paraphrase")


def ask(item: Item, study: Study, dose: str, seed: int, probe: str | Path | None = None) -> None:
    """`probe` is a file, or `none`. By default it is the one that comes with the package, if that is for this model."""
    checkpoint = Checkpoint.open(study.subject.name, study.subject.protocol)
    readout = study.load_readout(checkpoint.info)
    jobs = plan_jobs(checkpoint.chat, [item], [dose], [seed], study.sampling, checkpoint.shape.context, readout=readout)
    live = LiveTrack(chosen, item) if (chosen := _choose(probe, checkpoint)) else None
    say(f"Loading {checkpoint.name}" + ", for prompted reasoning" * (checkpoint.chat.protocol.kind == "prompted") + ".")
    model = Reasoner.load(checkpoint, dtype=study.dtype, device=study.device)
    painter = Painter(item, live)
    layers = sorted({*(live.probe.layers if live else ()), *(readout.layers if readout else ())})

    def observe(state: np.ndarray) -> None:
        if live:
            live.see(state[[layers.index(layer) for layer in live.probe.layers]])

    (trace,) = model.run_jobs(
        jobs, study.sampling, study.recording(tuple(layers)), watch=painter.paint, observe=observe
    )
    first, last, cut = trace.log_odds[0], trace.log_odds[-1], follow(trace.cuts, trace.log_odds).cut
    lines = [
        f"\n\nLog-odds: {first:+.1f} before thinking, {last:+.1f} after {trace.thinking_tokens} tokens.",
        *[f"{item.target} was held, then {words_for(item.reading).past} by token {cut}."] * (cut is not None),
    ]
    if live:
        track = live.probe.track(trace)
        kind = follow_track(track, study.cut_every).kind.replace("-", " ")
        lines.append(f"Probe: {track[0]:+.1f} before thinking, {track[-1]:+.1f} after it ({kind}).")
    lines += [
        f"Forced answer: {trace.forced_answer} (the options hold {trace.option_mass[-1]:.0%} of the probability)",
        f"The readout's answer: {trace.answer}"
        if trace.ending == "readout"
        else f"Written answer: {ENDINGS.get(trace.ending) or trace.answer_text or 'none'}",
        *([trace.reason, str(readout.calibration)] if readout else ()),
    ]
    painter.console.print(Text(printable("\n".join(lines))))


def _choose(choice: str | Path | None, checkpoint: Checkpoint) -> Probe | None:
    if choice == "none":
        return None
    if choice:
        probe = Probe.load(choice)
        probe.origin.check(checkpoint.info)
        if probe.target not in FOLLOWING:
            raise UserError(f"{choice} has the target `{probe.target}`, so it does not follow the current reading.")
        return probe
    packaged = Probe.packaged()
    if packaged.origin.model.name != checkpoint.name:
        return None
    return packaged.for_model(packaged.origin.at_commit_of(checkpoint.info).model)


class Painter:
    """Prints each token on the colour of its reading: the probe's if there is one, and else the last forced answer."""

    def __init__(self, item: Item, live: LiveTrack | None) -> None:
        self.console, self._live, self._reading = Console(soft_wrap=True), live, 0.0
        sides = item.target, " or ".join(item.rivals)
        forced = f"In brackets: the forced log-odds of {sides[0]} against {sides[1]}."
        if live and not live.probe.options and live.probe.side_of(item) is None:
            sides = live.probe.reading, RIVALS[live.probe.reading]
        self.console.print(
            "The probe's log-odds of" if live else "Log-odds of",
            self._tinted(sides[0], 9),
            "against",
            self._tinted(sides[1], -9),
            Text(printable(f"at every token. {forced}\n" if live else "along the thinking:\n")),
        )

    @staticmethod
    def _tinted(text: str, log_odds: float) -> Text:
        return Text(printable(text), f"black on {tint(log_odds)}")

    def paint(self, text: str, forced: float | None) -> None:
        if self._live:
            self._reading = self._live.after(text)
        elif forced is not None:
            self._reading = forced
        self.console.print(self._tinted(text, self._reading), end="")
        plain = not self.console.color_system
        if forced is not None and (self._live or plain):
            probe = f", probe {self._reading:+.1f}" if self._live and plain else ""
            self.console.print(Text(f"[{forced:+.1f}{probe}]", "dim"), end="")
