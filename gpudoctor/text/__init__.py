"""Text in and out: decoding, cleaning, units and terminals. It knows nothing of GPUs."""
