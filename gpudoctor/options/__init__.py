"""Options as people give them, to checked requests."""
