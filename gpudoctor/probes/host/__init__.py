"""The host probes."""
