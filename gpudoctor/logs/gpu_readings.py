"""A record of pasted values, as the readings that the live check would have taken."""

from contextlib import suppress
from itertools import count

from gpudoctor.logs.gpu_records import GpuRecord
from gpudoctor.model.gpu import (
    COMPUTE_EXCLUSIVE,
    COMPUTE_PROHIBITED,
    NVML_GPU_IS_LOST,
    POWER_BRAKE,
    Ecc,
    Fabric,
    Gpu,
    Memory,
    MigMode,
    NvLinks,
    PcieLink,
    RetiredPages,
    RowRemaps,
    Temperature,
)
from gpudoctor.model.readings import Unavailable
from gpudoctor.text.units import MIB

_CLOCK_BITS = {
    "idle": 0x1,
    "hw_slowdown": 0x8,
    "sw_thermal": 0x20,
    "hw_thermal": 0x40,
    "power_brake": POWER_BRAKE,
}
_RECOVERY = {"none": 0, "drainp2p": 3, "drainandreset": 4, "reset": 1, "reboot": 2}
_FABRIC = {"notstarted": 1, "inprogress": 2, "completed": 3}
# How nvidia-smi words the NVML errors that a failed registration leaves.
_FABRIC_ERRORS = {"timeout": 10, "insufficientres": 23, "notinready": 27, "unknown": 999}
_HEALTH_SHIFTS = {"route_recovery": 2, "route_unhealthy": 4, "access_recovery": 6}
_MISCONFIGURED = {
    "sysguid": 2,
    "chassis": 3,
    "partition": 4,
    "nvlinks": 5,
    "firmware": 6,
    "location": 7,
}
# The values that each reading rests on, so that a finding can quote their lines.
_SOURCES = {
    "memory": ("used", "free"),
    "clients": ("processes",),
    "compute_mode": ("compute_mode",),
    "mig_mode": ("mig", "mig_pending"),
    "mig_count": ("mig", "instances"),
    "pcie": ("width", "generation"),
    "fabric": ("route_unhealthy", "fabric_state", "fabric_status"),
    "nvlinks": ("links",),
    "recovery_action": ("recovery", "reset"),
    "answered": ("lost",),
}
_FLAGS = {
    "ecc": ("uncorrected",),
    "sram_threshold_exceeded": ("sram_threshold",),
    "repair_pending": ("repair",),
    "retired_pages": ("pages_pending",),
    "row_remaps": ("rows_pending", "rows_failed"),
    "clock_reasons": ("power_brake", "hw_thermal", "sw_thermal", "hw_slowdown"),
}


def make_gpus(records: list[GpuRecord]) -> list[Gpu]:
    """One that the text does not number, or numbers as it does another, gets a spare index."""
    numbered: dict[int | None, GpuRecord] = {}
    for record in records:
        numbered.setdefault(record.number("index"), record)
    spare = (number for number in count() if number not in numbered)
    gpus = []
    for record in records:
        index, gpu = record.number("index"), _make_gpu(record)
        gpu.numbered = index is not None and numbered[index] is record
        gpu.index = index if index is not None and gpu.numbered else next(spare)
        gpus.append(gpu)
    return sorted(gpus, key=lambda gpu: gpu.index)


def _make_gpu(record: GpuRecord) -> Gpu:
    values = record.values
    gpu = Gpu(values.get("uuid"), values.get("name"), pci=values.get("pci"), answered=True)
    if record.is_on("lost"):
        gpu.answered = Unavailable("lost", "GPU is lost", NVML_GPU_IS_LOST)
    _read_use(record, gpu)
    _read_modes(record, gpu)
    _read_faults(record, gpu)
    _read_state(record, gpu)
    named = {**_SOURCES, **{k: tuple(filter(record.is_on, v)) for k, v in _FLAGS.items()}}
    named |= {name: (name,) for name in record.quotes if name.startswith("pid ")}
    named["clock_reasons"] += ("clock_bits",)
    quotes = {
        k: [record.quotes[n] for n in names if n in record.quotes] for k, names in named.items()
    }
    gpu.quotes = {reading: list(dict.fromkeys(found)) for reading, found in quotes.items() if found}
    return gpu


def _word(record: GpuRecord, name: str) -> str:
    return record.values.get(name, "").lower().replace(" ", "")


def _read_use(record: GpuRecord, gpu: Gpu) -> None:
    total, used, free, reserved = map(record.number, ("total", "used", "free", "reserved"))
    if total is None and used is not None and free is not None:
        total = used + free
    if used is None and total is not None and free is not None:
        used = total - free
    if total and used is not None:
        free = max(0, total - used - (reserved or 0))
        gpu.memory = Memory(total * MIB, used * MIB, free * MIB, reserved and reserved * MIB)
    if record.clients is not None:
        gpu.clients = record.clients
    if (utilisation := record.number("utilisation")) is not None:
        gpu.utilisation = utilisation
    if "display" in record.values:
        gpu.display = record.is_on("display")


def _read_modes(record: GpuRecord, gpu: Gpu) -> None:
    if mode := _word(record, "compute_mode"):
        modes = {"e": COMPUTE_EXCLUSIVE, "p": COMPUTE_PROHIBITED}
        gpu.compute_mode = 0 if mode.startswith("err") else modes.get(mode[0], 0)
    if "mig" in record.values or record.mig:
        current = record.is_on("mig") or bool(record.mig)
        known = _word(record, "mig_pending") in ("enabled", "disabled")
        gpu.mig_mode = MigMode(current, record.is_on("mig_pending") if known else current)
        if current and record.mig is not None:
            gpu.mig, gpu.mig_count = list(record.mig.values()), len(record.mig)


def _read_faults(record: GpuRecord, gpu: Gpu) -> None:
    has = record.values.__contains__
    if (uncorrected := record.number("uncorrected")) is not None:
        gpu.ecc = Ecc(0, uncorrected)
    if has("sram_threshold"):
        gpu.sram_threshold_exceeded = record.is_on("sram_threshold")
    if has("repair"):
        gpu.repair_pending = record.is_on("repair")
    if has("pages_pending"):
        gpu.retired_pages = RetiredPages(0, record.is_on("pages_pending"))
    if has("rows_pending") or has("rows_failed"):
        gpu.row_remaps = RowRemaps(0, 0, record.is_on("rows_pending"), record.is_on("rows_failed"))
        gpu.row_remaps.banks_low = record.number("banks_low") or 0
        gpu.row_remaps.banks_spent = record.number("banks_spent") or 0
    gpu.unrepairable_memory = record.is_on("unrepairable")
    asked = (code for word, code in _RECOVERY.items() if word in _word(record, "recovery"))
    if (action := next(asked, None)) is not None or has("reset"):
        gpu.recovery_action = action or int(record.is_on("reset"))


def _read_state(record: GpuRecord, gpu: Gpu) -> None:
    if any(name in record.values for name in _CLOCK_BITS):
        gpu.clock_reasons = sum(bit for name, bit in _CLOCK_BITS.items() if record.is_on(name))
    with suppress(ValueError):
        gpu.clock_reasons = int(_word(record, "clock_bits"), 16) & 0xFFFF
    if (heat := record.number("temperature")) is not None:
        gpu.temperature = Temperature(heat, record.number("slowdown"), None)
    link = [record.number(n) or 0 for n in ("generation", "width", "max_generation", "max_width")]
    if any(link):
        gpu.pcie = PcieLink(link[0], link[1], link[2], link[3], None)
    if state := _FABRIC.get(_word(record, "fabric_state")):
        status = _word(record, "fabric_status")
        gpu.fabric = Fabric(state, next((n for w, n in _FABRIC_ERRORS.items() if w in status), 0))
        gpu.fabric.health = _fabric_health(record)
    elif health := _fabric_health(record):
        gpu.fabric = Fabric(_FABRIC["completed"], 0, health)
    if links := record.links:
        up, down = ([n for n in links if links[n] == is_up] for is_up in (True, False))
        gpu.nvlinks = NvLinks(up, down, None)


def _fabric_health(record: GpuRecord) -> int:
    """The fabric's health, as the bit mask of nvml.h."""
    mask = sum(1 << shift for name, shift in _HEALTH_SHIFTS.items() if record.is_on(name))
    mask += _word(record, "fabric_bandwidth") == "degraded"
    said = _word(record, "fabric_configuration")
    return mask + (next((n for w, n in _MISCONFIGURED.items() if w in said), 0) << 8)
