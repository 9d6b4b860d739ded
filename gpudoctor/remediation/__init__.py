"""Repairs. Each in `repairs` only plans, and `execute` alone changes anything."""
