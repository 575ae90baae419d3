"""`ask`: one trace, printed as it is thought."""

from rich.console import Console
from rich.text import Text

from secondthoughts.activations import Item
from secondthoughts.activations.colours import tint
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.terminal import printable, say
from secondthoughts.interp import Reasoner
from secondthoughts.interp.checkpoint import Checkpoint
from secondthoughts.interp.jobs import plan_jobs
from secondthoughts.probes import follow

ENDINGS = {"cap": "none, since the thinking hit its cap", "unclosed": "none, since the thinking was never closed"}


def ask(item: Item, study: Study, dose: str, seed: int) -> None:
    checkpoint = Checkpoint.open(study.model, study.protocol)
    jobs = plan_jobs(checkpoint.chat, [item], [dose], [seed], study.sampling, checkpoint.shape.context)
    say(f"Loading {checkpoint.name}" + ", for prompted reasoning" * (checkpoint.chat.protocol.kind == "prompted") + ".")
    model = Reasoner.load(checkpoint, dtype=study.dtype, device=study.device)
    console, reading, rivals = Console(soft_wrap=True), 0.0, " or ".join(item.rivals)

    def tinted(text: str, log_odds: float) -> Text:
        return Text(printable(text), f"black on {tint(log_odds)}")

    def watch(text: str, log_odds: float | None) -> None:
        nonlocal reading
        reading = reading if log_odds is None else log_odds
        console.print(tinted(text, reading), end="")
        if log_odds is not None and not console.color_system:
            console.print(Text(f"[{log_odds:+.1f}]"), end="")

    console.print("Log-odds of", tinted(item.target, 9), "against", tinted(rivals, -9), "along the thinking:\n")
    (trace,) = model.run_jobs(jobs, study.sampling, study.recording(()), watch=watch)
    first, last, cut = trace.log_odds[0], trace.log_odds[-1], follow(trace.cuts, trace.log_odds).cut
    lines = [
        f"\n\nLog-odds: {first:+.1f} before thinking, {last:+.1f} after {trace.thinking_tokens} tokens.",
        *[f"{item.target} was held, then cancelled by token {cut}."] * (cut is not None),
        f"Forced answer: {trace.forced_answer} (the options hold {trace.option_mass[-1]:.0%} of the probability)",
        f"Written answer: {ENDINGS.get(trace.ending) or trace.answer_text or 'none'}",
    ]
    console.print(Text(printable("\n".join(lines))))
