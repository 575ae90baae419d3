"""`inspect`: what a run would do with a model. Its weights are read only if its template leaves the thinking open."""

import textwrap
from collections.abc import Iterator

from secondthoughts.activations import UserError
from secondthoughts.activations.doses import NATURAL
from secondthoughts.experiments.study.forecast import Forecast, hardware_of
from secondthoughts.experiments.study.plan import Plan
from secondthoughts.experiments.study.settings import Study
from secondthoughts.interp.models.hardware import gigabytes
from secondthoughts.interp.models.weights.loading import weight_bytes

KINDS = {"native": "native", "prompted": "prompted reasoning: asked for step by step, not the model's own thinking"}


def inspect(study: Study) -> Iterator[str]:
    """Yields the lines of the command's output."""
    plan, hardware = Plan(study), hardware_of(study)
    checkpoint, recording, items = plan.checkpoint, plan.recording, plan.design.items
    chat, shape, protocol = checkpoint.chat, checkpoint.shape, checkpoint.chat.protocol
    engine = "padded, for the recurrent layers" if shape.recurrent else "packed, if it passes the check on loading"
    facts = {
        "Model": f"{checkpoint.name}: {checkpoint.config.model_type}, {checkpoint.parameters / 1e6:,.0f}M parameters, "
        f"{shape.n_layers} layers of width {shape.d_model}, {shape.context} positions",
        "Thinking": KINDS[protocol.kind],
        "Opener": repr(protocol.opener),
        "Closer": f"{protocol.closer!r}, {len(chat.continuation(protocol.closer))} token(s)",
        "Suffix": f"{chat.suffix(NATURAL)!r}, {len(chat.suffix_ids(NATURAL))} token(s)",
        "Doses": f"{', '.join(protocol.doses)}, and token budgets; the baseline is {protocol.baseline}",
        "Date": f"{protocol.date}, for a template that asks",
        "Engine": engine,
        "Layers": ", ".join(map(str, recording.layers)) or "none",
        "Memory": f"{gigabytes(weight_bytes(checkpoint, hardware))} of weights in {hardware.dtype_name} on "
        f"{hardware.device}, and {hardware.dtype.itemsize * shape.kv_values / 1e3:.1f} kB a token for keys and values",
        "Disk": f"{2 * len(recording.layers) * shape.d_model / 1e3:.1f} kB a thinking token",
    }
    for name, fact in facts.items():
        yield f"{name:10}{fact}"
    try:
        cost = str(Forecast(plan.pending(None), checkpoint, study))
    except UserError as error:  # a model that does not fit here may be meant for another machine
        cost = f"not possible here. {error}"
    yield f"{'Run':10}{len(items)} items of {study.items}, up to {study.max_thinking} thinking tokens: {cost}"
    for dose in protocol.doses:
        yield f"\nThe prompt for the dose {dose}, up to the last bar:"
        yield textwrap.indent(chat.prompt("{question}", dose) + "|", "  | ", lambda _: True)
