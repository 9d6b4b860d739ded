"""Child processes that call the driver for us, under a deadline."""
