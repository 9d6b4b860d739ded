"""A saved report's evidence, with what logs and pastes add to it."""

from dataclasses import replace

from gpudoctor.logs.seen_before import unseen_lines, unseen_messages
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.gpu import COMPUTE_PROHIBITED, POWER_BRAKE, ROUTE_UNHEALTHY, SLOWDOWNS, Gpu
from gpudoctor.model.host import Host
from gpudoctor.model.logs import LogEvidence
from gpudoctor.model.readings import got
from gpudoctor.model.request import Request
from gpudoctor.model.results import ActiveTest
from gpudoctor.text.units import MIB

_HEALTH = (
    "ecc",
    "row_remaps",
    "retired_pages",
    "clock_reasons",
    "temperature",
    "fabric",
    "pcie",
    "nvlinks",
)
_USE = ("memory", "clients", "utilisation")
_IN_USE = 256 * MIB


def merge_into(saved: Evidence, pasted: Evidence) -> None:
    assert pasted.text is not None
    read, brought = got(saved.host.kernel_log) or [], got(pasted.host.kernel_log) or []
    pasted.text.messages = unseen_messages(pasted.text.messages, read)
    if new := unseen_lines(brought, read):
        saved.host.kernel_log = read + new
    saved.text = _joined(saved.text, pasted.text)
    _merge_host(saved.host, pasted.host)
    for name in ("version", "cuda_version"):
        _fill(saved.driver, pasted.driver, name)
    known = list(saved.gpus)
    for gpu in pasted.gpus:
        if own := _counterpart(gpu, known):
            _merge_gpu(own, gpu, saved.request)
        else:
            gpu.numbered, gpu.index = False, 1 + max((one.index for one in saved.gpus), default=0)
            for target in gpu.targets:
                target.device.test = ActiveTest("skip", "it is only in the text")
            saved.gpus.append(gpu)


def _joined(earlier: LogEvidence | None, later: LogEvidence) -> LogEvidence:
    if earlier is None:
        return replace(later, alone=False)
    return LogEvidence(
        sources=earlier.sources + later.sources,
        lines=earlier.lines + later.lines,
        alone=earlier.alone,
        recognised=earlier.recognised or later.recognised,
        cut_short=earlier.cut_short + later.cut_short,
        unread_reports=earlier.unread_reports + later.unread_reports,
        messages=earlier.messages + [one for one in later.messages if one not in earlier.messages],
        allocations=earlier.allocations + later.allocations,
        endings=earlier.endings + later.endings,
        unread=earlier.unread + later.unread,
        standings=earlier.standings + later.standings,
        dumps=earlier.dumps + later.dumps,
        failure=later.failure or earlier.failure,
        complaint=later.complaint or earlier.complaint,
        last_line=later.last_line or earlier.last_line,
        passed_over=earlier.passed_over + later.passed_over,
        passed_over_count=earlier.passed_over_count + later.passed_over_count,
        bystanders=earlier.bystanders + later.bystanders,
    )


def _merge_host(own: Host, pasted: Host) -> None:
    for name in ("modules", "pci", "holders"):
        _fill(own, pasted, name)
    _merge_ports(own, pasted)


def _merge_ports(own: Host, pasted: Host) -> None:
    """The check knows each adapter's role. The paste may be of when a port was down."""
    ours, theirs = got(own.rdma), got(pasted.rdma)
    if _fill(own, pasted, "rdma") or not (ours and theirs):
        return
    down = {
        (adapter.name, port.number): port
        for adapter in theirs.adapters
        for port in adapter.ports
        if port.state != "ACTIVE"
    }
    for adapter in ours.adapters:
        adapter.ports = [
            down.get((adapter.name, port.number), port) if port.state == "ACTIVE" else port
            for port in adapter.ports
        ]


def _fill(own: object, pasted: object, name: str) -> bool:
    """Returns whether only the paste had that reading."""
    lacks = got(getattr(own, name)) is None and got(getattr(pasted, name)) is not None
    if lacks:
        setattr(own, name, getattr(pasted, name))
    return lacks


def _counterpart(gpu: Gpu, known: list[Gpu]) -> Gpu | None:
    for other in known:
        if gpu.uuid and other.uuid:
            same = gpu.uuid == other.uuid
        elif gpu.pci and other.pci:
            same = gpu.pci == other.pci
        else:
            same = gpu.index == other.index if gpu.numbered and other.numbered else len(known) == 1
        if same:
            return other
    return None


def _merge_gpu(own: Gpu, pasted: Gpu, request: Request) -> None:
    taken = [name for name in _HEALTH if _fill(own, pasted, name)]
    # A fault in the paste is kept, since a clean reading from another time does not disprove it.
    taken += sorted({name for name, _ in _faults(pasted) - _faults(own)})
    if "clock_reasons" in taken and got(pasted.temperature) is not None:
        taken.append("temperature")
    if "mig_count" in taken:
        taken += ["mig_mode", "mig"]
    if pasted.unrepairable_memory:
        taken.append("unrepairable_memory")
    if pasted.lost:
        taken.append("answered")
    if _shows_more_use(own, pasted) and not (request.require_idle or request.min_free):
        taken += [*_USE, *(name for name in pasted.quotes if name.startswith("pid "))]
    for name in taken:
        if hasattr(own, name):
            setattr(own, name, getattr(pasted, name))
        if name in pasted.quotes:
            own.quotes[name] = pasted.quotes[name]


def _faults(gpu: Gpu) -> set[tuple[str, str]]:
    """Each reading that shows something wrong, and what."""
    ecc, rows, pages = got(gpu.ecc), got(gpu.row_remaps), got(gpu.retired_pages)
    mode, fabric, link = got(gpu.mig_mode), got(gpu.fabric), got(gpu.pcie)
    reasons = got(gpu.clock_reasons) or 0
    signs = {
        ("ecc", "uncorrected"): ecc and ecc.uncorrected,
        ("sram_threshold_exceeded", ""): got(gpu.sram_threshold_exceeded),
        ("repair_pending", ""): got(gpu.repair_pending),
        ("recovery_action", ""): got(gpu.recovery_action),
        ("retired_pages", "pending"): pages and pages.pending,
        ("row_remaps", "pending"): rows and rows.pending,
        ("row_remaps", "failed"): rows and rows.failed,
        ("row_remaps", "few spares"): rows and (rows.banks_low or rows.banks_spent),
        ("clock_reasons", "slowdown"): reasons & SLOWDOWNS,
        ("clock_reasons", "power brake"): reasons & POWER_BRAKE,
        ("compute_mode", "prohibited"): got(gpu.compute_mode) == COMPUTE_PROHIBITED,
        ("mig_mode", "pending"): mode and mode.current != mode.pending,
        ("mig_count", "none"): gpu.partitioned and got(gpu.mig_count) == 0,
        ("fabric", "unregistered"): fabric and fabric.state and not fabric.is_registered,
        ("fabric", "route"): fabric and fabric.health & ROUTE_UNHEALTHY,
        ("pcie", "narrow"): link and link.width < link.max_width and not got(gpu.pcie_loaded),
    }
    return {sign for sign, shows in signs.items() if shows}


def _shows_more_use(own: Gpu, pasted: Gpu) -> bool:
    """A check made after a job has died finds the card empty, which explains nothing."""
    ours, theirs = got(own.memory), got(pasted.memory)
    return bool(theirs and theirs.used > _IN_USE and (ours is None or ours.used <= _IN_USE))
