"""Asking NCCL's RAS for its status, on a socket that the job itself holds and on no other."""

import os
import re
import socket
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from gpudoctor.collectives.ras_json import read_json
from gpudoctor.collectives.ras_text import read_text as read_status
from gpudoctor.model.collectives import Standing
from gpudoctor.probes.jobs.lineage import variables
from gpudoctor.probes.records import RasReply
from gpudoctor.system.procfs import process, read_text
from gpudoctor.workers.server import calling

LARGEST_REPLY = 128 << 20
_USUAL_PORT = 28028
_LISTENING = "0A"
_TRIES, _GREETING = 16, 0.5  # every rank of every job may listen on one port


class _NotAsked(Exception):
    pass


class _Socket(NamedTuple):
    family: socket.AddressFamily
    host: str
    port: int
    peer_port: int
    listens: bool
    inode: str


def ask(reply: RasReply, pids: list[int], known_as: list[int], seconds: float) -> None:
    """`known_as` has the PIDs that the processes have in their own namespace."""
    calling("asking NCCL's RAS")
    try:
        standing = _parse(_status(pids, time.monotonic() + seconds), {*pids, *known_as})
    except _NotAsked as error:
        reply.why = str(error)
    except OSError as error:
        reply.why = f"NCCL's RAS did not answer: {error.strerror or error}"
        reply.is_silent = True
    else:
        for rank in standing.culprits:
            rank.local = _is_local(rank.host)
        reply.standing = standing


def _parse(text: str, pids: set[int]) -> Standing:
    try:
        if not text.lstrip().startswith("{"):
            return read_status(text)
        standing, named = read_json(text)
    except ValueError:
        raise _NotAsked("the reply of NCCL's RAS is damaged") from None
    if named and named.isdisjoint(pids):
        raise _NotAsked("NCCL's RAS answered for another job")
    return standing


def _status(pids: list[int], until: float) -> str:
    own, ports = _inodes(pids), set(map(_port, pids))
    listeners = [one for one in _sockets(ports) if one.listens]
    ours = [one for one in listeners if one.inode in own]
    if not ours:
        is_apart = any(one.inode in own for one in _sockets(ports, str(pids[0])))
        if is_apart:
            raise _NotAsked("NCCL's RAS is on its container's network; run this in there")
        raise _NotAsked("it holds no socket of NCCL's RAS, which came with 2.24")
    where = ours[0]
    is_shared = any(one.port == where.port and one.inode not in own for one in listeners)
    for _ in range(_TRIES):
        with socket.socket(where.family) as connection:
            connection.settimeout(_GREETING)
            try:
                connection.connect((where.host, where.port))
                if is_shared and not _has_reached(connection, where.port, pids):
                    continue
                connection.sendall(b"set format json\n")
                has_json = connection.recv(256).startswith(b"OK")
            except TimeoutError:  # that rank may be stopped, and another answer
                if time.monotonic() < until:
                    continue
                raise
            connection.sendall(b"status\n" if has_json else b"verbose status\n")
            return _read_to_the_end(connection, until)
    raise _NotAsked("none of its processes answered on the port of NCCL's RAS")


def _read_to_the_end(connection: socket.socket, until: float) -> str:
    data = bytearray()
    while (left := until - time.monotonic()) > 0:
        connection.settimeout(left)
        if not (part := connection.recv(1 << 20)):
            return data.decode(errors="replace")
        data += part
        if len(data) > LARGEST_REPLY:
            raise _NotAsked(f"the reply of NCCL's RAS is over {LARGEST_REPLY >> 20} MiB")
    raise TimeoutError("timed out")


def _has_reached(connection: socket.socket, port: int, pids: list[int]) -> bool:
    """Whether the job accepted the connection. The kernel may give it to any listener."""
    own_port, until = connection.getsockname()[1], time.monotonic() + _GREETING
    while time.monotonic() < until:
        for one in _sockets({port}):
            if one.peer_port == own_port and one.inode != "0":
                return one.inode in _inodes(pids)
        time.sleep(0.005)
    return False


def _port(pid: int) -> int:
    task = process(pid)
    given = re.search(r":([0-9]{1,5})$", variables(task).get("NCCL_RAS_ADDR", "") if task else "")
    return int(given[1]) if given else _USUAL_PORT


def _inodes(pids: list[int]) -> set[str]:
    links = []
    for pid in pids:
        try:
            names = os.listdir(f"/proc/{pid}/fd")
        except PermissionError:
            raise _NotAsked("it is another user's job") from None
        except OSError:
            continue
        for name in names:
            with suppress(OSError):
                links.append(os.readlink(f"/proc/{pid}/fd/{name}"))
    return {link[8:-1] for link in links if link.startswith("socket:[")}


def _sockets(ports: set[int], seen_by: str = "self") -> list[_Socket]:
    found, wanted = [], "|".join(f"{port:04X}" for port in ports)
    row = rf"^ *\d+: (\w+):({wanted}) \w+:(\w+) (\w\w)(?: +\S+){{5}} +(\d+)"
    for family, name in ((socket.AF_INET, "tcp"), (socket.AF_INET6, "tcp6")):
        table = read_text(f"/proc/{seen_by}/net/{name}") or ""
        for address, port, peer, state, inode in re.findall(row, table, re.M):
            words = (
                int(word, 16).to_bytes(4, sys.byteorder) for word in re.findall(".{8}", address)
            )
            host = socket.inet_ntop(family, b"".join(words))
            host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
            found.append(
                _Socket(family, host, int(port, 16), int(peer, 16), state == _LISTENING, inode)
            )
    return found


def _is_local(host: str) -> bool:
    """Only an address of this machine can be bound. Nothing is sent, or looked up."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(
            host, 0, type=socket.SOCK_DGRAM, flags=socket.AI_NUMERICHOST
        )[0]
        with socket.socket(family, kind) as probe:
            probe.bind(address)
    except (OSError, ValueError):
        return host == os.uname().nodename
    return True
