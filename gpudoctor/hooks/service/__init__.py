"""When a node leaves service and when it returns. Slurm and Kubernetes only carry it out."""
