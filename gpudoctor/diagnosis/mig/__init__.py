"""GPUs that are divided into MIG instances."""
