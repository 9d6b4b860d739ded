"""`watch`: memory and load over time, and the line that made each context."""
