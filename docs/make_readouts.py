"""Fits the packaged readouts on several runs, with whole wordings held out, and prints what that costs them.

    python docs/make_readouts.py RUN... --prompts RUN --test RUN

Only traces that have residuals take part. `--prompts` needs no thinking: it shows the domain how little it matters in
which words a question asks for Yes or No. The prompt-only gate is scored on `--test`, a run of the `test` split.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from secondthoughts.activations import Run, Trace
from secondthoughts.experiments.display.phrases import percent, points
from secondthoughts.experiments.stages.cells import by
from secondthoughts.experiments.stages.label.courses import stated_in
from secondthoughts.experiments.stages.readout import remedy
from secondthoughts.probes import fit_readout
from secondthoughts.probes.fitting.domains import fit_domain
from secondthoughts.probes.readout import rule
from secondthoughts.probes.readout.fit import Calibrated
from secondthoughts.probes.readout.signals import final_answer
from secondthoughts.probes.splits import natural_traces, without_test


def main(runs: list[Path], prompts: Annotated[Path, typer.Option()], test: Annotated[Path, typer.Option()]) -> None:
    opened, tested = list(map(Run.open, runs)), natural_traces(Run.open(test).traces)
    assert not without_test(tested)
    each = {run: [trace for trace in without_test(natural_traces(run.traces)) if trace.layers] for run in opened}
    stated = {id_: sides for run, traces in each.items() for id_, sides in stated_in(run, traces).items()}
    together = replace(opened[0], traces=[*(trace for traces in each.values() for trace in traces), *tested])

    for new_wordings in (True, False):
        fits = {name: fit_readout(together, name, stated=stated, new_wordings=new_wordings) for name in rule.METHODS}
        rules = {name: fit.calibrated for name, fit in fits.items()}
        rules["prompt-gate"] = fits["entertained"].prompt_gate(together.layers)
        print("With wordings held out:" if new_wordings else "In known wordings:")
        for name, calibrated in rules.items():
            show(name, calibrated, calibrated.split.calibrating)
        if new_wordings:
            show("prompt-gate on the test run", rules["prompt-gate"], tested)
            layer = fits["settled"].readout.domain.layer
            domain, _ = fit_domain([*together.traces, *Run.open(prompts).traces], layer, by_wording=True)
            for name, fit in fits.items():
                replace(fit.readout, domain=domain).save(Path(rule.__file__).with_name(f"SmolLM3-3B-{name}.h5"))


def show(name: str, calibrated: Calibrated, traces: Sequence[Trace]) -> None:
    """Prints a rule's scores, with no domain. `steered` has none without the model, but for how often it acts."""
    endings = replace(calibrated, left_alone=frozenset()).endings()
    answers = {trace: remedy.answer_at(calibrated.signals[trace], endings[trace]) for trace in traces}
    natural = {trace: remedy.Answer(final_answer(trace), trace.thinking_tokens) for trace in traces}
    for kind, members in ({"all": traces} if name == "settled" else by(remedy.kind_of, traces)).items():
        score = remedy.score(answers, natural, members)
        outcome = f"gains {points(score.gain)}, saves {percent(score.saving)}, {percent(score.unchanged)} unchanged"
        print(f"  {name}, {kind}: acts on {score.stopped} of {score.traces}", "" if name == "steered" else outcome)


if __name__ == "__main__":
    typer.run(main)
