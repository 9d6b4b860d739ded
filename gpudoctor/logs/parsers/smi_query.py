"""`nvidia-smi -q` and `-q -x`, whole or as the fragments that grep leaves."""

import re

from gpudoctor.logs.gpu_records import PCI, GpuRecord, make_client, whole_number
from gpudoctor.logs.parser import Found, Parser
from gpudoctor.model.gpu import Memory, MigInstance
from gpudoctor.model.readings import got
from gpudoctor.text.chunk import LogChunk
from gpudoctor.text.quote import Quote
from gpudoctor.text.signs import Mark
from gpudoctor.text.units import MIB

# Each heading and label as the text has it, then as the XML has it.
_SECTIONS = {
    "MIG Mode|mig_mode": "mig",
    "MIG Device|mig_device": "instance",
    "Shared BAR1 Memory|BAR1 Memory|process_info": "other",
    "FB Memory Usage|fb_memory_usage": "memory",
    "Utilization|utilization": "utilisation",
    "Volatile|volatile": "volatile",
    "Single Bit|single_bit": "corrected",
    "Double Bit|double_bit": "double",
    "Retired Pages|retired_pages": "pages",
    "Remapped Rows|remapped_rows": "rows",
    "PCIe Generation|pcie_gen": "generation",
    "Link Width|link_widths": "width",
    "Fabric|fabric": "fabric",
    "Aggregate|aggregate|BAR1 Memory Usage|bar1_memory_usage|Protected Memory Usage|Driver Model"
    "|cc_protected_memory_usage|ECC Mode|Operation Mode|Encryption Mode|Bridge Chip"
    "|Encoder Stats|Temperature": "other",
}
_LABELS = {
    ("", "Driver Version|driver_version"): "driver",
    ("", "CUDA Version|cuda_version"): "cuda",
    ("", "Attached GPUs|attached_gpus"): "attached",
    ("", "Product Name|product_name"): "name",
    ("", "GPU UUID|uuid"): "uuid",
    ("", "Display Active|display_active"): "display",
    ("", "Compute Mode|compute_mode"): "compute_mode",
    ("", "GPU Recovery Action|gpu_recovery_action"): "recovery",
    ("", "Reset Required|reset_required"): "reset",
    ("", "Idle|clocks_event_reason_gpu_idle|clocks_throttle_reason_gpu_idle"): "idle",
    **{
        ("", f"{label}|clocks_event_reason_{tag}|clocks_throttle_reason_{tag}"): name
        for label, tag, name in (
            ("HW Slowdown", "hw_slowdown", "hw_slowdown"),
            ("HW Thermal Slowdown", "hw_thermal_slowdown", "hw_thermal"),
            ("SW Thermal Slowdown", "sw_thermal_slowdown", "sw_thermal"),
            ("HW Power Brake Slowdown", "hw_power_brake_slowdown", "power_brake"),
        )
    },
    ("", "SRAM Threshold Exceeded|sram_threshold_exceeded"): "sram_threshold",
    (
        "",
        "Channel Repair Pending|TPC Repair Pending|channel_repair_pending|tpc_repair_pending",
    ): "repair",
    ("", "Pending Page Blacklist|pending_blacklist|pending_retirement"): "pages_pending",
    ("", "Remapping Failure Occurred|remapped_row_failure"): "rows_failed",
    ("", "GPU Current Temp|gpu_temp"): "temperature",
    ("", "GPU Slowdown Temp|gpu_temp_slow_threshold"): "slowdown",
    ("", "Accounting Mode|accounting_mode"): "past_instances",
    ("instance", "Index|index"): "slot",
    ("", "GPU Instance ID|GPU instance ID|gpu_instance_id"): "gpu_instance",
    ("", "Compute Instance ID|Compute instance ID|compute_instance_id"): "compute_instance",
    ("", "Process ID|pid"): "pid",
    ("process", "Type|type"): "kind",
    ("process", "Name|process_name"): "program",
    ("process", "Used GPU Memory|used_memory"): "process_memory",
    ("mig", "Current|current_mig"): "mig",
    ("mig", "Pending|pending_mig"): "mig_pending",
    ("pages", "Pending"): "pages_pending",
    ("rows", "Pending|remapped_row_pending"): "rows_pending",
    ("rows", "Low|row_remapper_histogram_low"): "banks_low",
    ("rows", "None|row_remapper_histogram_none"): "banks_spent",
    ("", "Unrepairable Memory|unrepairable_memory"): "unrepairable",
    ("start", "Pending"): "rows_pending",
    ("memory", "Total|total"): "total",
    ("memory", "Reserved|reserved"): "reserved",
    ("memory", "Used|used"): "used",
    ("utilisation", "Gpu|GPU|gpu_util"): "utilisation",
    (
        "volatile",
        "DRAM Uncorrectable|SRAM Uncorrectable|SRAM Uncorrectable Parity|SRAM Uncorrectable SEC-DED"
        "|dram_uncorrectable|sram_uncorrectable|sram_uncorrectable_parity|sram_uncorrectable_secded",
    ): "uncorrected",
    ("volatile double", "Total|total"): "uncorrected",
    ("generation", "Max|max_link_gen"): "max_generation",
    ("generation", "Current|current_link_gen"): "generation",
    ("width", "Max|max_link_width"): "max_width",
    ("width", "Current|current_link_width"): "width",
    ("fabric", "State|state"): "fabric_state",
    ("fabric", "Status|status"): "fabric_status",
    ("", "Route Unhealthy|route_unhealthy"): "route_unhealthy",
    ("", "Route Recovery in progress|route_recovery_in_progress"): "route_recovery",
    ("", "Access Timeout Recovery|access_timeout_recovery"): "access_recovery",
    ("", "Incorrect Configuration|incorrect_configuration"): "fabric_configuration",
    ("fabric", "Bandwidth|bandwidth"): "fabric_bandwidth",
}
_SECTION_OF = {word: name for words, name in _SECTIONS.items() for word in words.split("|")}
_NAME_OF = {
    (part, word): name for (part, words), name in _LABELS.items() for word in words.split("|")
}
# Later ones are of something else.
_ONLY_FIRST = ("generation", "max_generation", "total", "used", "reserved", "uuid", "name")
_OF_AN_INSTANCE = ("slot", "gpu_instance", "compute_instance", "total", "used", "reserved")
_MOST_IN_A_LISTING = 64
_VALUE = (
    r"\[?(?:GPU requires reset|GPU is lost|Unknown Error|Not Active|Active|Yes|No(?:ne|t Started)?"
    r"|Enabled|Disabled|N/A|Default|Prohibited|Exclusive[_ ]Process|In Progress|Completed|Success"
    r"|True|False|Full|Degraded"
    r"|(?:GPU |Node )?Re(?:set|boot)|Drain (?:P2P|and "
    r"Reset)|GPU-[0-9a-f-]{36}|[CGM](?:\+[CG])?(?= )"
    r"|\d[\d.]{0,14}(?: *(?:MiB|us|C(?!UDA)|%)|x)?)\]?"
)


def _any_of(words: list[str]) -> str:
    return "|".join(word.replace(" ", " +") for word in sorted(set(words), key=len, reverse=True))


_WORDS = [word for _, word in _NAME_OF]
_TEXT = (
    rf"(?=[A-Z])(?:GPU +(?P<pci>{PCI})(?![:\w])"
    rf"|(?P<label>{_any_of([w for w in _WORDS if w[0].isupper()])}) *: *"
    rf"(?P<value>{_VALUE}|[^ :](?:[^ :]| (?! )){{0,60}})"
    rf"|(?P<section>{_any_of([w for w in _SECTION_OF if w[0].isupper()])})(?! *(?:ECC *)?:))"
)
_XML = (
    rf"""<(?:gpu +id *= *["'](?P<pci>{PCI})|(?P<root>/?nvidia_smi_log)[ >]"""
    rf"|(?P<label>{_any_of([w for w in _WORDS if w[0].islower()])})(?: [^<>]{{0,80}})?>"
    r"\s*(?:<!--.{0,200}?-->|<!\[CDATA\[)?(?P<value>[^<]{0,300}?)(?:\]\]>)?\s*</"
    rf"|(?P<section>{_any_of([w for w in _SECTION_OF if w[0].islower()])})(?: [^<>]{{0,80}})?>)"
)
_SIGNS = (
    *(
        "NVSMI LOG",
        "Attached GPUs",
        "Remapped Row",
        "Remapping Failure",
        "Slowdown:",
        Mark("_slowdown>"),
    ),
    *("FB Memory Usage", "Uncorrectable:", "MIG Mode", "Pending Page", "Recovery Action"),
    *("Reset Required", "Threshold Exceeded", "Link Width", "Fabric State", "Double Bit"),
    *("Compute Mode", "Product Name", "Process ID:", "process_info", "Route Unhealthy"),
    *("nvidia_smi_log", "Unrepairable Memory", "Used GPU Memory", "Repair Pending"),
)


class SmiQueries(Parser):
    signs = _SIGNS

    def __init__(self, found: Found) -> None:
        super().__init__(found)
        self._records = found.records
        self._listing: list[GpuRecord] = []
        self._attached: int | None = None
        self._section = "start"
        self._instance: dict[str, str] | None = None  # the values of the one that is being read
        self._process: dict[str, str] = {}
        self._open_xml: Quote | None = None  # the start of a document whose end has not come

    def read(self, chunk: LogChunk) -> None:
        for pattern in (_TEXT, _XML) if any("</" in line for line in chunk.lines) else (_TEXT,):
            for match, quote in chunk.find(pattern, _SIGNS, reach=150):
                if match["pci"]:
                    self._begin_gpu().set("pci", match["pci"], quote)
                elif match["section"]:
                    self._enter(_SECTION_OF[" ".join(match["section"].split())])
                elif match["label"]:
                    self._keep(" ".join(match["label"].split()), match["value"].strip(), quote)
                else:
                    self._open_xml = None if "/" in match["root"] else quote

    def end_of_file(self) -> None:
        self._end_listing()
        if self._open_xml:
            self.found.note_unread(self._open_xml, "the XML that begins there is cut short")
            self._open_xml = None

    def _end_listing(self) -> None:
        """A GPU's number is known only where the listing is whole."""
        self._end_instance()
        for index, record in enumerate(self._listing):
            if len(self._listing) == self._attached and "pci" in record.quotes:
                record.set("index", str(index), record.quotes["pci"])
            if record.values.keys() - {"pci", "index"} or record.clients:
                self._records.merge(record)
        self._listing, self._attached = [], None

    @property
    def _record(self) -> GpuRecord:
        return self._listing[-1] if self._listing else self._begin_gpu()

    def _begin_gpu(self) -> GpuRecord:
        self._end_instance()
        if len(self._listing) > _MOST_IN_A_LISTING:
            self._end_listing()
        self._listing.append(GpuRecord())
        self._section = "start"
        return self._listing[-1]

    def _enter(self, section: str) -> None:
        if section == "instance" and self._listing:
            self._end_instance()
            self._instance = {}
        is_nested = self._section.startswith("volatile") and section in ("corrected", "double")
        self._section = f"volatile {section}" if is_nested else section

    def _end_instance(self) -> None:
        values, self._instance = self._instance or {}, None
        slot, gpu_instance, compute_instance, total, used, reserved = (
            whole_number(values.get(name, "")) for name in _OF_AN_INSTANCE
        )
        if slot is None or slot > _MOST_IN_A_LISTING:
            return
        instance = MigInstance(
            slot=slot, gpu_instance=gpu_instance, compute_instance=compute_instance
        )
        if total and used is not None:
            instance.memory = Memory(
                total * MIB, used * MIB, max(0, total - used) * MIB, reserved and reserved * MIB
            )
        self._record.mig = (self._record.mig or {}) | {slot: instance}

    def _keep(self, label: str, value: str, quote: Quote) -> None:
        name = _NAME_OF.get((self._section, label)) or _NAME_OF.get(("", label))
        if name in ("driver", "cuda"):
            if re.fullmatch(r"[\d.]{3,12}", value):
                self._records.driver[name] = value
        elif name == "attached":
            self._end_listing()
            self._attached = whole_number(value)
        elif self._instance is not None and name in _OF_AN_INSTANCE:
            self._instance.setdefault(name, value)
        elif name == "past_instances":
            self._end_instance()
            if self._record.is_on("mig") and self._record.mig is None:
                self._record.mig = {}
        elif name:
            self._note(self._record, name, value, quote)

    def _note(self, record: GpuRecord, name: str, value: str, quote: Quote) -> None:
        if "requires reset" in value or "is lost" in value:
            record.set("reset" if "reset" in value else "lost", "Yes", quote)
        elif name in ("gpu_instance", "compute_instance", "pid", "kind", "program"):
            self._process[name] = value
            self._section = "process" if name == "pid" else self._section
        elif name == "process_memory":
            self._add_process(record, value, quote)
        elif name.endswith("_pending") and name != "mig_pending" and value not in ("Yes", "No"):
            return
        # From R580, counters of time have the same labels as the clock reasons.
        elif not value.endswith("us") and not (name in _ONLY_FIRST and name in record.values):
            record.set(name, value, quote)

    def _add_process(self, record: GpuRecord, memory: str, quote: Quote) -> None:
        facts, self._process = self._process, {}
        pid, *place = (
            whole_number(facts.get(n, "")) for n in ("pid", "gpu_instance", "compute_instance")
        )
        if pid is None:
            return
        client = make_client(
            pid, facts.get("kind", "C"), facts.get("program", ""), whole_number(memory)
        )
        record.add_client(client, quote)
        for instance in (record.mig or {}).values():
            if [instance.gpu_instance, instance.compute_instance] == place:
                instance.clients = [*(got(instance.clients) or [])[:255], client]
