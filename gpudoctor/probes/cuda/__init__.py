"""CUDA through ctypes, and the PTX kernels."""
