"""Compiled Numba kernels over plain arrays."""
