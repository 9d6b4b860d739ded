"""Who is using a device. Collection and diagnosis must agree on this, so it is said once."""

from dataclasses import dataclass, field

from gpudoctor.model.evidence import Evidence
from gpudoctor.model.gpu import Client, Target
from gpudoctor.model.host import UVM_NODE, Holder
from gpudoctor.model.readings import got
from gpudoctor.text.units import GIB, MIB

CONTEXT_SIZE = 512 * MIB  # a bare context takes 518 MiB on an H100
GHOST_PATIENCE = 1.0  # seconds for which memory must stay to be a ghost
_IDLE_SLACK = 128 * MIB  # bookkeeping that no process is charged for
_DESKTOP_SLACK = GIB  # frame buffers, which belong to the kernel
_XORG_STUB = 32 * MIB  # Xorg takes a few MiB on every GPU, with a screen or without
_SMALLEST_GHOST = 256 * MIB
_IDLE_MPS_SERVER = 256 * MIB  # it takes a few dozen, unless it is charged for unlisted clients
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


@dataclass
class Usage:
    jobs: list[Client] = field(default_factory=list)
    testers: list[Client] = field(default_factory=list)  # gpudoctor's own kind
    dead: list[Client] = field(default_factory=list)  # exited, or stuck on the way out
    unexplained: int = 0  # used memory beyond what processes and the desktop account for
    unowned: bool = False  # every process is visible, so nothing live owns that memory
    desktop: bool = False
    leased: bool = False
    mps: bool = False
    known: bool = True  # a job would show, in the process list or in the memory

    @property
    def ghostly(self) -> bool:
        return bool(self.dead) or self.unowned

    @property
    def ghost_bytes(self) -> int:
        return sum(client.memory or 0 for client in self.dead) or self.unexplained

    @property
    def in_use(self) -> bool:
        return bool(self.jobs) or (self.unexplained > 0 and not self.unowned and not self.testers)

    @property
    def occupied(self) -> bool:
        return self.in_use or self.leased

    @property
    def idle(self) -> bool:
        return not (self.occupied or self.ghostly or self.testers)


def usage_of(evidence: Evidence, target: Target) -> Usage:
    host, listed = evidence.host, got(target.device.clients)
    usage = Usage(desktop=host.wsl or bool(got(target.gpu.display)))
    usage.leased = bool(target.device.leases)
    for client in listed or []:
        usage.mps |= client.kind == "mps" or client.is_mps_server
        if client.is_mps_server and (client.memory or 0) <= _IDLE_MPS_SERVER:
            continue
        if client.is_gpudoctor:
            usage.testers.append(client)
        elif _is_dead(evidence, target, client):
            usage.dead.append(client)
        elif client.kind == "graphics":
            usage.desktop |= client.memory is None or client.memory > _XORG_STUB
        else:
            usage.jobs.append(client)
    memory = got(target.device.memory)
    # Windows and the kernel's page cache use such memory without being listed.
    if memory is None or host.wsl or target.gpu.shares_system_memory:
        usage.known = listed is not None
        return usage
    slack = _DESKTOP_SLACK if usage.desktop or _uvm_persists(evidence) else _IDLE_SLACK
    if memory.reserved is None:
        slack += max(512 * MIB, memory.total // 64)
    excess = memory.used - sum(client.memory or 0 for client in listed or [])
    if excess > slack:
        usage.unexplained = excess
        # A live job's managed memory is charged to no process, so a job explains any amount.
        usage.unowned = (
            excess > _SMALLEST_GHOST
            and host.initial_pid_namespace
            and listed is not None
            and all(client.memory is not None for client in listed)
            and not (usage.jobs or usage.testers or usage.mps)
            and not (target.instance and (target.instance.shares_memory or not host.root))
        )
    return usage


def _uvm_persists(evidence: Evidence) -> bool:
    return any(h.name == "nvidia-persiste" and h.pins_uvm for h in evidence.host.all_holders)


def _is_dead(evidence: Evidence, target: Target, client: Client) -> bool:
    host = evidence.host
    if host.wsl:
        return False
    if host.initial_pid_namespace and client.state != "live":
        return True
    # The PID may have been reused, or be another namespace's: only an heir shows a death.
    scan = got(host.holders)
    if scan is None or not evidence.pids_are_ours:
        return False
    reused = scan.complete and all(holder.pid != client.pid for holder in scan.holders)
    heirs = heirs_of(evidence, target)
    reused = reused and all(client.pid not in heir.ancestors for heir in heirs)
    return (client.state != "live" or reused) and any(not heir.shares_with for heir in heirs)


def heirs_of(evidence: Evidence, target: Target) -> list[Holder]:
    """Forks of a process with a context: they keep its GPU mappings, but never its UVM one."""
    listed = {
        client.pid
        for other in evidence.targets
        for client in got(other.device.clients) or []
        if client.state == "live"
    }
    return [
        holder
        for holder in evidence.host.all_holders
        if f"/dev/nvidia{target.gpu.minor}" in holder.mapped
        and UVM_NODE not in holder.mapped
        and holder.inherited is not False  # cuInit alone maps the GPU too
        and holder.pins_uvm
        and holder.pid not in listed
        and not is_display_server(holder.name)
    ]
