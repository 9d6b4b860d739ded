"""Text to model. No I/O."""
