"""What a sweep would take, from stated assumptions. A model whose `parameters` the study gives is not downloaded."""

import math
from typing import NamedTuple

from secondthoughts.activations import UserError
from secondthoughts.experiments.study import Study, ThinkingModes, design_study
from secondthoughts.experiments.study.design import USUAL_TAIL, USUAL_THINKING, Block

CHARACTERS_PER_TOKEN, SUFFIX_TOKENS = 4, 11
BYTES_PER_TRACE, BYTES_PER_TOKEN = 1000, 4
GPU_BYTES, GPU_FLOPS, GPU_TOKENS = 80e9, 1e14, 12_000
"""One H100: its memory, and the arithmetic and tokens a second that the engine is assumed to get. Not measured."""
HEADROOM = 1.25
"""Times the weights, so that there is room for keys and values."""


class Size(NamedTuple):
    """How much a study asks of one model."""

    traces: int
    tokens: int
    """All that the model reads."""
    thinking: int
    """Tokens that have residuals. A budget shares those of its natural trace."""


def _size(study: Study) -> Size:
    design = design_study(study, ThinkingModes(efforts=study.model_spec.efforts or ()))
    tokens, thinking = zip(*(_count(study, block) for block in design.blocks), strict=True)
    return Size(design.traces, sum(tokens), sum(thinking))


def _count(study: Study, block: Block) -> tuple[int, int]:
    lengths: dict[str, int] = {}
    for dose in block.doses:
        most = dose.most_thinking(min(study.max_thinking, USUAL_THINKING))
        lengths[dose.sequence] = max(lengths.get(dose.sequence, 0), most)
    prompts = sum(len(item.text + block.condition.after) for item in block.items) // CHARACTERS_PER_TOKEN
    along = sum(length + (length // study.cut_every + 1) * SUFFIX_TOKENS for length in lengths.values())
    answers = 0 if block.condition.scored else len(block.doses) * min(study.max_answer, USUAL_TAIL) // 2
    each = len(lengths) * prompts + len(block.items) * (along + answers)
    return len(block.seeds) * each, len(block.seeds) * len(block.items) * (sum(lengths.values()) + len(lengths))


def estimate(study: Study) -> str:
    """Returns a table of each model's traces, tokens, disk and GPU hours, and the assumptions behind it."""
    sizes: dict[str, Size] = {}
    rows: list[tuple] = []
    notes = []
    study.load_items()
    for each in study.each_model():
        spec = each.model_spec
        try:
            if (key := str((spec.conditions, spec.efforts))) not in sizes:
                sizes[key] = _size(each)
            rows.append((spec.name, *_costs(each, sizes[key])))
        except UserError as error:
            notes.append(f"{spec.name} is not counted: {error}")
        if spec.is_closed:
            notes.append(f"`trace --dry-run --model {spec.name}` gives its price.")
    rows.append((f"All {len(rows)}", *(sum(row[column] for row in rows) for column in range(1, 5))))
    width = max(len(row[0]) for row in rows)
    table = [f"{'Model':{width}}{'Traces':>12}{'Tokens':>16}{'Disk, GB':>12}{'GPU hours':>12}"]
    table += [
        f"{name:{width}}{n:12,}{tokens:16,}{disk / 1e9:12,.2f}{hours:12,.1f}" for name, n, tokens, disk, hours in rows
    ]
    return "\n".join([*table, *notes, "", *_assumptions(study)])


def _costs(study: Study, size: Size) -> tuple[int, int, float, float]:
    spec, disk = study.model_spec, BYTES_PER_TRACE * size.traces + BYTES_PER_TOKEN * size.thinking
    if spec.is_remote:
        return size.traces, size.tokens, disk, 0
    if parameters := spec.parameters:
        width = 1.8 * parameters ** (1 / 3)
        layers = _layers(study.layers, depth=round(parameters / (12 * width**2) * 2))
    else:
        from secondthoughts.interp.models.checkpoint import Checkpoint

        checkpoint = Checkpoint.open(spec.name, spec.protocol)
        parameters, width = checkpoint.parameters, checkpoint.shape.d_model
        layers = len(checkpoint.shape.layers(study.layers))
    gpus = math.ceil(HEADROOM * 2 * parameters / GPU_BYTES)
    seconds = size.tokens / min(GPU_TOKENS, GPU_FLOPS / (2 * parameters))
    return size.traces, size.tokens, disk + 2 * width * layers * size.thinking, gpus * seconds / 3600


def _layers(wanted: str | int | list[int] | None, depth: int) -> int:
    if isinstance(wanted, str):
        return {"all": depth, "none": 0}.get(wanted, wanted.count(",") + 1)
    if wanted is None:
        return 4
    return len(wanted) if isinstance(wanted, list) else 1


def _assumptions(study: Study) -> list[str]:
    return [
        "This is for the whole study, whatever is stored already. It assumes that:",
        f"- a trace thinks for {min(USUAL_THINKING, study.max_thinking)} tokens, and an answer takes "
        f"{min(study.max_answer, USUAL_TAIL) // 2}. Tokens, disk and hours grow about in proportion to the first;",
        f"- a token has {CHARACTERS_PER_TOKEN} characters, a forced answer costs {SUFFIX_TOKENS}, and what prompts "
        "share, such as a system message, costs nothing;",
        "- every model can switch its thinking off, and has no effort levels but those that the study names;",
        f"- an H100 reads {GPU_TOKENS:,} tokens a second or does {GPU_FLOPS / 1e12:.0f} TFLOP/s, whichever is slower. "
        "Every weight counts, so a model with experts may need less;",
        f"- a model holds as many GPUs of {GPU_BYTES / 1e9:.0f} GB as {HEADROOM} times its 16-bit weights fill, and "
        "they work in turn;",
        "- where only `parameters` is known, residuals are as wide as is usual for that size. Disk leaves out the "
        "weights and the tables.",
    ]
