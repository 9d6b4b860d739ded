"""`lspci`, up to `-vvv`."""

import re

from gpudoctor.catalog.kernel_events import pci_address
from gpudoctor.catalog.matching import Messages
from gpudoctor.logs.gpu_records import GpuRecord, GpuRecords
from gpudoctor.model.host import Host, PciGpu
from gpudoctor.model.readings import got
from gpudoctor.text.chunk import LogChunk
from gpudoctor.text.quote import Quote

PHRASES = ("NVIDIA Corporation", "LnkSta: Speed", "ACSCtl: SrcValid")
_LSPCI_SIGNS = (":nvidia", "acsctl:", "lnksta:")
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


class Lspci:
    def __init__(self, host: Host, records: GpuRecords, messages: Messages) -> None:
        self._host, self._records, self._messages = host, records, messages
        self.finds = 0

    def read(self, chunk: LogChunk) -> None:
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
        self._host.pci = [*others[:255], card]
        self.finds += 1
        if match["gone"]:
            self._messages.add("gpu-lost", quote, card.address)
        return card
