"""`ask`: one trace, printed as it is thought."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
from rich.text import Text

from secondthoughts.activations import Item, Trace, UserError
from secondthoughts.experiments.display.terminal import printable, say
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.tracing.printers import AnswerPrinter, ReadingPrinter
from secondthoughts.interp import Reasoner
from secondthoughts.interp.generation.jobs import plan_jobs
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.probes import Probe, ReadingProbe, follow
from secondthoughts.probes.probe import ANSWER, READING, open_probe

ENDINGS = {"cap": "none, since the thinking hit its cap", "unclosed": "none, since the thinking was never closed"}
NONE = "none"
FOLLOWING = (READING, "current", "options", "paraphrase")


def ask(item: Item, study: Study, dose: str, seed: int, probe: str | Path | None = None) -> None:
    """Prints one trace as it is thought, and then its answers.

    `probe` is a file, `reading` or `answer` for a packaged one, or `none`. For their model the default is `reading`
    if the question has *some* or *or*, and else `answer`.
    """
    checkpoint = Checkpoint.open(study.model_spec.name, study.model_spec.protocol)
    readout = study.load_readout(checkpoint.info)
    jobs = plan_jobs(checkpoint.chat, [item], [dose], [seed], study.sampling, checkpoint.shape.context, readout=readout)
    # A probe would only read back what the steering has put in.
    chosen = _choose(probe or ("none" if readout and readout.hold else None), checkpoint, item)
    printer = ReadingPrinter(item, chosen) if isinstance(chosen, ReadingProbe) else AnswerPrinter(item, chosen)
    purpose = ", for prompted reasoning" if checkpoint.chat.protocol.kind == "prompted" else ""
    say(f"Loading {checkpoint.name}{purpose}.")
    model = Reasoner.load(checkpoint, dtype=study.dtype, device=study.device)
    layers = sorted({*(chosen.layers if chosen else ()), *(readout.layers if readout else ())})

    def observe(state: np.ndarray) -> None:
        printer.see(dict(zip(layers, state, strict=True)))

    (trace,) = model.run_jobs(
        jobs, study.sampling, study.recording(tuple(layers)), watch=printer.print_token, observe=observe
    )
    lines = [
        "\n",
        *printer.summary(trace, study.cut_every),
        *_forced_answers(trace),
        f"The readout's answer: {trace.answer}"
        if trace.ending == "readout"
        else f"Written answer: {ENDINGS.get(trace.ending) or trace.answer_text or 'none'}",
        *([trace.reason, str(readout.calibration)] if readout else ()),
    ]
    printer.console.print(Text(printable("\n".join(lines))))


def _forced_answers(trace: Trace) -> Iterator[str]:
    if trace.has_curve:
        first, last = trace.log_odds[[0, -1]]
        yield f"Log-odds: {first:+.1f} before thinking, {last:+.1f} after {trace.thinking_tokens} tokens."
        if (cut := follow(trace.cuts, trace.log_odds).cut) is not None:
            yield f"{trace.item.target} was held, then abandoned by token {cut}."
    if trace.item.is_free:
        runs = groupby(zip(trace.forced_answers, trace.cuts, strict=True), key=lambda pair: pair[0])
        yield f"Short answers: {', '.join(f'{text or NONE} from token {next(run)[1]}' for text, run in runs)}."
    else:
        yield f"Forced answer: {trace.forced_answer} (the options hold {trace.option_mass[-1]:.0%} of the probability)"


def _choose(choice: str | Path | None, checkpoint: Checkpoint, item: Item) -> Probe | None:
    if choice == "none" or (item.is_free and not (choice or _has_some_or_or(item))):
        return None
    if not (choice or Probe.packaged(READING).origin.model.name == checkpoint.name):
        return None
    probe = open_probe(choice or (READING if _has_some_or_or(item) else ANSWER), checkpoint.info)
    if probe.target not in FOLLOWING:
        raise UserError(f"{choice} has the target `{probe.target}`, so it does not follow the current answer.")
    return probe


def _has_some_or_or(item: Item) -> bool:
    """The packaged reading probe takes plain inferences about other words for readings. "Yes or No" does not count."""
    option = f"(?:{'|'.join(map(re.escape, item.options))})"
    question = re.sub(rf"\b{option}\W+or\W+{option}\b", "", item.prompt, flags=re.IGNORECASE)
    return bool(re.search(r"\b(?:some|or)\b", question, re.IGNORECASE))
