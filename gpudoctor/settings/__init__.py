"""Options and the policy file, as people give them, turned into checked requests."""
