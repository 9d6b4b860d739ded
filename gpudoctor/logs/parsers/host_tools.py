"""What the kernel log, lspci, lsmod, fuser and the shell's prompt say about the host."""

import re
from collections import Counter

from gpudoctor.catalog.kernel_events import parse_line, pci_address
from gpudoctor.catalog.matching import Messages
from gpudoctor.logs.gpu_records import GpuRecord, GpuRecords
from gpudoctor.model.host import Holder, HolderScan, Host, LogLine, Module, PciGpu
from gpudoctor.model.readings import got
from gpudoctor.text.chunk import LogChunk
from gpudoctor.text.quote import Quote

PHRASES = (
    *(
        "NVRM",
        "nvswitch: SXid (PCI",
        "XidCriticalError",
        "detected Xid",
        "Encountered a global fatal error",
        "PM: suspend exit",
        "hibernation exit",
    ),
    *("disagrees about version", "nvidia: Unknown symbol", "nvidia: version magic"),
    *(
        "unsigned module loading",
        "NVIDIA Corporation",
        "USER PID ACCESS COMMAND",
        "Module Size Used by",
    ),
)
_MOST_OF_A_KIND, _MOST_KINDS, _MOST_HOLDERS = 2, 2000, 256
_KERNEL_SIGNS = (
    "nvrm:",
    "sxid(",
    "nvidia:",
    "nvidiauvm:",
    "pm:sus",
    "pm:hib",
    "lockdown:",
    "loadingof",
)
_LSPCI_SIGNS = (":nvidia", "acsctl:", "lnksta:")
_OPENINGS = r"NVRM:|nvidia-nvswitch\d*:|nvidia[\w-]{0,9}: |PM: |Lockdown: |Loading of "
# The code's comma shows which reading of a wrap is the right one.
_KERNEL = (
    rf"(?=[NnPL])(?=(?P<text>(?:{_OPENINGS}).{{0,400}}))"
    r"(?:(NVRM: +|\S{0,20} S)?Xid +\([\w:. -]{3,40}\): +\d{1,9},"
    r"|NVRM: +(GPU +[\w:.]{12,17} +(?:RmInitAdapter|rm_init_adapter"
    r"|GPU +has +fallen +off +the +bus)|API +mismatch)"
    rf"|{_OPENINGS})"
)
# An Xid that is only spoken of: by its aftermath, or by a device plugin or a monitor.
_REPORTED_XID = (
    r"(?P<pci>PCI:[\w:]{10})\): +45,.{0,90}?caused +by +previous +Xid +(?P<earlier>\d{1,3})\b"
    r"|(?:XidCriticalError: +Xid=|(?:[Dd]etected|[Ff]ound|[Cc]ritical)"
    r" +(?:XID|Xid)(?: +[Ee]rror)?[:= ]+"
    r"|(?:XID|Xid) +(?=\d+ +(?:error +)?(?:detected|occurred)))(?P<code>\d{1,3})\b"
)
_LSPCI = (
    r"(?P<address>(?:[0-9a-f]{4}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])"
    r" +(?P<device>[A-Z3][\w /-]{3,40}?)"
    r"(?: +\[\w{4}\])?: +(?P<nvidia>NVIDIA)?(?P<gone>[^:]{0,90}?(?:\[10de:\w{4}\] +)?\(rev +ff\))?"
    r"|Lnk(?P<link>Cap|Sta):\s*(?:Port +#\d+, +)?Speed +[^,]{1,30}, +Width +x(?P<width>\d\d?)\b"
    r"(?P<downgraded> +\(downgraded\))?"
    r"|Kernel +driver +in +use: +(?P<driver>nvidia|nouveau|vfio-pci|pci-stub|nova_core)"
    r"|(?P<unreadable>Unknown +header +type +7f)|(?P<acs>ACSCtl:\s*SrcValid\+)"
    r"|Region +[01]: +Memory +at +(?P<unplaced><unassigned>|<ignored>)"
)
_LSMOD = r"(?P<module>nvidia(?:_uvm|_drm|_modeset)?|nouveau) +\d{4,9} +(?P<uses>\d{1,5})"
_FUSER = (
    r"(?P<node>/dev/nvidia[\w-]{0,12}):"
    r"|(?<![\w.+-])(?P<user>[\w.+-]{1,32})"
    r" +(?P<pid>\d{1,9}) +[Ff.][rc.]{2}[e.][m.] +(?P<name>[\w.:/-]{1,15})"
)
_CONTAINER = re.compile(
    r"\w@(?:[0-9a-f]{12}|[\w-]{1,60}-(?:pod-\w+|[0-9a-f]{8,10}-\w{5})):|^\(container\)"
)


class HostTools:
    def __init__(self, host: Host, records: GpuRecords, messages: Messages) -> None:
        self._host, self._records, self._messages = host, records, messages
        self._kinds: Counter[object] = Counter()
        self.recognised = False

    def read(self, chunk: LogChunk) -> None:
        self._read_kernel_log(chunk)
        self._read_lspci(chunk)
        self._read_lsmod(chunk)
        self._read_fuser(chunk)
        if any(
            _CONTAINER.search(line[:120]) for line in chunk.raw if "@" in line or line[0] == "("
        ):
            self._host.container = "Docker"

    def _read_kernel_log(self, chunk: LogChunk) -> None:
        log = got(self._host.kernel_log) or []
        seen: set[str] = set()

        def keep(line: LogLine) -> None:
            if event := parse_line(line):
                kind = (event.kind, event.pci, event.code, event.nonfatal)
                self._kinds[kind] += 1
                self.recognised |= "nv" in line.text[:6].lower()
                if self._kinds[kind] <= _MOST_OF_A_KIND and len(log) < _MOST_KINDS:
                    log.append(line)

        for match, quote in chunk.find(_KERNEL, _KERNEL_SIGNS, reach=4):
            if match["text"][:120] in seen:  # a storm repeats itself
                continue
            seen.add(match["text"][:120])
            # A message's further lines say "NVRM:" again, and may hold what matters.
            text = re.split(
                r"(?<=.)(?:NVRM: +(?:Xid|GPU|The|loading)|nvidia-nvswitch)", match["text"]
            )[0]
            keep(LogLine(0.0, " ".join(text.split()), quote))
        for match, quote in chunk.find(_REPORTED_XID, ["xid"], reach=2):
            code = match["earlier"] or match["code"]
            if not any(f"): {int(code)}," in line.text for line in log):
                keep(LogLine(0.0, f"NVRM: Xid ({match['pci'] or ''}): {code}, ", quote))
        if log:
            self._host.kernel_log = log

    def _read_lspci(self, chunk: LogChunk) -> None:
        card, record, headed = None, GpuRecord(), False
        for match, quote in chunk.find(_LSPCI, _LSPCI_SIGNS, reach=150):
            if match["address"]:
                self._merge(record)
                card, record, headed = self._card(match, quote), GpuRecord(), True
                record.set("pci", card.address if card else None, quote)
            elif match["acs"]:
                self._messages.add("acs-on", quote)
            elif match["downgraded"] and not headed:
                self._messages.add("narrow-link", quote)
            elif card and match["link"]:
                record.set(
                    "max_width" if match["link"] == "Cap" else "width", match["width"], quote
                )
            elif card and match["driver"]:
                card.driver = match["driver"]
                if card.driver == "nouveau":
                    self._messages.add("rival-driver", quote)
            elif card:
                kind = "gpu-lost" if match["unreadable"] else "no-address-space"
                self._messages.add(kind, quote, card.address)
        self._merge(record)

    def _merge(self, record: GpuRecord) -> None:
        if "width" in record.values:
            self._records.merge(record)

    def _card(self, match: re.Match[str], quote: Quote) -> PciGpu | None:
        if not (match["nvidia"] and match["device"].startswith(("VGA", "3D"))):
            return None
        address = match["address"]
        card = PciGpu(pci_address(address if address.count(":") == 2 else f"0:{address}"))
        others = [one for one in got(self._host.pci) or [] if one.address != card.address]
        self._host.pci, self.recognised = [*others[:255], card], True
        if match["gone"]:
            self._messages.add("gpu-lost", quote, card.address)
        return card

    def _read_lsmod(self, chunk: LogChunk) -> None:
        for match, quote in chunk.find(_LSMOD, ["nvidia", "nouveau"], reach=1):
            loaded = {match["module"]: Module(use_count=int(match["uses"]))}
            self._host.modules, self.recognised = (got(self._host.modules) or {}) | loaded, True
            if match["module"] == "nouveau":
                self._messages.add("rival-driver", quote)

    def _read_fuser(self, chunk: LogChunk) -> None:
        holders, node = {holder.pid: holder for holder in self._host.all_holders}, None
        for match, _ in chunk.find(_FUSER, ["/dev/nvidia"], reach=64):
            node = match["node"] or node
            if match["pid"] and node and len(holders) < _MOST_HOLDERS:
                pid = int(match["pid"])
                holder = holders.setdefault(pid, Holder(pid, match["name"], match["user"]))
                holder.opened = sorted({*holder.opened, node})
        if holders:
            self._host.holders, self.recognised = HolderScan(list(holders.values()), False), True
