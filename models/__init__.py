"""Data containers, PyMC declarations, and the array kernels that they stand on."""
