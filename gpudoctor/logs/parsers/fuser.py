"""`fuser -v /dev/nvidia*`"""

from gpudoctor.model.host import Holder, HolderScan, Host
from gpudoctor.text.chunk import LogChunk

PHRASES = ("USER PID ACCESS COMMAND",)
_MOST_HOLDERS = 256
_FUSER = (
    r"(?P<node>/dev/nvidia[\w-]{0,12}):"
    r"|(?<![\w.+-])(?P<user>[\w.+-]{1,32})"
    r" +(?P<pid>\d{1,9}) +[Ff.][rc.]{2}[e.][m.] +(?P<name>[\w.:/-]{1,15})"
)


def read_fuser(chunk: LogChunk, host: Host) -> int:
    """Returns how many rows it found."""
    holders, node, rows = {holder.pid: holder for holder in host.all_holders}, None, 0
    for match, _ in chunk.find(_FUSER, ["/dev/nvidia"], reach=64):
        node = match["node"] or node
        if match["pid"] and node and len(holders) < _MOST_HOLDERS:
            pid, rows = int(match["pid"]), rows + 1
            holder = holders.setdefault(pid, Holder(pid, match["name"], match["user"]))
            holder.opened = sorted({*holder.opened, node})
    if holders:
        host.holders = HolderScan(list(holders.values()), False)
    return rows
