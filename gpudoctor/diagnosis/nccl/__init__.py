"""NCCL and peer traffic between GPUs, on one machine or across a job's ranks."""
