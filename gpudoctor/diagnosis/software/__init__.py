"""What the job brings with it: torch, other frameworks, libraries and its container."""
