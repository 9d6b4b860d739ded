"""--survive-sleep"""

import os

from gpudoctor.model.host import SleepSetup, initramfs_advice
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report
from gpudoctor.remediation.modules import configured_options, find_module
from gpudoctor.remediation.plan import Command, Plan, refuse_outside_the_host
from gpudoctor.remediation.programs import find_program
from gpudoctor.remediation.repair import Planning, Repair
from gpudoctor.remediation.survey import HostState
from gpudoctor.text.units import list_text

SLEEP_FILE = "/etc/modprobe.d/gpudoctor-sleep.conf"
SLEEP_SERVICES = ("nvidia-suspend.service", "nvidia-resume.service", "nvidia-hibernate.service")
THEN_HIBERNATE = "nvidia-suspend-then-hibernate.service"  # only recent drivers have it
_PRESERVE = "NVreg_PreserveVideoMemoryAllocations"
_NOTIFIERS = "NVreg_UseKernelSuspendNotifiers"
_TEMPORARY = "NVreg_TemporaryFilePath"
_INITRAMFS = {"update-initramfs": "-u", "dracut": "--force", "mkinitcpio": "-P"}


class SurviveSleep(Repair):
    name, order, only_configures = "survive-sleep", 90, True
    help = "Set the driver up to keep CUDA working after sleep."

    def plan(self, planning: Planning) -> list[Plan]:
        return [_plan(planning.state.report, planning.state)]


def _plan(report: Report, state: HostState) -> Plan:
    plan = Plan(SurviveSleep.name, "Make CUDA survive sleep")
    refuse_outside_the_host(report, plan)
    setup = got(report.evidence.host.sleep_setup)
    if setup is None:
        plan.refusals.append("The driver is not loaded, or is too old to preserve video memory.")
        return plan
    if setup.safe:
        if not setup.notifiers and THEN_HIBERNATE in _services_to_enable(setup, state):
            _enable(plan, [THEN_HIBERNATE], state)
            plan.notes.append("Without it, suspend-then-hibernate leaves the machine awake.")
        else:
            plan.notes.append("The driver is already set up for it.")
        return plan
    wanted = {_PRESERVE: "1"}
    if report.evidence.driver.branch >= 595 and setup.open_module and setup.notifiers is not None:
        # With the notifiers on, preserving is the default.
        wanted = {_NOTIFIERS: "1", **({} if setup.preserve else wanted)}
    else:
        # First, because the option without the services makes every suspend fail.
        _enable_services(plan, setup, state)
    _write_options(plan, wanted, state)
    if plan.steps:
        plan.notes.append("This interrupts nothing. Video memory is saved to disk at each sleep.")
    else:
        plan.notes.append("It is configured already, and takes effect at the next boot.")
    if setup.preserve != 1 or _NOTIFIERS in wanted:
        tools = (f"sudo {tool} {flag}" for tool, flag in _INITRAMFS.items() if find_program(tool))
        plan.afterwards.append(
            "Reboot for it to take effect. First see whether the nvidia module is in your "
            f"initramfs, and if so: {initramfs_advice(setup, next(tools, ''))}"
        )
        if setup.can_hibernate:
            plan.notes.append("If you hibernate, the nvidia module must not be in your initramfs.")
    return plan


def _services_to_enable(setup: SleepSetup, state: HostState) -> list[str]:
    wanted = list(SLEEP_SERVICES)
    if state.unit(THEN_HIBERNATE).installed:
        wanted.append(THEN_HIBERNATE)
    return [name for name in wanted if name.removesuffix(".service") not in setup.services]


def _enable_services(plan: Plan, setup: SleepSetup, state: HostState) -> None:
    off = _services_to_enable(setup, state)
    if absent := [name for name in off if not state.unit(name).installed]:
        plan.refusals.append(
            f"systemd does not have {list_text(absent)}, or has masked them. Without them the "
            "option makes suspend fail. Install the driver's power management package first."
        )
    if off:
        _enable(plan, off, state)
    if setup.can_hibernate:
        covered = state.unit(THEN_HIBERNATE).installed
        modes = "hybrid sleep" if covered else "hybrid sleep or suspend-then-hibernate"
        plan.notes.append(
            f"This driver has no service for {modes}, and will refuse to sleep that way, so a "
            "closed laptop would stay awake. Use plain suspend or hibernate."
        )


def _enable(plan: Plan, services: list[str], state: HostState) -> None:
    argv = (state.tool("systemctl", plan), "enable", *services)
    undo = f"sudo systemctl disable {' '.join(services)}"
    plan.steps.append(Command("Enable NVIDIA's sleep services", argv, undo=undo))


def _write_options(plan: Plan, wanted: dict[str, str], state: HostState) -> None:
    file, modprobe = find_module("nvidia"), find_program("modprobe")
    configured = (
        configured_options(file.name, modprobe) if modprobe and not isinstance(file, str) else {}
    )
    for name, value in wanted.items():
        if configured.get(name, value) != value:
            plan.refusals.append(
                f"{name}={configured[name]} is set in modprobe.d or on the kernel command line, "
                "and is not overridden. Remove it first."
            )
    missing = {name: value for name, value in wanted.items() if configured.get(name) != value}
    if not missing:
        return
    if _TEMPORARY not in configured:
        missing[_TEMPORARY] = "/var/tmp"  # /tmp is often in memory, and too small
    if isinstance(file, str):
        plan.refusals.append(f"The module's name is not known: {file}.")
    if os.path.lexists(SLEEP_FILE):
        plan.refusals.append(f"{SLEEP_FILE} exists, and is not overwritten. Move it away first.")
    module = "nvidia" if isinstance(file, str) else file.name
    text = "# Written by `gpudoctor fix --survive-sleep`. Delete this file to undo it.\n"
    text += "".join(f"options {module} {name}={value}\n" for name, value in missing.items())
    argv = (state.tool("dd", plan), f"of={SLEEP_FILE}", "conv=excl,fsync", "status=none")
    plan.steps.append(Command(f"Write {SLEEP_FILE}", argv, text, undo=f"sudo rm {SLEEP_FILE}"))
