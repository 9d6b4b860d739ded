"""Whether a listed process has died, and which others keep its memory. `fix` ends those."""

from typing import NamedTuple

from gpudoctor.model.evidence import Evidence
from gpudoctor.model.gpu import Client, Target
from gpudoctor.model.host import UVM_NODE, Holder
from gpudoctor.model.readings import got

_DISPLAY_SERVERS = (
    *("Xorg", "X", "Xorg.bin", "Xwayland", "Xvnc", "gnome-shell", "mutter", "kwin_x11"),
    *("kwin_wayland", "plasmashell", "sway", "Hyprland", "weston", "cosmic-comp", "niri"),
    *("cinnamon", "gamescope", "gamescope-wl", "wayfire", "labwc", "river"),
)


def is_display_server(name: str) -> bool:
    # NixOS runs programs as ".name-wrapped", which the kernel cuts to 15 characters.
    return name in _DISPLAY_SERVERS or any(
        name == f".{server}-wrapped"[:15] for server in _DISPLAY_SERVERS
    )


class Keepers(NamedTuple):
    certain: list[Holder]  # shown to keep a dead process's memory, and to serve no live job
    doubtful: list[Holder]


def has_died(evidence: Evidence, target: Target, client: Client) -> bool:
    host, scan = evidence.host, got(evidence.host.holders)
    if host.wsl:
        return False
    if host.initial_pid_namespace and client.state != "live":
        return True
    # The PID may be reused or another namespace's, so only an orphaned fork shows that it died.
    if scan is None or not evidence.pids_are_ours:
        return False
    forks = _forks_on(evidence, target)
    if all(fork.shares_with for fork in forks):
        return False
    if client.state != "live":
        return True
    holds_nothing = scan.complete and all(holder.pid != client.pid for holder in scan.holders)
    return holds_nothing and all(client.pid not in fork.ancestors for fork in forks)


def ghost_keepers(evidence: Evidence, target: Target) -> Keepers:
    with_a_context = [holder for holder in evidence.host.all_holders if UVM_NODE in holder.mapped]
    live_jobs = _live_jobs(target, with_a_context)
    # A fork's open files can be compared only with those of a holder that the scan has seen.
    all_were_compared = live_jobs <= {holder.pid for holder in with_a_context}
    keepers = Keepers([], [])
    for fork in _forks_on(evidence, target):
        serves_a_live_job = bool(fork.shares_with) or not live_jobs.isdisjoint(fork.ancestors)
        if serves_a_live_job:
            continue
        shown_unrelated = not live_jobs or (fork.shares_with is not None and all_were_compared)
        has_started_a_job = any(fork.pid in holder.ancestors for holder in with_a_context)
        if shown_unrelated and not has_started_a_job:
            keepers.certain.append(fork)
        else:
            keepers.doubtful.append(fork)
    return keepers


def _live_jobs(target: Target, with_a_context: list[Holder]) -> set[int]:
    """The live jobs of the whole GPU, because its MIG instances share one device node."""
    clients = (client for part in target.gpu.targets for client in got(part.device.clients) or [])
    listed = {
        client.pid for client in clients if client.state == "live" and client.kind != "graphics"
    }
    return listed | {holder.pid for holder in with_a_context if _maps(holder, target)}


def _forks_on(evidence: Evidence, target: Target) -> list[Holder]:
    """Forks of a process with a context. They keep its GPU mappings, but never its UVM one."""
    clients = (client for other in evidence.targets for client in got(other.device.clients) or [])
    listed = {client.pid for client in clients if client.state == "live"}
    return [
        holder
        for holder in evidence.host.all_holders
        if _maps(holder, target)
        and holder.pins_uvm
        and UVM_NODE not in holder.mapped
        and holder.inherited is not False  # cuInit alone maps the GPU too
        and holder.pid not in listed
        and not is_display_server(holder.name)
    ]


def _maps(holder: Holder, target: Target) -> bool:
    return f"/dev/nvidia{target.gpu.minor}" in holder.mapped
