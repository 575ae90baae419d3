"""The arms of the standard suite, and the controls of any arm."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from jaxtyping import Float

from secondthoughts.activations import Arm, Intervention
from secondthoughts.activations.intervention import CANCELLING, OTHER, WINDOW

SWEEP, FINALIST, TEST, SIDE_EFFECT = "sweep", "finalist", "test", "side effect"
NO_OP, RESAMPLED, RANDOM, ELSEWHERE = CONTROLS = "no-op", "resampled", "random", "elsewhere"
CONTROL_NAMES = {
    NO_OP: "the no-op",
    RESAMPLED: "resampling",
    RANDOM: "random directions",
    ELSEWHERE: "the same elsewhere",
}
Roles = dict[Arm, str]

DEPTHS = (0.3, 0.4, 0.5, 0.65)
"""As shares of the model's layers. The sweep takes the recorded layers nearest to them."""
STRENGTHS = (2.0, 4.0, 8.0)
WINDOWS = (WINDOW, (48, 96))
THINKS_ON = 32
"""A model that stops sooner after a window was only steered at its last tokens."""
FINALISTS, RANDOM_DIRECTIONS, TOP_HEADS, TOP_MLPS = 3, 5, 5, 3


def sweep(layers: Sequence[int], directions: Sequence[str], *, erase: bool) -> Roles:
    """Returns short fresh arms, which end soon after the window, and resampling to compare them with."""
    sites = [f"blocks.{layer}.hook_resid_post" for layer in layers]
    interventions = [
        Intervention("add", site, direction=direction, strength=strength)
        for site, direction, strength in product(sites, directions, STRENGTHS)
    ] + [Intervention("erase", site) for site in sites if erase]
    arms = [Arm(interventions=(edit,), mode="fresh", stop_after=THINKS_ON, curve=False) for edit in interventions]
    return dict.fromkeys(arms, SWEEP) | {no_op(arms[0]).but(stream=1): RESAMPLED}


def finalists(ranked: Sequence[Arm]) -> Roles:
    """The best of the sweep think on to their ends, since an arm may only put the reversal off."""
    return {arm.each(window=window).but(stop_after=None): FINALIST for arm in ranked[:FINALISTS] for window in WINDOWS}


def top_sites(heads: Float[np.ndarray, "2 layer head"], mlps: Float[np.ndarray, "2 layer"]) -> list[Arm]:
    """Those whose share of the log-odds falls most are silenced at the answer position, just after the window."""

    def falling(shares: np.ndarray, most: int) -> list[list[int]]:
        changes = shares[1] - shares[0]
        places = sorted(np.argwhere(changes < 0).tolist(), key=lambda place: changes[tuple(place)])
        return sorted(places[:most])

    by_layer: dict[int, list[int]] = {}
    for layer, head in falling(heads, TOP_HEADS):
        by_layer.setdefault(layer, []).append(head)
    of_heads = [Intervention("zero", f"blocks.{at}.attn.hook_z", span="answer", heads=by_layer[at]) for at in by_layer]
    of_mlps = [Intervention("zero", f"blocks.{at}.hook_mlp_out", span="answer") for (at,) in falling(mlps, TOP_MLPS)]
    return [Arm(interventions=tuple(sites), stop_after=0, curve=False) for sites in (of_heads, of_mlps) if sites]


def blocking() -> Arm:
    return Arm(interventions=(Intervention("block", sentences=CANCELLING),), curve=False)


def no_op(arm: Arm) -> Arm:
    """Returns an arm that computes the same tokens again, and changes nothing."""

    def idle(edit: Intervention) -> Intervention:
        if edit.operation == "block":
            return edit.but(strength=0)
        return Intervention("none", "blocks.0.hook_resid_post", span=edit.span, window=edit.window)

    return arm.but(interventions=tuple(dict.fromkeys(map(idle, arm.interventions))))


def controls(arm: Arm) -> Roles:
    """Returns all the controls that apply to an arm, with their roles."""

    def moved(edit: Intervention) -> Intervention:
        if edit.sentences == CANCELLING:
            return edit.but(sentences=OTHER)
        return edit.but(span="elsewhere") if edit.span == "window" else edit

    roles = {no_op(arm): NO_OP}
    if arm.mode == "fresh":
        roles[no_op(arm).but(stream=arm.stream + 1)] = RESAMPLED
    if all(edit.operation not in ("block", "none") for edit in arm.interventions):
        roles |= {arm.each(random=number + 1): RANDOM for number in range(RANDOM_DIRECTIONS)}
    roles[arm.but(interventions=tuple(map(moved, arm.interventions)))] = ELSEWHERE
    return {control: role for control, role in roles.items() if control != arm}


def has_side_effects(arm: Arm) -> bool:
    """Whether bystanders get it too. They have no sentence with a reversal."""
    return all(not isinstance(edit.sentences, str) for edit in arm.interventions)


def span_of(arm: Arm) -> str:
    return "+".join(dict.fromkeys(edit.span for edit in arm.interventions))
