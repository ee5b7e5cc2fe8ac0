"""The hop under autograd: sparse tensors, the wrappers of the CPU kernels, and Triton."""
