"""`ablate`: choose arms on some items, and test them beside their controls on others."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from secondthoughts.activations import Arm, Run, UserError
from secondthoughts.activations.intervention import FITTED_DIRECTIONS, Arms, as_arms
from secondthoughts.experiments.ablation import arms, evidence
from secondthoughts.experiments.ablation.cohort import QUICK, STANDARD, Cohort, Size
from secondthoughts.experiments.ablation.laboratory import Laboratory, Work, works_for
from secondthoughts.experiments.ablation.listing import announce
from secondthoughts.experiments.ablation.result import load_ablations
from secondthoughts.experiments.ablation.store import Store
from secondthoughts.experiments.ablation.table import write_table
from secondthoughts.experiments.stages.results import Result, plain, save_result
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.tracing.locking import locked
from secondthoughts.experiments.tracing.recording import reopen
from secondthoughts.interp.ablation.ablator import check_fit
from secondthoughts.interp.ablation.material import needs_fit
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.probes.features import nearest_layers


def ablate(
    run: Run,
    interventions: Arms = (),
    mode: str = "replay",
    *,
    quick: bool = False,
    traces: int | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> Result:
    """The standard suite, or else these interventions, each with its controls. It resumes, and writes `ablations.csv`.

    It returns what it found: under `suite`, or under `own` a result for each arm. `traces` is the most to test on.
    `settings` are those of a `Study` that concern the model's place and the machine.
    """
    own, size = as_arms(interventions, mode, curve=False), QUICK if quick else STANDARD
    size = replace(size, testing=traces or size.testing)
    with nullcontext(run) if dry_run else locked(run) as run:
        study, checkpoint = reopen(run, settings)
        store = Store(run)
        whole = Cohort.of(run).after(store.ledger.cohort, run)
        cohort, store.ledger.cohort = whole.within(size), whole.parts
        sweep = {} if own else _sweep(run, cohort, checkpoint)
        laboratory = Laboratory(store, study, checkpoint, cohort.fitting)
        for arm in own:
            _check(arm, laboratory, cohort)
        announce(laboratory, cohort, size, own, sweep)
        if dry_run:
            return {}
        found = {"own": _test(own, laboratory, cohort)} if own else {"suite": _suite(laboratory, cohort, size, sweep)}
        found = plain(found)
        save_result(run, "ablate", _beside_earlier(load_ablations(run), found, laboratory))
        write_table(laboratory)
    return found


def check_study(study: Study) -> None:
    """Before any tracing. A saved probe is left for later, since the run itself may be about to make it."""
    checkpoint = Checkpoint.open(study.model, study.protocol)
    for one in (one for arm in study.interventions for one in arm.interventions):
        if not str(one.direction).endswith(".h5"):
            check_fit(one, checkpoint.shape, None)


def _check(arm: Arm, laboratory: Laboratory, cohort: Cohort) -> None:
    """What can be refused before the model is loaded."""
    if all(one.operation == "none" or one.random for one in arm.interventions):
        raise UserError(f"`{arm}` is a control, and `ablate` adds those itself. Give the intervention to test.")
    for one in arm.interventions:
        check_fit(one, laboratory.checkpoint.shape, laboratory.checkpoint.info)
        if needs_fit(one) and not cohort.fitting:
            raise UserError(f"`{one}` is fitted on other item groups than it is tested on, and the run has just one.")
        if one.direction == "difference" and not cohort.fits_a_cancellation:
            raise UserError("No trace to fit on has a cancellation, which `difference` needs. Try direction=probe.")
    if not laboratory.trials([Work({arm: arms.TEST}, cohort.testing)]):
        laboratory.trial(cohort.testing[0], arm)  # raises, and names what the trace lacks


def _sweep(run: Run, cohort: Cohort, checkpoint: Checkpoint) -> arms.Roles:
    if not cohort.choosing:
        raise UserError(
            "The suite chooses its arms on some item groups and tests them on others. The run has just one."
        )
    count = checkpoint.shape.n_layers
    layers = nearest_layers(run.manifest.recording.layers or range(count), count, arms.DEPTHS)
    holds = np.concatenate([trace.log_odds > 0 for trace in cohort.fitting])
    directions = FITTED_DIRECTIONS if cohort.cancelled else ("probe",)
    return arms.sweep(layers, directions, erase=len(set(holds)) > 1)


def _suite(laboratory: Laboratory, cohort: Cohort, size: Size, sweep: arms.Roles) -> Result:
    def choose(title: str, roles: arms.Roles) -> list[Result]:
        laboratory.measure(title, [Work(roles, cohort.choosing)])
        return [
            evidence.choice_row(arm, role, laboratory.outcomes(arm, cohort.choosing)) for arm, role in roles.items()
        ]

    swept = choose("The sweep", sweep)
    finalists = choose("The finalists", final := arms.finalists(evidence.ranked(sweep, laboratory, cohort)))
    best = evidence.ranked(final, laboratory, cohort)[0]
    try:
        shares = evidence.attribution(laboratory.attributions(cohort.choosing[: size.attributed]))
        sites = arms.top_sites(shares["heads"], shares["mlps"])
    except UserError as error:
        shares, sites = {"skipped": str(error)}, []
    return {
        "fitted_on": len(laboratory.fit_on(best.interventions[0])),
        "chosen_on": len(cohort.choosing),
        "tested_on": len(cohort.testing),
        "cancelled": cohort.cancelled,
        "sweep": swept,
        "finalists": finalists,
        "attribution": shares,
        "tests": _test([best, *[arms.blocking()] * laboratory.can_block, *sites], laboratory, cohort),
    }


def _test(tested: Sequence[Arm], laboratory: Laboratory, cohort: Cohort) -> list[Result]:
    laboratory.measure("The tests and their controls", works_for(tested, cohort))
    return [
        evidence.weigh(arm, laboratory, cohort, len(tested))
        for arm in tested
        if laboratory.outcomes(arm, cohort.testing)
    ]


def _beside_earlier(earlier: Mapping[str, Any], found: Result, laboratory: Laboratory) -> Result:
    """The report keeps every arm of the user's, and of each thing the result on the most traces."""

    def traces(test: Result) -> int:
        return 0 if "outdated" in test else test["traces"]

    def tested_on(suite: Result) -> int:
        return suite["tested_on"] if any(map(traces, suite["tests"])) else 0

    suites = [result["suite"] for result in (found, earlier) if result.get("suite")]
    kept: dict[str, Result] = {}
    for test in (*earlier.get("own", ()), *found.get("own", ())):
        if not laboratory.is_superseded(test["key"]) and traces(test) >= traces(kept.get(test["key"], test)):
            kept[test["key"]] = test
    return {"suite": max(suites, key=tested_on, default=None), "own": list(kept.values())}
