"""Logs and pasted output to Evidence."""
