"""The NCCL test on one machine, and the search for a cause when it fails."""
