"""One parser for each program whose output has more structure than a message."""
