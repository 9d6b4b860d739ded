"""A process's place in a job: its rank, its launcher, and whether that has died."""

import os
import re

from gpudoctor.system.procfs import Task, process, read_guarded

TYPE_CHECKING = False  # importing `typing` would delay the workers
if TYPE_CHECKING:
    from gpudoctor.model.jobs import Orphans

SHELLS = ("sh", "bash", "dash", "zsh", "fish", "ksh", "tcsh", "csh")
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_SET_BY_A_LAUNCHER = ("TORCHELASTIC_RUN_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
# What starts unrelated programs, and so is part of no job.
_HOSTS = (
    *("systemd", "init", "sshd", "tmux", "screen", "cron", "containerd", "tini", "docker-init"),
    *("jupyter", "gpudoctor"),
)
_LAUNCHERS = (
    *("pt_elastic", "torchrun", "deepspeed", "accelerate", "mpirun", "mpiexec", "orted", "prted"),
    "hydra_pmi",
)
_ENGINES = ("VLLM::", "sglang::")
_MAY_LAUNCH = (*_LAUNCHERS, *_ENGINES, "python", "pt_", "slurm", "vllm", "ray")
_REAPERS = ("systemd", "init", "tini", "docker-init", "dumb-init", "catatonit", "s6-svscan")


def variables(task: Task) -> dict[str, str]:
    """Empty for another user's. They are for deciding, and never for a report."""
    entries = (read_guarded(f"{task.directory}/environ") or "").split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}


def arguments(task: Task) -> list[str]:
    return (read_guarded(f"{task.directory}/cmdline") or "").rstrip("\0").split("\0")


def rank_of(task: Task) -> int | None:
    found = variables(task)
    if found.get("SLURM_STEP_NUM_TASKS", "1") == "1":  # a batch script is no rank
        found.pop("SLURM_PROCID", None)
    values = (found.get(name, "") for name in _RANK_VARIABLES)
    return next((int(one) for one in values if re.fullmatch(r"[0-9]{1,7}", one)), None)


def chain_to_launcher(task: Task) -> list[Task]:
    """From the process itself up to the first of its job."""
    chain = [task]
    while (parent := process(chain[-1].parent)) and parent.pid > 1 and len(chain) < 64:
        if parent.name.lower().startswith(_HOSTS) or _is_adopted(chain[-1], parent):
            break
        # A common parent alone makes no job: a notebook server's kernels have one too.
        if not (_works_for_its_parent(chain[-1]) or _is_a_launcher(parent)):
            break
        chain.append(parent)
    return chain


def orphan_kind(first: Task) -> "Orphans":
    """What a dead launcher has left. Init is also the parent of a daemon or a job under nohup."""
    parent = process(first.parent)
    if parent is None:
        return ""
    is_init = parent.name.startswith(_REAPERS) or (
        parent.pid == 1 and _is_a_stranger(first, parent)
    )
    adopted = _is_adopted(first, parent)
    if not (adopted or (is_init and not parent.name.startswith(_MAY_LAUNCH))):
        return ""
    if first.name.startswith(_ENGINES):
        return "engine"
    if _is_spawned(first):
        return "ranks"
    if rank_of(first) is None or rank_of(parent) is not None:
        return ""
    # torchrun handles SIGHUP, so its own ranks never ignore it. What they start with nohup does.
    if "TORCHELASTIC_RUN_ID" in variables(first) and not first.ignores_hangups:
        return "torchrun"
    was_launched = _was_launched(first)
    may_be_its_child = not adopted and (first.session == first.pid or parent.name in SHELLS)
    return "ranks" if was_launched or not (first.ignores_hangups or may_be_its_child) else ""


def _was_launched(task: Task) -> bool:
    return not variables(task).keys().isdisjoint(_SET_BY_A_LAUNCHER)


def _is_a_stranger(task: Task, parent: Task) -> bool:
    """A container's first process may be the server itself, whose workers run its interpreter."""
    if parent.name.startswith(_HOSTS):
        return True
    try:
        return not os.path.samefile(f"{task.directory}/exe", f"{parent.directory}/exe")
    except OSError:  # another user's, or hidden
        # A launcher runs as its ranks do, so it would be as open to us as they are.
        return _was_launched(task) or parent.name in (*SHELLS, "sleep", "tail")


def _is_adopted(task: Task, parent: Task) -> bool:
    """A child is in its parent's session, unless it has begun its own."""
    return task.session not in (task.pid, parent.session)


def _is_a_launcher(task: Task) -> bool:
    """Whether its name is a launcher's, which can be read even for another user's process."""
    if not task.name.startswith("python"):
        return task.name.startswith(_LAUNCHERS)
    modules = ("torch.distributed.", "deepspeed.launcher.")
    return any(word.startswith(modules) for word in arguments(task)[:4])


def _is_spawned(task: Task) -> bool:
    return "--multiprocessing-fork" in arguments(task)


def _works_for_its_parent(task: Task) -> bool:
    """A rank, a script around one, or a worker that multiprocessing made."""
    return task.is_fork or rank_of(task) is not None or _is_spawned(task)
