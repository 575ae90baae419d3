"""The packed engine on NVIDIA GPUs: Triton kernels, and steps that are replayed as CUDA graphs."""
