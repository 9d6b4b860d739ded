"""What several ranks on one GPU need: NCCL's settings, and MPS. `run` and `check` share this."""

import os
import secrets
import shutil
from collections import Counter
from typing import NamedTuple

from gpudoctor.model.nccl import MULTI_RANK
from gpudoctor.model.replies import MpsClient
from gpudoctor.system.cuda_env import cuda_variables
from gpudoctor.system.mps import CONTROL, PIPE_VARIABLE, USUAL_PIPES, PrivateDaemon
from gpudoctor.workers.pool import WorkerPool
from gpudoctor.workers.remote import cuda_device

_BLOCKS_ON_A_GPU = 32  # NCCL hangs unless every rank's blocks can run at once
_DAEMON_PATIENCE, _SERVER_PATIENCE = 5.0, 20.0


def rank_settings(layout: list[str], has_switch: bool, is_whole_job: bool) -> dict[str, str]:
    """For one rank. Without NCCL's own switch, each call makes up another host."""
    if has_switch:
        needed = dict(MULTI_RANK)
        blocks = max(1, _BLOCKS_ON_A_GPU // max(Counter(layout).values()))
        defaults = {"NCCL_MAX_CTAS": str(blocks)}
    else:
        needed = {"NCCL_HOSTID": secrets.token_hex(8)}
        defaults = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"} if is_whole_job else {}
    # Both take each rank for a GPU of its own.
    needed |= {"NCCL_NVLS_ENABLE": "0", "NCCL_MNNVL_ENABLE": "0"}
    return {name: os.environ.get(name) or value for name, value in defaults.items()} | needed


class Mps(NamedTuple):
    missing: str = ""  # why there is none
    private: PrivateDaemon | None = None  # None for the user's own

    @property
    def variables(self) -> dict[str, str]:
        return {PIPE_VARIABLE: self.private.folder} if self.private else {}

    def end(self, pool: WorkerPool) -> None:
        if self.private:
            self.private.end(min(_DAEMON_PATIENCE, pool.remaining))


def provide_mps(pool: WorkerPool, layout: list[str]) -> Mps:
    """The user's daemon, or else a new one. It counts only if it gives each GPU a context."""
    uuids = list(dict.fromkeys(layout))
    pipes = os.environ.get(PIPE_VARIABLE) or USUAL_PIPES
    # A daemon that was killed leaves its files behind.
    if os.path.exists(os.path.join(pipes, "control")) and not _failure(pool, uuids, {}):
        return Mps()
    control = shutil.which(CONTROL)
    if control is None:
        return Mps(f"{CONTROL} was not found")
    daemon = PrivateDaemon(os.path.abspath(control), uuids, min(_DAEMON_PATIENCE, pool.remaining))
    mps = Mps(private=daemon)
    why = _failure(pool, uuids, mps.variables) if daemon.folder else "its daemon did not start"
    if why:
        mps.end(pool)
    return Mps(why) if why else mps


def _failure(pool: WorkerPool, uuids: list[str], variables: dict[str, str]) -> str:
    workers = [pool.spawn("cuda", cuda_variables(uuid) | variables) for uuid in uuids]
    calls = [worker.start(cuda_device.join_mps) for worker in workers]
    until = pool.within(_SERVER_PATIENCE, share=0.5)
    try:
        for call in calls:
            if not (call.wait(until) and call.state == "done"):
                return "its server did not answer"
            client = call.read_into(MpsClient())
            if client.failure:
                return f"{client.failure.call} failed under it with {client.failure.name}"
            if not client.joined:
                return "CUDA did not use it"
        return ""
    finally:
        pool.kill(*workers)
