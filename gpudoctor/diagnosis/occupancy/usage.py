"""Who is using a device. Collection and diagnosis must agree on this, so it is said once."""

from dataclasses import field

from gpudoctor.diagnosis.occupancy.ghosts import ghost_keepers, has_died, is_display_server
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.gpu import Client, Memory, Target
from gpudoctor.model.host import UVM_NODE, Host
from gpudoctor.model.readings import got
from gpudoctor.model.record import record
from gpudoctor.text.units import GIB, MIB

CONTEXT_SIZE = 512 * MIB  # a bare context takes 518 MiB on an H100
# A DataLoader's workers look for their parent every 5 s, and have gone within 8 s of its death.
_FOR_THE_DRIVER, _FOR_KEEPERS = 1.0, 10.0
_IDLE_SLACK = 128 * MIB  # bookkeeping that no process is charged for
_DESKTOP_SLACK = GIB  # frame buffers, which belong to the kernel
_XORG_STUB = 32 * MIB  # Xorg takes a few MiB on every GPU, with a screen or without
_DESKTOP_PROGRAM = GIB
_WINDOW = 64 * MIB  # too little for a CUDA context; a laptop's second GPU draws such windows
_REMOTE_DESKTOP = "gnome-remote-de"  # it keeps a context for its video encoder
_SMALLEST_GHOST = 256 * MIB
_IDLE_MPS_SERVER = 256 * MIB  # it takes a few dozen, unless it is charged for unlisted clients


@record
class Usage:
    jobs: list[Client] = field(default_factory=list)
    testers: list[Client] = field(default_factory=list)  # gpudoctor's own kind
    dead: list[Client] = field(default_factory=list)  # exited, or stuck on the way out
    unexplained: int = 0  # used memory beyond what processes and the desktop account for
    unowned: bool = False  # every process is visible, so nothing live owns that memory
    desktop: bool = False
    leased: bool = False
    mps: bool = False
    caller: bool = False  # the process whose gate this check is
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


def ghost_patience(evidence: Evidence, target: Target, usage: Usage) -> float:
    """Seconds for which memory must stay to be a ghost."""
    may_have_keepers = bool(usage.dead) or any(ghost_keepers(evidence, target))
    return (
        _FOR_KEEPERS if evidence.request.outwaits_keepers and may_have_keepers else _FOR_THE_DRIVER
    )


def usage_of(evidence: Evidence, target: Target) -> Usage:
    host, listed = evidence.host, got(target.device.clients)
    has_display = bool(got(target.gpu.display))
    usage = Usage(desktop=host.wsl or has_display, leased=bool(target.device.leases))
    callers_entry = _callers_entry(evidence, target)
    for client in listed or []:
        if client is callers_entry:
            usage.caller = True
        else:
            _count(usage, client, has_died(evidence, target, client), has_display)
    memory = got(target.device.memory)
    # Windows and the kernel's page cache use such memory without being listed.
    if memory is None or host.wsl or host.tegra or target.gpu.shares_system_memory:
        usage.known = listed is not None
        return usage
    excess = memory.used - sum(client.memory or 0 for client in listed or [])
    if excess > _slack(evidence, memory, usage.desktop):
        usage.unexplained = excess
        # A live job's managed memory is charged to no process, so a job explains any amount.
        nobody_alive = not (usage.jobs or usage.testers or usage.mps or usage.caller)
        usage.unowned = excess > _SMALLEST_GHOST and nobody_alive and _all_are_listed(host, target)
    return usage


def _callers_entry(evidence: Evidence, target: Target) -> Client | None:
    """The gate's caller in NVML's list. If those PIDs are the host's, the first stands for it."""
    caller, listed = evidence.request.caller, got(target.device.clients) or []
    if evidence.pids_are_ours:
        return next((client for client in listed if client.pid == caller), None)
    context_nodes = {UVM_NODE, f"/dev/nvidia{target.gpu.minor}"}
    holders = evidence.host.all_holders
    if any(one.pid == caller and context_nodes <= set(one.mapped) for one in holders):
        return next((client for client in listed if client.kind == "compute"), None)
    return None


def is_only_a_server(client: Client, memory: int | None) -> bool:
    """An MPS server is no job, unless it is charged for clients that are not listed."""
    return client.is_mps_server and (memory or 0) <= _IDLE_MPS_SERVER


def _count(usage: Usage, client: Client, dead: bool, has_display: bool) -> None:
    usage.mps |= client.kind == "mps" or client.is_mps_server
    if is_only_a_server(client, client.memory):
        return
    if client.is_gpudoctor:
        usage.testers.append(client)
    elif dead:
        usage.dead.append(client)
    elif client.kind == "graphics" or _is_part_of_a_desktop(client, has_display):
        usage.desktop |= client.memory is None or client.memory > _XORG_STUB
    else:
        usage.jobs.append(client)


def _is_part_of_a_desktop(client: Client, has_display: bool) -> bool:
    """NVML lists compositors and browsers as compute processes, and so a job that draws too."""
    name = client.name or ""
    if is_display_server(name) or name == _REMOTE_DESKTOP:
        return True
    if not client.draws or client.memory is None or name.startswith(("python", "pt_", "ray::")):
        return False
    return client.memory <= (_DESKTOP_PROGRAM if has_display else _WINDOW)


def _slack(evidence: Evidence, memory: Memory, desktop: bool) -> int:
    """What an idle device may have in use."""
    holders = evidence.host.all_holders
    uvm_persists = any(holder.name == "nvidia-persiste" and holder.pins_uvm for holder in holders)
    slack = _DESKTOP_SLACK if desktop or uvm_persists else _IDLE_SLACK
    if memory.reserved is None:  # the driver's reservation is counted as used
        slack += max(512 * MIB, memory.total // 64)
    return slack


def _all_are_listed(host: Host, target: Target) -> bool:
    """Whether every process that could have memory there is listed, with its size."""
    listed = got(target.device.clients)
    if listed is None or not host.initial_pid_namespace:
        return False
    if target.instance and (target.instance.shares_memory or not host.root):
        return False
    return all(client.memory is not None for client in listed)
