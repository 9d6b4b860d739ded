"""--undo"""

import os
import re

from gpudoctor.model.readings import got
from gpudoctor.remediation import healer, initramfs, installed
from gpudoctor.remediation.installed import HEALER_FILE, SLEEP_FILE, UNIT_FILE
from gpudoctor.remediation.plan import Command, Plan, refuse_outside_the_host
from gpudoctor.remediation.repair import Planning, Repair
from gpudoctor.remediation.survey import HostState
from gpudoctor.system.procfs import read_text

_OUR_LINE = re.compile(
    r"#.*|\s*|options nvidia\S* NVreg_(PreserveVideoMemoryAllocations=1"
    r"|UseKernelSuspendNotifiers=1|TemporaryFilePath=/var/tmp)"
)


class Undo(Repair):
    name, order, only_configures = "undo", 99, True
    help = "Take away what --heal-on-resume and --survive-sleep have installed."
    set_up = "Nothing that gpudoctor installed is left."

    def plan(self, planning: Planning) -> list[Plan]:
        state, plan = planning.state, Plan(self.name, "Take away what gpudoctor installed")
        refuse_outside_the_host(state.report, plan)
        _remove_healer(state, plan)
        if installed.is_ours(SLEEP_FILE):
            _remove_sleep_setup(state, plan)
        for path in filter(installed.is_ours, installed.NO_FREEZE_FILES):
            plan.steps.append(installed.remove_step(path, state, plan))
        installed.warn_of_containers(state, plan)
        for path in (HEALER_FILE, UNIT_FILE, SLEEP_FILE):
            if os.path.lexists(path) and not installed.is_ours(path):
                plan.notes.append(f"{path} is not gpudoctor's, and stays.")
        if not plan.steps:
            plan.notes.append("It has installed nothing here.")
        return [plan]


def _remove_healer(state: HostState, plan: Plan) -> None:
    has_unit = installed.is_ours(UNIT_FILE)
    if has_unit:
        argv = (state.tool("systemctl", plan), "disable", "--no-reload", healer.UNIT)
        plan.steps.append(Command(f"Disable {healer.UNIT}", argv))
    files = list(filter(installed.is_ours, (UNIT_FILE, HEALER_FILE)))
    files += filter(os.path.lexists, [healer.RECORD])
    plan.steps += [installed.remove_step(path, state, plan) for path in files]
    if has_unit:
        plan.steps.append(Command("Have systemd forget the unit", (argv[0], "daemon-reload")))


def _remove_sleep_setup(state: HostState, plan: Plan) -> None:
    text, setup = read_text(SLEEP_FILE) or "", got(state.report.evidence.host.sleep_setup)
    if not all(map(_OUR_LINE.fullmatch, text.splitlines())):
        plan.refusals.append(
            f"Someone has added to {SLEEP_FILE}. Move those lines elsewhere first."
        )
    listed = " ".join(re.findall(rf"{installed.ENABLED}(.*)", text))
    named = dict.fromkeys(re.findall(r"\bnvidia-[a-z-]+\.service", listed))
    if services := [name for name in named if state.unit(name).installed]:
        argv = (state.tool("systemctl", plan), "disable", *services)
        plan.steps.append(Command("Disable the sleep services that gpudoctor enabled", argv))
    elif setup and setup.services:
        plan.notes.append(
            "NVIDIA's sleep services stay: nothing shows that gpudoctor enabled them."
        )
    plan.steps.append(installed.remove_step(SLEEP_FILE, state, plan))
    if services and setup and setup.preserve == 1:
        plan.notes.append("Until the next boot, the driver will refuse to sleep.")
    if "\noptions " in text:
        plan.afterwards.append(
            f"Reboot for it to take effect. {initramfs.before_a_reboot()}".strip()
        )
