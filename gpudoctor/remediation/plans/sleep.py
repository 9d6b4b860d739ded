"""--survive-sleep"""

from gpudoctor.model.host import SleepSetup, initramfs_advice
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report
from gpudoctor.model.units import list_text
from gpudoctor.remediation.plans.model import (
    SLEEP_FILE,
    Command,
    Repair,
    Survey,
    Unit,
    refuse_outside_the_host,
)

SLEEP_SERVICES = ("nvidia-suspend.service", "nvidia-resume.service", "nvidia-hibernate.service")
THEN_HIBERNATE = "nvidia-suspend-then-hibernate.service"  # only recent drivers have it
_PRESERVE = "NVreg_PreserveVideoMemoryAllocations"
_NOTIFIERS = "NVreg_UseKernelSuspendNotifiers"
_TEMPORARY = "NVreg_TemporaryFilePath"
_INITRAMFS = {"update-initramfs": "-u", "dracut": "--force", "mkinitcpio": "-P"}


def plan_sleep(report: Report, survey: Survey) -> Repair:
    repair = Repair("sleep", "Make CUDA survive sleep")
    refuse_outside_the_host(report, repair)
    setup = got(report.evidence.host.sleep_setup)
    if setup is None:
        repair.refusals.append("The driver is not loaded, or is too old to preserve video memory.")
        return repair
    if setup.safe:
        if not setup.notifiers and THEN_HIBERNATE in _services_to_enable(setup, survey):
            _enable(repair, [THEN_HIBERNATE], survey)
            repair.notes.append("Without it, suspend-then-hibernate leaves the machine awake.")
        else:
            repair.notes.append("The driver is already set up for it.")
        return repair
    wanted = {_PRESERVE: "1"}
    if report.evidence.driver.branch >= 595 and setup.open_module and setup.notifiers is not None:
        # With the notifiers on, preserving is the default.
        wanted = {_NOTIFIERS: "1", **({} if setup.preserve else wanted)}
    else:
        # First, because the option without the services makes every suspend fail.
        _enable_services(repair, setup, survey)
    _write_options(repair, wanted, survey)
    if repair.steps:
        repair.notes.append("This interrupts nothing. Video memory is saved to disk at each sleep.")
    else:
        repair.notes.append("It is configured already, and takes effect at the next boot.")
    if setup.preserve != 1 or _NOTIFIERS in wanted:
        tools = (f"sudo {tool} {flag}" for tool, flag in _INITRAMFS.items() if tool in survey.tools)
        repair.afterwards.append(
            "Reboot for it to take effect. First see whether the nvidia module is in your "
            f"initramfs, and if so: {initramfs_advice(setup, next(tools, ''))}"
        )
        if setup.can_hibernate:
            repair.notes.append(
                "If you hibernate, the nvidia module must not be in your initramfs."
            )
    return repair


def _services_to_enable(setup: SleepSetup, survey: Survey) -> list[str]:
    wanted = list(SLEEP_SERVICES)
    if survey.units.get(THEN_HIBERNATE, Unit()).installed:
        wanted.append(THEN_HIBERNATE)
    return [name for name in wanted if name.removesuffix(".service") not in setup.services]


def _enable_services(repair: Repair, setup: SleepSetup, survey: Survey) -> None:
    off = _services_to_enable(setup, survey)
    if absent := [name for name in off if not survey.units.get(name, Unit()).installed]:
        repair.refusals.append(
            f"systemd does not have {list_text(absent)}, or has masked them. Without them the "
            "option makes suspend fail. Install the driver's power management package first."
        )
    if off:
        _enable(repair, off, survey)
    if setup.can_hibernate:
        covered = survey.units.get(THEN_HIBERNATE, Unit()).installed
        modes = "hybrid sleep" if covered else "hybrid sleep or suspend-then-hibernate"
        repair.notes.append(
            f"This driver has no service for {modes}, and will refuse to sleep that way, so a "
            "closed laptop would stay awake. Use plain suspend or hibernate."
        )


def _enable(repair: Repair, services: list[str], survey: Survey) -> None:
    argv = (survey.tool("systemctl", repair), "enable", *services)
    undo = f"sudo systemctl disable {' '.join(services)}"
    repair.steps.append(Command("Enable NVIDIA's sleep services", argv, undo=undo))


def _write_options(repair: Repair, wanted: dict[str, str], survey: Survey) -> None:
    configured, file = survey.configured_options, survey.nvidia_file
    for name, value in wanted.items():
        if configured.get(name, value) != value:
            repair.refusals.append(
                f"{name}={configured[name]} is set in modprobe.d or on the kernel command line, "
                "and is not overridden. Remove it first."
            )
    missing = {name: value for name, value in wanted.items() if configured.get(name) != value}
    if not missing:
        return
    if _TEMPORARY not in configured:
        missing[_TEMPORARY] = "/var/tmp"  # /tmp is often in memory, and too small
    if isinstance(file, str):
        repair.refusals.append(f"The module's name is not known: {file}.")
    if survey.sleep_file_exists:
        repair.refusals.append(f"{SLEEP_FILE} exists, and is not overwritten. Move it away first.")
    module = "nvidia" if isinstance(file, str) else file.name
    text = "# Written by `gpudoctor fix --survive-sleep`. Delete this file to undo it.\n"
    text += "".join(f"options {module} {name}={value}\n" for name, value in missing.items())
    argv = (survey.tool("dd", repair), f"of={SLEEP_FILE}", "conv=excl,fsync", "status=none")
    repair.steps.append(Command(f"Write {SLEEP_FILE}", argv, text, undo=f"sudo rm {SLEEP_FILE}"))
