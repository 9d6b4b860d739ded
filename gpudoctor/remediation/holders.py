"""Getting holders out of a repair's way: who may be stopped, how, and on whose word."""

import re

from gpudoctor.criteria.occupancy import is_display_server
from gpudoctor.model.host import Holder
from gpudoctor.remediation.plan import Command, EndProcess, FixOptions, HostState, Plan

# Units that host other people's work. Some, such as slurmd, hold the device themselves as well.
_HOSTING = re.compile(
    r"slurm|ssh|dropbear|docker|containerd|cri-?o|podman|libpod|lx[cd]|incus|libvirt|kubelet|k3s"
    r"|k0s|rke2|nomad|snap\.(docker|microk8s|lxd)|user@|.*getty|cron|atd|condor|pbs|lsf|sge"
    r"|jupyter|ray|actions\.runner|gitlab-runner|jenkins|gdm|sddm|lightdm|display-manager"
)
FABRIC_MANAGER = "nvidia-fabricmanager.service"


def runs_the_fabric(holder: Holder) -> bool:
    return holder.unit == FABRIC_MANAGER or holder.name in ("nv-fabricmanage", "nvlsm")


def untouchable(holder: Holder) -> str | None:
    if runs_the_fabric(holder):
        return (
            f"{holder.label} runs the NVSwitch fabric, which a bare restart can break. "
            "Reboot instead."
        )
    if is_display_server(holder.name):
        return f"{holder.label} is a display server, which is never ended. Log out, or reboot."
    if holder.stuck:
        return (
            f"{holder.label} is stuck in the kernel (state D), where no signal reaches it. "
            "If it stays there, only a reboot will help."
        )
    return f"{holder.label} is init." if holder.pid == 1 else None


def end_step(holder: Holder) -> EndProcess:
    return EndProcess(f"End {holder.label}", holder.pid, holder.started)


def clear_holders(
    plan: Plan, holders: list[Holder], state: HostState, options: FixOptions, ended: set[int]
) -> None:
    """Add the steps that stop them, or the reasons why not. `ended` go in an earlier repair."""
    plan.notes += [f"Held by {holder.whereabouts}." for holder in holders]
    services: dict[str, None] = {}
    for holder in holders:
        service = _own_service(holder, holders, state)
        if holder.pid in ended:
            continue
        if reason := untouchable(holder):
            plan.refusals.append(reason)
        elif service and (options.stop_holders or holder.pid not in options.stop):
            services[service] = None
        else:
            plan.steps.append(end_step(holder))
            if holder.pid in options.stop:
                continue
            if options.stop_holders and options.can_confirm:
                plan.unconfirmed.append(holder)
            else:
                plan.refusals.append(
                    f"{holder.label} may be someone's job. Close it, or add --stop {holder.pid}."
                )
    for service in services:
        systemctl = state.tool("systemctl", plan)
        start = Command(f"Start {service} again", (systemctl, "start", "--", service))
        plan.steps.append(
            Command(f"Stop {service}", (systemctl, "stop", "--", service), restore=start)
        )
        if not options.stop_holders:
            plan.refusals.append(f"{service} holds it. Add --stop-holders to stop and restart it.")


def _own_service(holder: Holder, holders: list[Holder], state: HostState) -> str | None:
    """The holder's service, if that service is the holder and does not merely contain it."""
    name = holder.unit or ""
    unit = state.units.get(name)
    if not unit or unit.transient or holder.container or _HOSTING.match(name):
        return None
    if unit.main_pid not in (holder.pid, *holder.ancestors) or unit.main_pid in state.own_ancestors:
        return None
    members = [other for other in holders if other.unit == name]
    if len({member.user for member in members}) > 1:
        return None
    # ollama leaves the GPU to a helper that is ollama too.
    namesake = unit.main_name and all(
        text.startswith(unit.main_name) for text in (name, *(member.name for member in members))
    )
    return name if namesake or any(member.pid == unit.main_pid for member in members) else None
