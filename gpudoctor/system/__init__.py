"""Linux plumbing: procfs, files, signals, rank variables, locks and leases."""
