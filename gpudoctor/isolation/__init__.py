"""Child processes under a deadline: the one way to start a probe."""
