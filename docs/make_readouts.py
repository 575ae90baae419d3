"""Fits the packaged readouts on several runs, with whole wordings held out, and scores the prompt-only gate.

    python docs/make_readouts.py RUN... --prompts RUN --test RUN

Only traces that have residuals take part. The `--test` run is scored, and must be wholly of the `test` split.
`--prompts` needs no thinking. It shows the domain how little it matters in which words a question asks for Yes or No.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from secondthoughts.activations import Run
from secondthoughts.experiments.display.phrases import points
from secondthoughts.experiments.stages.label.courses import stated_in
from secondthoughts.experiments.stages.readout import remedy
from secondthoughts.experiments.stages.readout.compute import Methods
from secondthoughts.probes import fit_readout
from secondthoughts.probes.fitting.domains import fit_domain
from secondthoughts.probes.readout import rule
from secondthoughts.probes.readout.signals import final_answer
from secondthoughts.probes.splits import natural_traces, without_test


def main(runs: list[Path], prompts: Annotated[Path, typer.Option()], test: Annotated[Path, typer.Option()]) -> None:
    opened, tested = list(map(Run.open, runs)), natural_traces(Run.open(test).traces)
    assert not without_test(tested)
    each = {run: [trace for trace in without_test(natural_traces(run.traces)) if trace.layers] for run in opened}
    stated = {id_: sides for run, traces in each.items() for id_, sides in stated_in(run, traces).items()}
    together = replace(opened[0], traces=[*(trace for traces in each.values() for trace in traces), *tested])
    fits = {method: fit_readout(together, method, stated=stated, new_wordings=True) for method in rule.METHODS}
    asked = [*together.traces, *Run.open(prompts).traces]
    domain, _ = fit_domain(asked, fits["settled"].readout.domain.layer, by_wording=True)
    for method, fit in fits.items():
        replace(fit.readout, domain=domain).save(Path(rule.__file__).with_name(f"SmolLM3-3B-{method}.h5"))
        print(f"{method}, with the threshold {fit.readout.threshold:.3f}: {fit.readout.calibration}")

    methods = Methods(tested)
    rules = {"settled": fits["settled"].calibrated, "prompt-gate": fits["entertained"].prompt_gate(together.layers)}
    for name, calibrated in rules.items():
        methods.add_calibrated(name, replace(calibrated, left_alone=frozenset()))
    natural = {trace: remedy.Answer(final_answer(trace), trace.thinking_tokens) for trace in together.traces}
    print("With no domain, settled on held-out wordings:")
    print(remedy.score(methods.answers["settled"], natural, fits["settled"].calibrated.split.calibrating))
    for name, traces in remedy.cells(tested).items():
        acts = sum(methods.answers["prompt-gate"][trace].cut is not None for trace in traces)
        gain = points(remedy.gain(methods.answers["prompt-gate"], natural, traces))
        print(f"The prompt-only gate answers {acts} of {len(traces)} traces in {name}, and gains {gain}.")


if __name__ == "__main__":
    typer.run(main)
