"""Evidence to findings and a verdict. No I/O and no clock, so it runs on saved reports too."""
