"""Asking Slurm about this node, and telling it."""

import os
import re
import shutil
import subprocess
from collections import Counter
from typing import NamedTuple

from gpudoctor.hooks.slurm.drain import Settings

_FOLDERS = ("/usr/bin", "/usr/local/bin", "/opt/slurm/bin")  # slurmd gives it no PATH
_PATIENCE = 8.0


class SlurmNode(NamedTuple):
    drained: bool
    reason: str
    gres: dict[str, int]  # the count of each type of GPU, with a MIG instance as one

    @property
    def gpus(self) -> int:
        return sum(self.gres.values())


def read_node(settings: Settings, seconds: float = _PATIENCE) -> SlurmNode:
    shown = scontrol(settings, "show", "node", settings.node, seconds=seconds)
    reasons = re.findall(r"^\s*Reason=(.*?)(?: \[\S+@\S+\])?$", shown, re.M)
    gres = re.sub(r"\(.*?\)", "", "".join(re.findall(r"^\s*Gres=(\S+)", shown, re.M)))
    counts = Counter[str]()
    for kind, count in re.findall(r"(?:^|,)gpu:(?:([^,]*):)?(\d+)(?=,|$)", gres):
        counts[kind] += int(count)
    drained = bool(re.search(r"\bState=\S*DRAIN", shown))
    return SlurmNode(drained, "".join(reasons[:1]), counts)


def scontrol(settings: Settings, *arguments: str, seconds: float = _PATIENCE) -> str:
    folders = os.pathsep.join([*os.get_exec_path(), *_FOLDERS])
    program = settings.scontrol or shutil.which("scontrol", path=folders)
    if program is None:
        raise RuntimeError("scontrol was not found; name it with --scontrol")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=seconds)
    if done.returncode:
        raise RuntimeError(f"scontrol {arguments[0]} failed: {done.stderr.strip()}")
    return done.stdout
