"""The files that gpudoctor installs, and how it knows its own."""

import os

from gpudoctor.remediation.healer import UNIT
from gpudoctor.remediation.plan import Command, Plan
from gpudoctor.remediation.survey import HostState
from gpudoctor.system.procfs import read_text

SLEEP_FILE = "/etc/modprobe.d/gpudoctor-sleep.conf"
HEALER_FILE = "/etc/systemd/gpudoctor-heal.py"  # on some systems, a group may write to /usr/local
UNIT_FILE = f"/etc/systemd/system/{UNIT}"
NO_FREEZE_FILES = tuple(
    f"/etc/systemd/system/systemd-{sleep}.service.d/gpudoctor-no-freeze.conf"
    for sleep in ("suspend", "hibernate", "hybrid-sleep", "suspend-then-hibernate")
)
WRITTEN_BY = "Written by `gpudoctor fix"
ENABLED = "It enabled:"  # in the sleep file, before the services that --undo may disable


def is_ours(path: str) -> bool:
    return WRITTEN_BY in (read_text(path) or "").partition("\n")[0]


def healer_is_enabled() -> bool:
    return os.path.lexists(f"/etc/systemd/system/systemd-suspend.service.wants/{UNIT}")


def refuse_unless_ours(path: str, plan: Plan) -> None:
    if os.path.lexists(path) and not is_ours(path):
        plan.refusals.append(f"{path} exists, and is not overwritten. Move it away first.")


def write_step(path: str, text: str, state: HostState, plan: Plan, undo: str = "") -> Command:
    argv = (state.tool("dd", plan), f"of={path}", "conv=excl,fsync", "status=none")
    return Command(f"Write {path}", argv, text, undo=undo)


def remove_step(path: str, state: HostState, plan: Plan) -> Command:
    return Command(f"Remove {path}", (state.tool("rm", plan), "-f", path))


def warn_of_containers(state: HostState, plan: Plan) -> None:
    if plan.steps and any(holder.container for holder in state.holders):
        plan.notes.append(
            "systemd will read its units again, which takes the GPUs from some running containers."
        )
