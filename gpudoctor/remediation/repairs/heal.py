"""--heal-on-resume"""

import ast
import inspect
import os
import re

from gpudoctor.remediation import healer, installed
from gpudoctor.remediation.holders import own_service
from gpudoctor.remediation.installed import HEALER_FILE, UNIT_FILE
from gpudoctor.remediation.modules import find_module
from gpudoctor.remediation.plan import Command, Plan, refuse_outside_the_host
from gpudoctor.remediation.programs import run_program, system_python
from gpudoctor.remediation.repair import Planning, Repair
from gpudoctor.system.procfs import read_text
from gpudoctor.text.units import list_text

_UNDO = "gpudoctor fix --undo"
_SETTINGS = re.compile(r"^SETTINGS: .*? = (\{.*\}).*", re.M)
_SLEEPS = ("suspend", "hibernate", "hybrid-sleep", "suspend-then-hibernate")
# A target is not reached after a sleep that failed, but its service has run.
_HOOKS = [f"{sleep}.target systemd-{sleep}.service" for sleep in _SLEEPS]
_UNIT = """\
# Written by `gpudoctor fix --heal-on-resume`. `gpudoctor fix --undo` takes it away.
[Unit]
Description=Reload nvidia_uvm if CUDA does not work after sleep
DefaultDependencies=no
Conflicts=shutdown.target
Before=shutdown.target
After=nvidia-resume.service
{after}

[Service]
Type=oneshot
ExecStart={python} -I -S {script}
TimeoutStartSec=15min
SyslogIdentifier=gpudoctor

[Install]
{wanted_by}
"""


class HealOnResume(Repair):
    name, order, only_configures = "heal-on-resume", 95, True
    help = "After each sleep, reload nvidia_uvm if CUDA does not work."

    def plan(self, planning: Planning) -> list[Plan]:
        state, plan = planning.state, Plan(self.name, "Heal CUDA after each sleep")
        refuse_outside_the_host(state.report, plan)
        if not os.path.isdir("/run/systemd/system"):
            plan.refusals.append("It is a systemd unit, and this machine does not run systemd.")
            return [plan]
        services = _agreed_services(planning, plan)
        files = {HEALER_FILE: _script(planning, plan, services), UNIT_FILE: _unit(plan)}
        for path, text in files.items():
            installed.refuse_unless_ours(path, plan)
            if read_text(path) != text:
                if os.path.lexists(path):
                    plan.steps.append(installed.remove_step(path, state, plan))
                plan.steps.append(installed.write_step(path, text, state, plan, _UNDO))
        if read_text(UNIT_FILE) != files[UNIT_FILE] or not installed.healer_is_enabled():
            argv = (state.tool("systemctl", plan), "enable", healer.UNIT)
            plan.steps.append(Command(f"Enable {healer.UNIT}", argv, undo=_UNDO))
            installed.warn_of_containers(state, plan)
        may_stop = f"It may stop and restart {list_text(services)}" if services else ""
        plan.notes += [
            "After each sleep it tests CUDA, and reloads nvidia_uvm only if that fails. Root runs "
            "a copy of one file with the system's Python, and nothing from your environment."
            if plan.steps
            else "It is installed already.",
            f"{may_stop or 'It stops no service'}, and never ends a job.",
        ]
        return [plan]


def _agreed_services(planning: Planning, plan: Plan) -> list[str]:
    """The services that the healer may stop: the earlier ones, and with consent today's holders."""
    state, consent = planning.state, planning.consent
    earlier = _SETTINGS.search(read_text(HEALER_FILE) or "")
    agreed = set(ast.literal_eval(earlier[1]).get("services", [])) if earlier else set()
    holders = [holder for holder in state.everyones_holders if holder.pins_uvm]
    found = sorted(
        set(filter(None, (own_service(one, holders, state) for one in holders))) - agreed
    )
    if consent.stop_holders:
        return sorted({*agreed, *found})
    if found:
        plan.notes.append(
            f"While {list_text(found)} runs, it cannot heal. Add --stop-holders to let it stop "
            "and restart that."
        )
    return sorted(agreed)


def _script(planning: Planning, plan: Plan, services: list[str]) -> str:
    names = ("rmmod", "modprobe", "modinfo", "systemctl")
    tools = {name: planning.state.tool(name, plan) for name in names}
    file = find_module("nvidia_uvm")
    if isinstance(file, str) and not plan.missing:
        plan.refusals.append(f"nvidia_uvm could not be loaded again: {file}.")
    settings = {
        **tools,
        "module": "nvidia_uvm" if isinstance(file, str) else file.name,
        "services": services,
        "home": os.path.dirname(os.path.dirname(os.path.realpath(healer.__file__))),
    }
    line = f"SETTINGS: dict[str, Any] = {settings!a}"
    return _SETTINGS.sub(lambda _: line, inspect.getsource(healer), count=1)


def _unit(plan: Plan) -> str:
    python, test = system_python(), "import ctypes, json, sys; sys.exit(sys.hexversion < 0x3080000)"
    if python is None or run_program((python, "-I", "-S", "-c", test)).status != 0:
        plan.refusals.append(
            "Root runs only the system's own Python, and there is no python3 from 3.8 on in "
            "/usr/bin. Install your distribution's."
        )
    return _UNIT.format(
        python=python or "/usr/bin/python3",
        script=HEALER_FILE,
        after="\n".join(f"After={units}" for units in _HOOKS),
        wanted_by="\n".join(f"WantedBy={units}" for units in _HOOKS),
    )
