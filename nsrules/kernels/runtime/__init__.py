"""What all kernels share: compilation, SIMD lanes, buffers, and the graph and queries as arrays."""
