"""How much an intervention disturbs the model on text that has nothing to do with the task."""

import torch

from secondthoughts.activations import Arm
from secondthoughts.interp.ablation.ablator import Ablator
from secondthoughts.interp.engine.blocks import find_blocks
from secondthoughts.interp.engine.edits import Edit, Marks, editing

UNRELATED = (
    "Rinse the rice until the water runs clear, then cover it and let it simmer for twelve minutes. The ferry leaves "
    "the northern harbour at dawn and reaches the islands by noon, weather permitting. A triangle whose sides measure "
    "three, four and five has a right angle. To undo the last change, press the key twice and save the file again. "
    "In late autumn the geese gather on the flooded meadows before they fly south across the mountains."
)


def has_divergence(arm: Arm) -> bool:
    """Patches and blocked sentences exist only in a trace, and the answer position only after one."""
    return all(one.operation not in ("patch", "block") and one.span != "answer" for one in arm.interventions)


@torch.inference_mode()
def divergence(ablator: Ablator, arm: Arm) -> float:
    """The mean KL divergence of the next token in nats, with the arm on every token but the first."""
    model = ablator.model.model
    ids = ablator.model.chat.encode(UNRELATED)[: ablator.model.shape.context]
    marks, changed = Marks(), range(1, len(ids))
    marks.tokens([Edit(one.hook, changed, ablator.change(one)) for one in arm.interventions], 0, range(len(ids)))

    def logprobs(marks: Marks) -> torch.Tensor:
        with editing(find_blocks(model), marks):
            logits = model(input_ids=torch.tensor([ids], device=model.device), use_cache=False).logits
        return logits[0, 1:].log_softmax(-1, dtype=torch.float32)

    return float(torch.nn.functional.kl_div(logprobs(marks), logprobs(Marks()), reduction="batchmean", log_target=True))
