"""The data every other package speaks in. Standard library only."""
