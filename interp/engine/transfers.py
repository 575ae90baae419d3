"""Copies between the host and a device. On CUDA they go through pinned memory, so that the host need not wait."""

from collections.abc import Sequence

import numpy as np
import torch


def upload(
    values: np.ndarray | Sequence[float], device: torch.device, dtype: torch.dtype | None = None
) -> torch.Tensor:
    tensor = torch.as_tensor(values, dtype=dtype)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


class Download:
    """Tensors on their way to the host."""

    def __init__(self, *tensors: torch.Tensor) -> None:
        self._copies = [tensor.to("cpu", non_blocking=tensor.is_cuda) for tensor in tensors]
        gpus = {tensor.device for tensor in tensors if tensor.is_cuda}
        self._events = [torch.cuda.current_stream(gpu).record_event() for gpu in gpus]

    def wait(self) -> list[torch.Tensor]:
        """Returns them, once the work that was queued before them is done. What was queued later goes on."""
        for event in self._events:
            event.synchronize()
        return self._copies
