"""The kernel's lines about GPUs and the node's other parts, from dmesg, journalctl or syslog."""

import re

from gpudoctor.catalog.kernel_events import LINK_CHANGES, Event, link_drops, parse_line
from gpudoctor.logs.parser import Found, Parser
from gpudoctor.model.host import LogLine
from gpudoctor.text.chunk import LogChunk
from gpudoctor.text.quote import Quote
from gpudoctor.text.signs import Mark

_MOST_KINDS, _MOST_OF_A_KIND = 500, 12
_OF_THE_DRIVER = r"NVRM:|nvidia-nvswitch\d*:|nvidia[\w-]{0,9}: |PM: |Lockdown: |Loading of "
_OF_THE_NODE = r"mlx5_core +0|pcieport +0|EDAC +MC|mce: |\{\d+\}\[Hardware|nvme +nvme"
# The comma after the code shows how a wrapped line should be joined.
_LINE = (
    rf"(?=[NnPLmpE{{])(?=(?P<text>(?:{_OF_THE_DRIVER}|{_OF_THE_NODE}).{{0,400}}))"
    r"(?:(NVRM: +|\S{0,20} S)?Xid +\([\w:. -]{3,40}\): +\d{1,9},"
    r"|NVRM: +(GPU +[\w:.]{12,17} +(?:RmInitAdapter|rm_init_adapter"
    r"|GPU +has +fallen +off +the +bus)|API +mismatch)"
    rf"|{_OF_THE_DRIVER}|{_OF_THE_NODE})"
)
_LINE_SIGNS = (
    *("Xid (", "fallen off", "InitAdapter", "global fatal", "API mismatch", "disagrees about"),
    *("Unknown symbol", "version magic", "Lockdown:", "Loading of module", "Loading of unsigned"),
    *("not supported by", "NVIDIA open", "supported through", "Legacy drivers", "NVRM: loading"),
    *("PM: sus", "PM: hib", "mlx5_core", "PCIe Bus Error", "EDAC MC", "Hardware Error]:"),
    *("hardware memory", "nvme nvme"),
)
# A message of the driver's says "NVRM:" again on its further lines, which may hold what matters.
_NEXT_MESSAGE = re.compile(
    rf"NVRM: +(?:Xid|GPU|The|loading)|nvidia-nvswitch|nvidia +0|{_OF_THE_NODE}"
)
# An Xid that is only spoken of: by its aftermath, or by a device plugin or a monitor.
_REPORTED_XID = (
    r"(?P<pci>PCI:[\w:]{10})\): +45,.{0,90}?caused +by +previous +Xid +(?P<earlier>\d{1,3})\b"
    r"|(?:XidCriticalError: +Xid=|(?:[Dd]etected|[Ff]ound|[Cc]ritical)"
    r" +(?:XID|Xid)(?: +[Ee]rror)?[:= ]+"
    r"|(?:XID|Xid) +(?=\d+ +(?:error +)?(?:detected|occurred)))(?P<code>\d{1,3})\b"
)
_XID_SIGNS = (Mark("Xid"), Mark("XID"))


class KernelLines(Parser):
    signs, reads_listings = (*_LINE_SIGNS, *_XID_SIGNS), False

    def __init__(self, found: Found) -> None:
        super().__init__(found)
        # Of each kind the first and the latest few, each with its place in the order.
        self._kept: dict[object, list[tuple[int, Event, LogLine]]] = {}
        self._count, self._xids, self._is_full = 0, set[int | None](), False

    def read(self, chunk: LogChunk) -> None:
        for match, quote in chunk.find(_LINE, _LINE_SIGNS, reach=4):
            following = _NEXT_MESSAGE.search(match["text"], 1)
            self._keep(match["text"][: following and following.start()], quote)
        for match, quote in chunk.find(_REPORTED_XID, _XID_SIGNS, reach=2):
            if int(code := match["earlier"] or match["code"]) not in self._xids:
                self._keep(f"NVRM: Xid ({match['pci'] or ''}): {code}, ", quote)

    def _keep(self, text: str, quote: Quote) -> None:
        line = LogLine(0.0, " ".join(text.split()), quote)
        if not (event := parse_line(line)):
            return
        if event.likeness not in self._kept and len(self._kept) >= _MOST_KINDS:
            if not self._is_full:
                why = f"the kernel's lines are of over {_MOST_KINDS} kinds; give one machine's"
                self.found.note_unread(quote, why)
            self._is_full = True
            return
        kept = self._kept.setdefault(event.likeness, [])
        if len(kept) == _MOST_OF_A_KIND:
            del kept[1]
            kept[0][2].repeats += 1
        self._count += 1
        kept.append((self._count, event, line))
        self._xids.add(event.code)
        self.found.about_gpus += _is_telling(event, [one for _, one, _ in kept])

    def finish(self) -> None:
        if entries := sorted(entry for kept in self._kept.values() for entry in kept):
            self.found.host.kernel_log = [line for _, _, line in entries]


def _is_telling(event: Event, its_like: list[Event]) -> bool:
    """Whether it is NVIDIA's own, or something that a good machine would not log."""
    if not event.is_the_nodes:
        return event.text.lower().startswith("nv")
    if event.kind in LINK_CHANGES:
        return event in link_drops(its_like)
    if event.kind == "aer-corrected":
        return event.text.startswith("mlx5")
    return event.kind != "slot-power"
