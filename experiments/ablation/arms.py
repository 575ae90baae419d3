"""The controls of an arm that the user gives."""

from secondthoughts.activations import Arm, Intervention
from secondthoughts.activations.intervention import CANCELLING, OTHER

TEST, SIDE_EFFECT = "test", "side effect"
NO_OP, RESAMPLED, RANDOM, ELSEWHERE = CONTROLS = "no-op", "resampled", "random", "elsewhere"
CONTROL_NAMES = {
    NO_OP: "the no-op",
    RESAMPLED: "resampling",
    RANDOM: "random directions",
    ELSEWHERE: "the same elsewhere",
}
Roles = dict[Arm, str]

THINKS_ON = 32
"""A model that stops sooner after a window was only steered at its last tokens."""
RANDOM_DIRECTIONS = 5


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
