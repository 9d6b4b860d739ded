"""NVML through pynvml."""
