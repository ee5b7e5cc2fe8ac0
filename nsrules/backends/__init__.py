"""Differentiable implementations of the hop: PyTorch's own operations, the CPU kernels, and the Triton kernels."""
