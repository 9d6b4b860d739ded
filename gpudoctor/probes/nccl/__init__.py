"""NCCL through ctypes, and what it needs of the host."""
