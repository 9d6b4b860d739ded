"""This process's place in a job, as its launcher has put it in the environment."""

import os
import re

LOCAL_RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID")
# Between them, these tell one start of one job from every other on a machine.
_NAMES_OF_A_JOB = (
    *("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT"),
    *("SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE"),
    # One host can be several nodes of a job, with a slurmd or a torchrun for each.
    *("SLURM_NODEID", "GROUP_RANK"),
)


def number(*names: str) -> int | None:
    values = (os.environ.get(name, "").strip() for name in names)
    return next((int(value) for value in values if value.isascii() and value.isdecimal()), None)


def local_rank() -> int | None:
    """None outside a job of several ranks."""
    # A batch script and a lone task have a SLURM_LOCALID too, and all of the job's GPUs.
    several_tasks = (number("SLURM_STEP_NUM_TASKS") or 1) > (number("SLURM_STEP_NUM_NODES") or 1)
    slurm = ("SLURM_LOCALID",) if several_tasks else ()
    return number(*LOCAL_RANK_VARIABLES, *slurm)


def local_ranks() -> int | None:
    return number("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")


def ranks_on_this_node() -> int | None:
    """As `local_ranks`, but with Slurm's tasks too. None if the launcher does not say."""
    if local_rank() is None:
        return 1
    if number(*LOCAL_RANK_VARIABLES) is not None:
        return local_ranks()
    # As in "4(x2),3": two nodes have four tasks, and the third has three.
    node, tasks = number("SLURM_NODEID") or 0, os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    for count, repeats in re.findall(r"([0-9]{1,6})(?:\(x([0-9]{1,6})\))?", tasks):
        node -= int(repeats or 1)
        if node < 0:
            return int(count)
    return None


def world_size() -> int | None:
    return number("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def job_name() -> str:
    """The same for every rank of this job on this node."""
    # MPICH gives its job no name.
    parent = os.getppid() if "MPI_LOCALRANKID" in os.environ else None
    return repr([parent, *map(os.environ.get, _NAMES_OF_A_JOB)])
