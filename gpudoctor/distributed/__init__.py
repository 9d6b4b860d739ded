"""`check --distributed`: one process for each rank of a job, across machines."""
