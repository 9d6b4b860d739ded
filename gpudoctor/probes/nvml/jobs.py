"""A process that NVML lists: whether it lives, and its launcher and rank."""

import os
import re

from gpudoctor.probes.records import Client
from gpudoctor.system.procfs import Task, process, read_guarded

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
# What starts unrelated programs, and so is part of no job.
_HOSTS = (
    *("systemd", "init", "sshd", "tmux", "screen", "cron", "containerd", "tini", "docker-init"),
    *("jupyter", "gpudoctor"),
)


def look_up(client: Client) -> Client:
    task = process(client.pid)
    if task is None:
        client.state = "live" if _is_hidden(client.pid) else "gone"
        return client
    client.state, client.name, client.user = task.life(), task.name, task.user()
    if client.state == "live" and not task.name.startswith("gpudoctor:"):
        client.rank, client.ancestors = _rank(task), task.ancestors()
        client.job = _launcher(task, client.ancestors).pid
        client.started = task.started / os.sysconf("SC_CLK_TCK")
    return client


def _is_hidden(pid: int) -> bool:
    """/proc may hide other users' processes; a signal does not."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except (PermissionError, OverflowError):
        pass
    return True


def _launcher(task: Task, lineage: list[int]) -> Task:
    top = task
    for parent in filter(None, (process(pid) for pid in lineage if pid > 1)):
        # A common parent alone makes no job: a notebook server's kernels have one too.
        if parent.name.lower().startswith(_HOSTS) or not _works_for_its_parent(top):
            break
        top = parent
    return top


def _works_for_its_parent(task: Task) -> bool:
    """A rank, a script around one, or a worker that multiprocessing made."""
    if task.is_fork or _rank(task) is not None:
        return True
    return "--multiprocessing-fork" in (read_guarded(f"{task.directory}/cmdline") or "")


def _rank(task: Task) -> int | None:
    """The one thing that is taken from a process's environment."""
    entries = read_guarded(f"{task.directory}/environ") or ""
    found = dict(re.findall(r"(?:^|\0)([A-Z_]{4,24})=(\d{1,7})(?=\0)", entries, re.A))
    if found.get("SLURM_STEP_NUM_TASKS", "1") == "1":  # a batch script is no rank
        found.pop("SLURM_PROCID", None)
    return next((int(found[name]) for name in _RANK_VARIABLES if name in found), None)
