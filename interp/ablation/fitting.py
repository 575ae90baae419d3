"""What interventions fit on other traces: directions, erasers and means."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from jaxtyping import Float

from secondthoughts.activations import Intervention, ModelInfo, Trace, UserError
from secondthoughts.activations.intervention import ANSWER, STATED_DIRECTIONS, Hook, given_vector
from secondthoughts.interp.ablation.activations import Place, place_of, read_activations
from secondthoughts.interp.generation.operations import Direction, head_columns
from secondthoughts.interp.reasoner import Reasoner
from secondthoughts.probes import Probe
from secondthoughts.probes.fitting.directions import (
    Sample,
    Stated,
    Statements,
    around_reversal,
    highs_and_lows,
    probe_direction,
    sample_at_cuts,
    stated_means,
    statements_of,
)

FitOn = Callable[[Intervention], Sequence[Trace]]
"""The traces to fit on, which are the same for all interventions at one site and place."""


def saved_vector(intervention: Intervention, model: ModelInfo | None) -> Float[np.ndarray, " d"] | None:
    """Returns the intervention's direction if it is a saved probe's, and else None."""
    if not intervention.saved_probe:
        return None
    if intervention.hook.kind != "hook_resid_post":
        raise UserError(f"A saved probe reads hook_resid_post, and has no direction at {intervention.site}.")
    probe = Probe.load(intervention.saved_probe)
    if model:
        probe.origin.check(model)
    return probe.direction(intervention.hook.layer)


def needs_fit(intervention: Intervention) -> bool:
    """Returns whether the intervention needs traces to fit on."""
    fitted = isinstance(intervention.direction, str) and given_vector(intervention) is None
    return fitted or intervention.operation in ("erase", "mean")


class Fitter:
    """Fits each direction, eraser and mean once, on traces that had better not be those that are intervened on."""

    def __init__(self, model: Reasoner, fit_on: FitOn, stated: Stated) -> None:
        self.model, self.fit_on, self.stated = model, fit_on, stated
        self._statements: dict[Hook, dict[str, Statements]] = {}
        self._samples: dict[tuple[Hook, Place], list[Sample]] = {}
        self._probes: dict[tuple[Hook, Place, tuple[int, ...]], np.ndarray] = {}

    def gather(self, interventions: Iterable[Intervention]) -> None:
        """Reads the activations that these interventions need. Sites that were not recorded share one replay."""
        wanted: dict[tuple[Place, tuple[Trace, ...]], set[Hook]] = {}
        for intervention in filter(needs_fit, interventions):
            if not (traces := tuple(self.fit_on(intervention))):
                raise UserError(f"`{intervention}` is fitted on traces. Give some as fit_on.")
            if intervention.direction in STATED_DIRECTIONS:
                self._check_stated(intervention, traces)
            if (intervention.hook, place := fitted_at(intervention)) not in self._samples:
                wanted.setdefault((place, traces), set()).add(intervention.hook)
        for (place, traces), hooks in wanted.items():
            self.model.check_traces(traces)
            samples = {}
            for trace, activations in read_activations(self.model, traces, sorted(hooks), place):
                samples[trace] = {hook: _sample(trace, rows, place) for hook, rows in activations.items()}
                for hook, rows in activations.items() if place == "trace" and trace.id in self.stated else ():
                    self._statements.setdefault(hook, {})[trace.id] = statements_of(trace, rows, self.stated[trace.id])
            self._samples |= {(hook, place): [samples[trace][hook] for trace in traces] for hook in hooks}

    def _check_stated(self, intervention: Intervention, traces: Sequence[Trace]) -> None:
        if intervention.span == "answer" or intervention.heads:
            raise UserError(f"`{intervention}` is fitted on whole sentences, so it takes no heads and not that span.")
        if not any(trace.id in self.stated for trace in traces):
            raise UserError(f"`{intervention}` needs to know what the sentences of the traces to fit on state.")

    def samples(self, intervention: Intervention) -> list[Sample]:
        self.gather([intervention])
        samples = self._samples[intervention.hook, fitted_at(intervention)]
        columns = head_columns(intervention.heads, self.model.shape.n_heads, len(samples[0].mean))
        return [sample.only(columns) for sample in samples] if intervention.heads else samples

    def mean(self, intervention: Intervention) -> Float[np.ndarray, " d"]:
        return np.mean([sample.mean for sample in self.samples(intervention)], axis=0)

    def direction(self, intervention: Intervention) -> Direction:
        """Returns the direction. One of a reversal is as long as the difference of means, and starts at the later."""
        if (vector := given_vector(intervention)) is not None:
            return Direction(vector, 0 * vector)
        if intervention.direction in STATED_DIRECTIONS:
            return self._stated_direction(intervention)
        samples, is_probe = self.samples(intervention), intervention.direction != "difference"
        reverses = any(len(sample.around) for sample in samples)
        before, after = (highs_and_lows if is_probe and not reverses else around_reversal)(samples)
        vector = self._probe(intervention) if is_probe else before - after
        if not (vector.any() and (before != after).any()):
            raise UserError(f"The values at {intervention.site} do not change with the answer, and give no direction.")
        return Direction(vector * np.linalg.norm(before - after) / np.linalg.norm(vector), after)

    def _stated_direction(self, intervention: Intervention) -> Direction:
        """Returns a direction that starts midway between its two means. Both are as long as the reading's."""
        self.gather([intervention])
        each = [statements for _, statements in sorted(self._statements[intervention.hook].items())]
        positive, negative = stated_means(each)
        high, low = stated_means(each, by_answer=intervention.direction == ANSWER)
        if not ((positive != negative).any() and (high != low).any()):
            raise UserError(f"The values at {intervention.site} do not change with the {intervention.direction}.")
        scale = np.linalg.norm(positive - negative) / np.linalg.norm(high - low)
        return Direction(scale * (high - low), (high + low) / 2)

    def _probe(self, intervention: Intervention) -> Float[np.ndarray, " d"]:
        if (saved := saved_vector(intervention, self.model.info)) is not None:
            return saved
        if (key := (intervention.hook, fitted_at(intervention), intervention.heads)) not in self._probes:
            self._probes[key] = probe_direction(self.samples(intervention))
        return self._probes[key]

    def eraser(self, intervention: Intervention) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns LEACE for whether the forced answer is the target. It removes `(x - mean) @ reads @ writes`."""
        from concept_erasure import LeaceEraser

        samples = self.samples(intervention)
        rows = torch.from_numpy(np.concatenate([sample.at_cuts for sample in samples])).double()
        holds = torch.from_numpy(np.concatenate([sample.trace.log_odds > 0 for sample in samples])).double()
        if holds.min() == holds.max():
            raise UserError("Every forced answer of the traces to fit on is the same, so there is no concept to erase.")
        eraser = LeaceEraser.fit(rows, holds)
        return eraser.bias.numpy(), eraser.proj_right.T.numpy(), eraser.proj_left.T.numpy()


def fitted_at(intervention: Intervention) -> Place:
    """Returns the place whose activations it is fitted on. A prompt has no reversal, and serves a mean only."""
    place = place_of(intervention.span)
    return "trace" if place == "prompt" and intervention.operation != "mean" else place


def _sample(trace: Trace, rows: Float[np.ndarray, "token d"], place: Place) -> Sample:
    if place == "prompt":  # the first token's values are huge in most models, and would swamp the mean
        return Sample(trace, rows[:0].copy(), rows[1:].mean(axis=0), rows[:0].copy())
    return sample_at_cuts(trace, rows, trace.cuts if place == "answer" else np.arange(len(rows)))
