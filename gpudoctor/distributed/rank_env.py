"""Where this rank stands, from what torchrun or srun has put in the environment."""

import os
import re
from typing import NamedTuple

from gpudoctor.fleet.node_report import host_name
from gpudoctor.model.errors import UsageError
from gpudoctor.system.rank_env import local_ranks, number


class RankEnv(NamedTuple):
    rank: int
    ranks: int
    local_rank: int
    local_ranks: int | None
    host: str
    address: str
    port: int
    serves: bool  # whether this rank must run the store
    attempt: str  # keeps a restarted job's keys apart


def read_rank_env() -> RankEnv:
    variables, by_torchrun = os.environ, number("RANK") is not None
    rank = number("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")
    ranks = (
        number("WORLD_SIZE")
        if by_torchrun
        else number("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")
    )
    if rank is None or ranks is None or rank >= ranks:
        raise UsageError(
            "--distributed is started as the job is, as in: torchrun --nnodes 2 ... -m gpudoctor "
            "check --distributed, or srun gpudoctor check --distributed"
        )
    address = variables.get("MASTER_ADDR") or first_host(variables.get("SLURM_STEP_NODELIST", ""))
    if not address:
        raise UsageError("--distributed: set MASTER_ADDR to the host of rank 0")
    # Below the ephemeral ports, and apart from that of any other step on the node.
    step = 31 * (number("SLURM_JOB_ID") or 0) + (number("SLURM_STEP_ID") or 0)
    return RankEnv(
        rank=rank,
        ranks=ranks,
        local_rank=number("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK") or 0,
        local_ranks=local_ranks(),
        host=host_name(variables.get("SLURMD_NODENAME") or os.uname().nodename),
        address=address,
        port=number("MASTER_PORT") or 20000 + step % 9000,
        serves=rank == 0 and variables.get("TORCHELASTIC_USE_AGENT_STORE") != "True",
        attempt=variables.get("TORCHELASTIC_RESTART_COUNT", "0"),
    )


def first_host(nodes: str) -> str:
    """gpu017 for gpu[017-020,031],other."""
    return re.sub(r"\[(\d+)[^]]*\]", r"\1", nodes).partition(",")[0]
