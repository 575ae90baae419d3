"""Without a GPU, Triton's interpreter runs the CUDA kernels. It has to be asked for before Triton is imported."""

import os
import shutil

if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")
