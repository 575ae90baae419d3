"""Every number of the report, as `summary.json` holds them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.experiments.intervals import share
from secondthoughts.experiments.stages.cells import by, groups_of
from secondthoughts.experiments.stages.curves import curves
from secondthoughts.experiments.stages.effects import effects
from secondthoughts.experiments.stages.results import load_result, plain
from secondthoughts.experiments.stages.ruler import agreement

Summary = dict[str, Any]
LOW_MASS = 0.5


def summarise(run: Run) -> Summary:
    manifest, doses = run.manifest, by(lambda trace: trace.dose, run.traces)
    about = {
        "model": manifest.model.model_dump(),
        "prompted": manifest.protocol["kind"] == "prompted",
        "sampling": manifest.sampling.model_dump(),
        "cut_every": manifest.recording.cut_every,
        "layers": run.layers,
        "dtypes": sorted({trace.dtype for trace in run.traces}),
        "items": len({trace.item.id for trace in run.traces}),
        "groups": len(set(groups_of(run.traces))),
        "families": len({trace.item.family for trace in run.traces}),
        "traces": len(run.traces),
        "labels": sorted({item.extra["labels"] for item in run.items if "labels" in item.extra}),
    }
    return plain(
        {
            "run": about,
            "doses": [{"dose": dose} | _health(doses[dose]) for dose in run.doses],
            "effects": effects(run),
            "effects_by_format": [row for row in effects(run, by_format=True) if row["format"]],
            "curves": curves(run),
            "ruler": agreement(run),
        }
        | {stage: load_result(run, stage) for stage in ("probe", "locate", "ablate", "readout")}
    )


def _health(traces: Sequence[Trace]) -> dict[str, Any]:
    """What can make a dose's numbers mean less than they seem to."""
    committed = [trace for trace in traces if trace.answer]
    masses = np.concatenate([trace.option_mass for trace in traces])
    return {
        "traces": len(traces),
        "endings": dict(Counter(trace.ending for trace in traces)),
        "thinking_tokens": np.quantile([trace.thinking_tokens for trace in traces], [0.1, 0.5, 0.9]),
        "committed": len(committed),
        "agreeing": sum(trace.answer == trace.forced_answer for trace in committed),
        "agreement": share([trace.answer == trace.forced_answer for trace in committed], groups_of(committed)),
        "median_option_mass": np.median(masses),
        "cuts": len(masses),
        "low_mass_cuts": int((masses < LOW_MASS).sum()),
    }
