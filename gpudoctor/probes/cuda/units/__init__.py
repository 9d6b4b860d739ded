"""The test of each execution unit, on every multiprocessor."""
