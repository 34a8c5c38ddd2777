"""The tracking model's Numba kernels, and the records that they read and write."""
