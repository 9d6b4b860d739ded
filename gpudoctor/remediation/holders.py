"""Getting holders out of a repair's way: who may be stopped, how, and on whose word."""

import re

from gpudoctor.diagnosis.occupancy.ghosts import is_display_server
from gpudoctor.model.host import Holder
from gpudoctor.remediation.plan import Command, EndProcess, Plan
from gpudoctor.remediation.repair import Consent, Planning
from gpudoctor.remediation.survey import HostState

# Units that host other people's work. Some, such as slurmd, hold the device themselves as well.
_HOSTING = re.compile(
    r"slurm|ssh|dropbear|docker|containerd|cri-?o|podman|libpod|lx[cd]|incus|libvirt|kubelet|k3s"
    r"|k0s|rke2|nomad|snap\.(docker|microk8s|lxd)|user@|.*getty|cron|atd|condor|pbs|lsf|sge"
    r"|jupyter|ray|actions\.runner|gitlab-runner|jenkins|gdm|sddm|lightdm|display-manager"
)
FABRIC_MANAGER = "nvidia-fabricmanager.service"


def runs_the_fabric(holder: Holder) -> bool:
    return holder.unit == FABRIC_MANAGER or holder.name in ("nv-fabricmanage", "nvlsm")


def untouchable(holder: Holder, fabric_too: bool = True) -> str | None:
    if fabric_too and runs_the_fabric(holder):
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


def clear_holders(plan: Plan, holders: list[Holder], planning: Planning) -> None:
    """Add the steps that stop them, or the reasons why not."""
    consent, services = planning.consent, []
    ended_already = {step.pid for step in planning.earlier_steps if isinstance(step, EndProcess)}
    plan.notes += [f"Held by {holder.whereabouts}." for holder in holders]
    for holder in holders:
        if holder.pid in ended_already:
            continue
        named = holder.pid in consent.stop
        service = own_service(holder, holders, planning.state)
        if reason := untouchable(holder):
            plan.refusals.append(reason)
        elif service and (consent.stop_holders or not named):
            services.append(service)
        else:
            _end_process(plan, holder, consent)
    for service in dict.fromkeys(services):
        _stop_service(plan, service, planning)


def _end_process(plan: Plan, holder: Holder, consent: Consent) -> None:
    """The user must name this very process: by its PID, or by its name at the prompt."""
    plan.steps.append(end_step(holder))
    if holder.pid in consent.stop:
        return
    if consent.can_confirm:
        plan.unconfirmed.append(holder)
    else:
        plan.refusals.append(
            f"{holder.label} may be someone's job. Close it, or add --stop {holder.pid}."
        )


def stop_step(service: str, state: HostState, plan: Plan) -> Command:
    systemctl = state.tool("systemctl", plan)
    start = Command(f"Start {service} again", (systemctl, "start", "--", service))
    return Command(f"Stop {service}", (systemctl, "stop", "--", service), restore=start)


def _stop_service(plan: Plan, service: str, planning: Planning) -> None:
    plan.steps.append(stop_step(service, planning.state, plan))
    if planning.consent.stop_holders:
        return
    if planning.consent.can_confirm:
        plan.unconfirmed_services.append(service)
    else:
        plan.refusals.append(f"{service} holds it. Add --stop-holders to stop and restart it.")


def own_service(holder: Holder, holders: list[Holder], state: HostState) -> str | None:
    """The holder's service, if that service is the holder and does not merely contain it."""
    name = holder.unit
    if name is None or holder.container or _HOSTING.match(name):
        return None
    unit = state.unit(name)
    started_by_it = unit.main_pid in (holder.pid, *holder.ancestors)
    runs_us = unit.main_pid in state.own_ancestors
    members = [other for other in holders if other.unit == name]
    several_users = len({member.user for member in members}) > 1
    if unit.transient or not started_by_it or runs_us or several_users:
        return None
    if any(member.pid == unit.main_pid for member in members):
        return name
    # ollama leaves the GPU to a helper that is ollama too.
    names = (name, *(member.name for member in members))
    return name if unit.main_name and all(one.startswith(unit.main_name) for one in names) else None
