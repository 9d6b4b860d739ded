"""The folder that `watch --trace` puts first on the job's PYTHONPATH."""
