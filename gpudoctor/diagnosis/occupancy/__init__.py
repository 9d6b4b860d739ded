"""Who has a GPU's memory: jobs, ghosts, stray contexts, and running out of it."""
