"""This process's place in a job, as its launcher has put it in the environment."""

import os


def number(*names: str) -> int | None:
    values = (os.environ.get(name, "").strip() for name in names)
    return next((int(value) for value in values if value.isascii() and value.isdecimal()), None)


def local_rank() -> int | None:
    """None outside a job of several ranks."""
    # A batch script and a lone task have a SLURM_LOCALID too, and all of the job's GPUs.
    several_tasks = (number("SLURM_STEP_NUM_TASKS") or 1) > (number("SLURM_STEP_NUM_NODES") or 1)
    slurm = ("SLURM_LOCALID",) if several_tasks else ()
    return number("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", *slurm)


def local_ranks() -> int | None:
    return number("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
