"""Repairs. `plans` decides, `survey` reads what it needs, and only `execute` changes anything."""
