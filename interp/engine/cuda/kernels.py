"""Attention within each of a batch of blocks, with the log-sums by which blocks are merged."""

import torch
from jaxtyping import Float


def attend(
    queries: Float[torch.Tensor, "block kv_head query d_key"],
    keys: Float[torch.Tensor, "block kv_head key d_key"],
    values: Float[torch.Tensor, "block kv_head key d_value"],
    mask: Float[torch.Tensor, "block 1 query key"],
    scaling: float,
    softcap: float | None,
) -> tuple[Float[torch.Tensor, "block kv_head query d_value"], Float[torch.Tensor, "block kv_head query"]]:
    # The public `scaled_dot_product_attention` calls this same kernel, and drops its log-sums.
    fusable = not softcap and keys.shape[-1] == values.shape[-1]
    if fusable and queries.is_cuda and keys.shape[-2] % 16 == 0 and keys.shape[-1] % 8 == 0:
        bias = mask.expand(-1, queries.shape[1], -1, -1)
        mixed, log_sum, *_ = torch.ops.aten._scaled_dot_product_efficient_attention(
            queries, keys, values, bias, True, scale=scaling
        )
        return mixed, log_sum[:, :, : queries.shape[2]]
    scores = (queries @ keys.mT).float()
    if softcap:
        scores, scaling = scores.mul_(scaling / softcap).tanh_(), softcap
    weights = torch.add(mask, scores, alpha=scaling, out=scores).softmax(-1)
    # The largest weight is exp(highest score - log_sum), which saves a second pass of exponentials.
    return weights.to(values.dtype) @ values, scores.amax(-1) - weights.amax(-1).log_()
