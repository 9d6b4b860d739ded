"""Asking Slurm about its nodes, and telling it."""

import os
import re
import shutil
import subprocess
from collections import Counter
from typing import NamedTuple

_FOLDERS = ("/usr/bin", "/usr/local/bin", "/opt/slurm/bin")  # slurmd gives it no PATH
PATIENCE = 8.0


class Settings(NamedTuple):
    node: str
    gres_order: str | None
    shared_gpus: bool
    scontrol: str | None
    policy: str | None
    history: str | None
    max_nodes: int | None
    dry_run: bool


class SlurmNode(NamedTuple):
    name: str
    state: str
    reason: str
    gres: dict[str, int]  # the count of each type of GPU, with a MIG instance as one
    has_a_gpu_job: bool

    @property
    def drained(self) -> bool:
        return "DRAIN" in self.state

    @property
    def gpus(self) -> int:
        return sum(self.gres.values())


def read_node(settings: Settings, seconds: float = PATIENCE) -> SlurmNode:
    return _parse(scontrol(settings, "show", "node", settings.node, "-d", seconds=seconds))


def read_nodes(settings: Settings) -> list[SlurmNode]:
    shown = scontrol(settings, "show", "node")
    return list(map(_parse, re.split(r"\n(?=NodeName=)", shown)))


def _parse(shown: str) -> SlurmNode:
    def value(pattern: str) -> str:
        return "".join(re.findall(pattern, shown, re.M)[:1])

    gres, used = (
        re.sub(r"\(.*?\)", "", value(rf"^\s*{key}=(\S+)")) for key in ("Gres", "GresUsed")
    )
    counts = Counter[str]()
    for kind, count in re.findall(r"(?:^|,)gpu:(?:([^,]*):)?(\d+)(?=,|$)", gres):
        counts[kind] += int(count)
    state = value(r"\bState=(\S+)")
    if counts and used:
        is_busy = re.search(r"(?:^|,)(?:gpu|shard|mps):(?:[^,]*:)?0*[1-9]\w*(?=,|$)", used)
    else:  # then any job may use a GPU
        is_busy = re.search("ALLOC|MIX", state)
    return SlurmNode(
        name=value(r"^NodeName=(\S+)"),
        state=state,
        # `scontrol reboot` adds to the reason, and leaves that there afterwards.
        reason=value(r"^\s*Reason=(.*?)(?: : reboot [a-z ]+)*(?: \[\S+@\S+\])?$"),
        gres=counts,
        has_a_gpu_job=bool(is_busy) or "COMPLETING" in state,
    )


def scontrol(settings: Settings, *arguments: str, seconds: float = PATIENCE) -> str:
    folders = os.pathsep.join([*os.get_exec_path(), *_FOLDERS])
    program = settings.scontrol or shutil.which("scontrol", path=folders)
    if program is None:
        raise RuntimeError("scontrol was not found; name it with --scontrol")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=seconds)
    if done.returncode:
        raise RuntimeError(f"scontrol {arguments[0]} failed: {done.stderr.strip() or done.stdout}")
    return done.stdout
