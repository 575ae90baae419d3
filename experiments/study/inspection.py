"""`inspect`: what a run would do with a model. Its weights are read only if its template leaves the thinking open."""

import textwrap
from collections.abc import Iterator, Mapping

from secondthoughts.activations import UserError
from secondthoughts.activations.doses import NATURAL
from secondthoughts.experiments.study.forecast import Forecast, hardware_of
from secondthoughts.experiments.study.plan import Plan
from secondthoughts.experiments.study.settings import Study
from secondthoughts.interp.models.checkpoint import SAMPLING
from secondthoughts.interp.models.hardware import Hardware, gigabytes
from secondthoughts.interp.models.weights.loading import weight_bytes
from secondthoughts.interp.models.weights.quantised import widening

KINDS = {"native": "native", "prompted": "prompted reasoning: asked for step by step, not the model's own thinking"}


def inspect(study: Study, gpu_gigabytes: float | None = None) -> Iterator[str]:
    """Yields the lines of the command's output, for this machine or for a GPU with so much memory."""
    plan = Plan(study)
    hardware = hardware_of(study) if gpu_gigabytes is None else Hardware.planned_gpu(gpu_gigabytes, study.dtype)
    checkpoint, recording, items = plan.checkpoint, plan.recording, plan.design.items
    chat, shape, protocol = checkpoint.chat, checkpoint.shape, checkpoint.chat.protocol
    recurrent = f", with {shape.recurrent_layers} recurrent layers" if shape.recurrent_layers else ""
    state = f", and {gigabytes(shape.state_bytes)} a trace for its recurrent state" if shape.state_bytes else ""
    ours, advised = study.sampling.model_dump(include=set(SAMPLING)), checkpoint.advised_sampling
    facts = {
        "Model": f"{checkpoint.name}: {checkpoint.config.model_type}, {checkpoint.parameters / 1e6:,.0f}M parameters, "
        f"{shape.n_layers} layers of width {shape.d_model}, {shape.context} positions",
        "Thinking": KINDS[protocol.kind],
        "Opener": repr(protocol.opener),
        "Closer": f"{protocol.closer!r}, {len(chat.continuation(protocol.closer))} token(s)",
        "Suffix": f"{chat.suffix(NATURAL)!r}, {len(chat.suffix_ids(NATURAL))} token(s)",
        "Doses": f"{', '.join(protocol.doses)}, and token budgets; the baseline is {protocol.baseline}",
        "Date": f"{protocol.date}, for a template that asks",
        "Sampling": f"{_listed(ours)}; its generation_config.json has {_listed(advised) or 'no such settings'}",
        "Engine": f"packed{recurrent}, if it passes the check on loading",
        "Layers": ", ".join(map(str, recording.layers)) or "none",
        "Memory": f"{gigabytes(weight_bytes(checkpoint, hardware))} of weights in {hardware.dtype_name} on "
        f"{hardware.device}, and {hardware.dtype.itemsize * shape.kv_values / 1e3:.1f} kB a token for keys and values"
        f"{state}. {widening(checkpoint, hardware) or ''}".rstrip(". "),
        "Disk": f"{2 * len(recording.layers) * shape.d_model / 1e3:.1f} kB a thinking token",
    }
    for name, fact in facts.items():
        yield f"{name:10}{fact}"
    try:
        cost = _cost(plan, hardware)
    except UserError as error:  # a model that does not fit here may be meant for another machine
        if gpu_gigabytes is not None:
            raise UserError(f"The run does not fit a card of {gpu_gigabytes:g} GB. {error}") from error
        cost = f"not possible here. {error}"
    yield f"{'Run':10}{len(items)} items of {study.items}, up to {study.max_thinking} thinking tokens: {cost}"
    for dose in protocol.doses:
        yield f"\nThe prompt for the dose {dose}, up to the last bar:"
        yield textwrap.indent(chat.prompt("{question}", dose) + "|", "  | ", lambda _: True)


def _listed(settings: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value}" for name, value in settings.items())


def _cost(plan: Plan, hardware: Hardware) -> str:
    """Returns the forecast for this machine. Of a card that is not here, the speed is not known."""
    pending = plan.pending(None)
    if hardware.planned_bytes is None:
        return str(Forecast(pending, plan.checkpoint, plan.study))
    memory = pending.memory(plan.checkpoint, hardware, plan.study.batch_size)
    usual, longest = pending.usual_length, max(job.most_tokens for job in pending.jobs)
    return (
        f"it fits, with a cache of {memory.cache_tokens:,} tokens. About {memory.traces_at_once(usual)} traces run at "
        f"once if they have {usual:,} tokens, and {memory.traces_at_once(longest)} at their caps"
    )
