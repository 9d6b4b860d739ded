"""--reload-driver"""

import re
import shlex
from dataclasses import replace

from gpudoctor.model.readings import got
from gpudoctor.model.report import Finding, Report
from gpudoctor.remediation import initramfs, modules, nodes
from gpudoctor.remediation.holders import FABRIC_MANAGER, clear_holders, stop_step, untouchable
from gpudoctor.remediation.modules import ModuleFile
from gpudoctor.remediation.plan import Command, MakeNodes, Plan, Unload, refuse_outside_the_host
from gpudoctor.remediation.repair import Planning, Repair
from gpudoctor.remediation.survey import HostState, fabric_manager_version, read_unit
from gpudoctor.text.units import list_text

_MISMATCH = "driver-library-mismatch"
# In the order in which they stop. The clients start again only after the verification.
_CLIENTS = ("nvidia-dcgm-exporter", "dcgm-exporter", "nvidia-dcgm", "dcgm", "nvsm", "nvidia-powerd")
_SERVERS = ("persistenced", "gridd", "topologyd", "imex", "fabricmanager")
_START_ORDER = ("persistenced", "fabricmanager", "imex", "gridd", "topologyd")
_DAEMONS = [f"{name}.service" for name in (*_CLIENTS, *(f"nvidia-{one}" for one in _SERVERS))]
# Those that bear the driver's version, in the order in which they load. Others come after.
_OWN = ("nvidia", "nvidia_uvm", "nvidia_modeset", "nvidia_drm", "nvidia_peermem")
_HELD_THROUGH_NODES = ("nvidia", "nvidia_uvm", "nvidia_modeset")
_LOSSES = (
    "No GPU can be used meanwhile. MIG instances, power limits, locked clocks and compute modes "
    "are lost. Running containers lose their GPUs until they are made anew."
)


class ReloadDriver(Repair):
    name, order = "reload-driver", 25
    help = "Reload the whole driver, as after an upgrade. No display may use it."

    def cures(self, cause: Finding) -> bool:
        return (cause.id, cause.action) == (_MISMATCH, "reboot")

    def plan(self, planning: Planning) -> list[Plan]:
        state, plan = planning.state, Plan(self.name, "Reload the NVIDIA driver", notes=[_LOSSES])
        refuse_outside_the_host(state.report, plan)
        loaded = modules.with_dependants("nvidia")
        daemons = [name for name in _DAEMONS if state.unit(name).active]
        if any(gpu.lost for gpu in state.report.evidence.gpus):
            plan.refusals.append("A GPU is lost, which a reload does not cure. Reboot instead.")
        _clear_users(plan, planning, loaded, daemons)
        stops = {name: stop_step(name, state, plan) for name in daemons}
        plan.steps += stops.values()
        order = list(dict.fromkeys([*_OWN[:2], *(m for m in _OWN if m in loaded), *loaded[::-1]]))
        loads = _loads(plan, state, order, FABRIC_MANAGER in daemons)
        servers = (stops.get(f"nvidia-{name}.service") for name in _START_ORDER)
        starts = [stop.restore for stop in servers if stop and stop.restore]
        by_hand = tuple(f"sudo {shlex.join(one.argv)}" for one in (*loads, *starts))
        if loaded:
            title = f"Unload {list_text(loaded, 64)}"
            plan.steps.append(Unload(title, tuple(loaded), state.tool("rmmod", plan), by_hand))
        recovery = (
            "`sudo dmesg | tail` says why. Mend that, or leave out a parameter that it names, "
            "and finish with these; or else reboot:"
        )
        plan.steps += [
            replace(load, recovery=recovery, recovery_commands=(*by_hand[n:], "gpudoctor fix"))
            for n, load in enumerate(loads)
        ]
        rm, mknod, chown = (state.tool(name, plan) for name in ("rm", "mknod", "chown"))
        for driver, specs in nodes.all_specs().items():
            title = f"Remake the nodes of {driver} that are missing or stale"
            plan.steps.append(MakeNodes(title, specs, rm, mknod, chown, driver))
        plan.steps += starts
        plan.waits_for_fabric = FABRIC_MANAGER in daemons
        plan.afterwards.append(
            "Set MIG, power limits and clocks again, regenerate saved CDI specs, and make GPU "
            "containers anew."
        )
        return [plan]

    def if_still_faulty(self, causes: list[Finding]) -> str | None:
        stays = any(cause.id in (_MISMATCH, "uvm-bad-state") for cause in causes)
        return "The reload did not cure it: reboot." if stays else None

    def state_after_failure(self, plan: Plan) -> str:
        commands = [step for step in plan.steps if isinstance(step, Command)]
        names = [step.argv[1] for step in commands if step.must_follow]
        units = [step.argv[-1] for step in commands if step.restore]
        stopped = [name for name in units if not read_unit(name).active]
        sentences = [modules.describe(name) for name in names]
        if units:
            running = "The services that were stopped are running again."
            sentences.append(f"NOT running: {list_text(stopped, 64)}." if stopped else running)
        return " ".join(sentences)


def _clear_users(plan: Plan, planning: Planning, loaded: list[str], daemons: list[str]) -> None:
    state = planning.state
    holders = state.everyones_holders if loaded else []
    ours = [holder for holder in holders if holder.unit in daemons and not holder.container]
    plan.refusals += filter(None, (untouchable(one, fabric_too=False) for one in ours))
    on_screen = any(got(gpu.display) for gpu in state.report.evidence.gpus)
    if on_screen or ("nvidia_drm" in loaded and modules.users("nvidia_drm")):
        plan.refusals.append("A display or the console uses the GPU. Reboot instead.")
        return
    clear_holders(plan, [holder for holder in holders if holder not in ours], planning)
    _refuse_busy_modules(plan, state, loaded, has_holders=bool(holders or daemons))
    if loaded and not state.saw_all_holders:
        plan.notes.append("If a process that was not seen holds it, nothing will be unloaded.")


def _refuse_busy_modules(
    plan: Plan, state: HostState, loaded: list[str], has_holders: bool
) -> None:
    for name in loaded:
        users = modules.users(name)
        if users is None:
            plan.refusals.append("This kernel cannot unload modules. Only a reboot will help.")
        elif users and name not in _HELD_THROUGH_NODES:
            plan.refusals.append(f"{name} is in use (count {users}). Stop what uses it, or reboot.")
        elif users and not has_holders:
            plan.refusals.append(f"The driver is held by a process {state.why_unseen}.")


def _loads(plan: Plan, state: HostState, order: list[str], has_fabric: bool) -> list[Command]:
    modprobe = state.tool("modprobe", plan)
    state.tool("modinfo", plan)
    files = {name: modules.find_module(name) for name in order}
    version = _libraries_version(state.report, files["nvidia"], plan)
    reasons: dict[str, list[str]] = {}
    for name, file in files.items():
        wanted = version if name in _OWN else None
        if why := modules.why_it_may_not_load(file, wanted, "the libraries are"):
            reasons.setdefault(why, []).append(name)
    if reasons and not plan.missing:  # after an upgrade that failed, all have the same trouble
        why, names = next(iter(reasons.items()))
        plan.refusals.append(
            f"{list_text(names)} might not load: {why}. Mend the driver's installation first."
        )
    if has_fabric and (theirs := fabric_manager_version()) != version:
        plan.refusals.append(
            f"Fabric Manager's version is {theirs or 'not known'}, and the driver's will be "
            f"{version}. Install the one that matches first."
        )
    core = files["nvidia"]
    is_stale = isinstance(core, ModuleFile) and initramfs.is_older_than(core.path)
    if is_stale and not plan.refusals and (advice := initramfs.before_a_reboot()):
        plan.afterwards.append(f"The next boot could load the old driver. {advice}")
    loads = []
    for name, file in files.items():
        options = modules.load_options(name, file, modprobe)
        title = f"Load {name}" + (" with the parameters that it had" if options else "")
        loads.append(Command(title, (modprobe, name, *options), must_follow=True))
    return loads


def _libraries_version(report: Report, core: ModuleFile | str, plan: Plan) -> str | None:
    driver, loaded = report.evidence.driver, modules.loaded_version("nvidia")
    if named := re.search(r"\.so\.(\d+\.[\d.]+)", driver.nvml_library or ""):
        version = named[1]
    elif got(driver.gpu_count) is not None:
        version = loaded or ""  # NVML starts only on a module of its own version
    else:
        plan.notes.append("The libraries' version could not be read, to compare with the module's.")
        version = core.version if isinstance(core, ModuleFile) else ""
    if version == loaded and any(found.id == _MISMATCH for found in report.findings):
        plan.refusals.append(
            f"The same version, {loaded}, would be loaded again. Mend the driver's installation, "
            "or the library path."
        )
    return version or None
