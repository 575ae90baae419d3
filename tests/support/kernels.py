"""The CUDA kernels: on a GPU if there is one, and else in Triton's interpreter."""

import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def module(name):
    pytest.importorskip("triton")
    return pytest.importorskip(f"secondthoughts.interp.engine.cuda.{name}")
