"""InfiniBand, RoCE and EFA adapters, and their ports."""
