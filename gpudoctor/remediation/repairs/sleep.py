"""--survive-sleep"""

import glob
import os
import re
from functools import partial

from gpudoctor.model.host import SleepSetup, initramfs_advice
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report
from gpudoctor.remediation import initramfs, installed
from gpudoctor.remediation.installed import SLEEP_FILE
from gpudoctor.remediation.modules import configured_options, find_module
from gpudoctor.remediation.plan import Command, Plan, refuse_outside_the_host
from gpudoctor.remediation.programs import find_program, run_program
from gpudoctor.remediation.repair import Planning, Repair
from gpudoctor.remediation.survey import HostState
from gpudoctor.system.procfs import read_text
from gpudoctor.text.units import list_text

SLEEP_SERVICES = ("nvidia-suspend.service", "nvidia-resume.service", "nvidia-hibernate.service")
THEN_HIBERNATE = "nvidia-suspend-then-hibernate.service"  # only recent drivers have it
_PRESERVE = "NVreg_PreserveVideoMemoryAllocations"
_NOTIFIERS = "NVreg_UseKernelSuspendNotifiers"
_TEMPORARY = "NVreg_TemporaryFilePath"
_FREEZE, _FREEZES_FROM = "SYSTEMD_SLEEP_FREEZE_USER_SESSIONS", 256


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
            _write_options(plan, {}, state)
            plan.notes.append("Without it, suspend-then-hibernate leaves the machine awake.")
        if not setup.notifiers:
            _keep_sessions_running(plan, state)
        if not plan.steps:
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
    if _NOTIFIERS not in wanted:
        _keep_sessions_running(plan, state)
    if plan.steps:
        plan.notes.append("This interrupts nothing. Video memory is saved to disk at each sleep.")
    else:
        plan.notes.append("It is configured already, and takes effect at the next boot.")
    if setup.preserve != 1 or _NOTIFIERS in wanted:
        first = initramfs.before_a_reboot(partial(initramfs_advice, setup))
        plan.afterwards.append(f"Reboot for it to take effect. {first}".strip())
        if setup.can_hibernate:
            _refuse_to_lose_a_session(plan, setup)
    return plan


def _refuse_to_lose_a_session(plan: Plan, setup: SleepSetup) -> None:
    image = initramfs.find()
    inside = initramfs.has_nvidia(image) if image else False
    never = "If you never hibernate, say so first: sudo systemctl mask hibernate.target"
    if image and inside:
        advice = initramfs_advice(setup, image.rebuild)
        plan.refusals.append(f"The nvidia module is in your initramfs. {advice} {never}")
    elif inside is None:
        plan.refusals.append(
            "Your initramfs could not be listed. If the nvidia module is in it, these options "
            f"would lose a hibernated session. Run this as root, who can list it. {never}"
        )


def _keep_sessions_running(plan: Plan, state: HostState) -> None:
    """From 256 on systemd freezes the desktop, which NVIDIA's resume script then waits for."""
    systemctl = find_program("systemctl")
    said = run_program((systemctl, "--version")).out if systemctl else ""
    version = re.match(r"systemd (\d+)", said)
    if version is None or int(version[1]) < _FREEZES_FROM:
        return
    text = f"# {installed.WRITTEN_BY} --survive-sleep`, and taken away by --undo.\n"
    text += f"[Service]\nEnvironment={_FREEZE}=false\n"
    missing = [path for path in installed.NO_FREEZE_FILES if not _has_chosen_about_freezing(path)]
    if missing:
        argv = (state.tool("mkdir", plan), "-p", *map(os.path.dirname, missing))
        plan.steps.append(Command("Make the folders for systemd's drop-ins", argv))
        plan.notes.append("From the next boot, systemd will not freeze your session for a sleep.")
    for path in missing:
        installed.refuse_unless_ours(path, plan)
        plan.steps.append(installed.write_step(path, text, state, plan, f"sudo rm {path}"))


def _has_chosen_about_freezing(drop_in: str) -> bool:
    """Several distributions' packages have such a drop-in, and a user's choice stands too."""
    folder = os.path.dirname(drop_in).removeprefix("/etc")
    files = (file for root in ("/etc", "/usr/lib") for file in glob.glob(f"{root}{folder}/*.conf"))
    return any(_FREEZE in (read_text(file) or "") for file in files)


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
    enabled = [name for step in plan.steps if isinstance(step, Command) for name in step.argv[2:]]
    if not (missing or enabled):
        return
    if missing and _TEMPORARY not in configured:
        missing[_TEMPORARY] = "/var/tmp"  # /tmp is often in memory, and too small
    if missing and isinstance(file, str):
        plan.refusals.append(f"The module's name is not known: {file}.")
    installed.refuse_unless_ours(SLEEP_FILE, plan)
    module = "nvidia" if isinstance(file, str) else file.name
    text = f"# {installed.WRITTEN_BY} --survive-sleep`, and taken away by --undo."
    text += f" {installed.ENABLED} {' '.join(enabled)}\n" if enabled else "\n"
    text += "".join(f"options {module} {name}={value}\n" for name, value in missing.items())
    if os.path.lexists(SLEEP_FILE):
        how = (f"of={SLEEP_FILE}", "oflag=append", "conv=notrunc,fsync", "status=none")
        plan.steps.append(Command(f"Add to {SLEEP_FILE}", (state.tool("dd", plan), *how), text))
    else:
        plan.steps.append(
            installed.write_step(SLEEP_FILE, text, state, plan, f"sudo rm {SLEEP_FILE}")
        )
