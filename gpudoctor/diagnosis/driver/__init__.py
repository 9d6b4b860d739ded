"""The driver: whether it is installed, may be reached, and lets CUDA start."""
