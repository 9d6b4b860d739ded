"""`lsmod`"""

from gpudoctor.catalog.matching import Messages
from gpudoctor.model.host import Host, Module
from gpudoctor.model.readings import got
from gpudoctor.text.chunk import LogChunk

PHRASES = ("Module Size Used by",)
_LSMOD = r"(?P<module>nvidia(?:_uvm|_drm|_modeset)?|nouveau) +\d{4,9} +(?P<uses>\d{1,5})"


def read_lsmod(chunk: LogChunk, host: Host, messages: Messages) -> int:
    """Returns how many modules it found."""
    rows = list(chunk.find(_LSMOD, ["nvidia", "nouveau"], reach=1))
    for match, quote in rows:
        loaded = {match["module"]: Module(use_count=int(match["uses"]))}
        host.modules = (got(host.modules) or {}) | loaded
        if match["module"] == "nouveau":
            messages.add("rival-driver", quote)
    return len(rows)
