"""Running one command on many nodes through ClusterShell: over ssh, or as Slurm job steps."""

import os
import re
from collections.abc import Callable
from shutil import which
from typing import Any

from ClusterShell.CLI.Config import ClushConfig
from ClusterShell.Event import EventHandler
from ClusterShell.NodeSet import NodeSet, NodeSetException
from ClusterShell.NodeUtils import GroupResolverError, GroupSourceError
from ClusterShell.Task import task_self
from ClusterShell.Worker.Exec import ExecClient, ExecWorker
from ClusterShell.Worker.Ssh import SshClient

from gpudoctor.fleet.node_report import LARGEST_ANSWER, find_document, parse_node
from gpudoctor.model.errors import UsageError
from gpudoctor.model.fleet import Node

_MOST_NODES = 100_000
_NAME = re.compile(r"\w[\w.:@-]*", re.A)
_SSH_FAILED, _NOT_FOUND = 255, 127
_SETTINGS = ("fanout", "connect_timeout", "ssh_user", "ssh_path", "ssh_options")


def node_set(text: str) -> list[str]:
    try:
        if any(
            int(high) - int(low) > _MOST_NODES
            for low, high in re.findall(r"(\d+)-(\d+)(?=[^[]*\])", text)
        ):
            raise ValueError("a range in it is too large")
        nodes = NodeSet(re.sub(r"\s*,\s*|\s+", ",", text.strip()))
        if len(nodes) > _MOST_NODES:
            raise ValueError("it is too large")
    except (NodeSetException, GroupResolverError, GroupSourceError, ValueError) as error:
        raise UsageError(
            f"--hosts: {text!r} is not a node set such as gpu[01-16] ({error})"
        ) from None
    names = list(nodes)
    if not names:
        raise UsageError(f"--hosts: {text!r} names no node")
    if bad := [name for name in names if not _NAME.fullmatch(name)]:
        raise UsageError(f"--hosts: {bad[0]!r} is not a host name")
    return names


def allocation() -> list[str]:
    nodes = os.environ.get("SLURM_JOB_NODELIST")
    if not (nodes and os.environ.get("SLURM_JOB_ID")):
        raise UsageError("--slurm works inside an allocation, such as salloc's or sbatch's")
    if which("srun") is None:
        raise UsageError("--slurm: srun is not on the PATH")
    return node_set(nodes)


class _Bounded:
    """Keeps a node's output itself: ClusterShell would buffer a line of any length."""

    key: str
    worker: Any

    def _read(self, stream: str, size: int = 1 << 16) -> bytes:
        said = self.worker.said.setdefault(self.key, {"stdout": bytearray(), "stderr": bytearray()})
        said[stream] += super()._read(stream, size)  # type: ignore[misc]
        del said["stderr"][:-4096]
        if len(said["stdout"]) > LARGEST_ANSWER:
            self.popen.kill()  # type: ignore[attr-defined]
            del said["stdout"][LARGEST_ANSWER + 1 :]
        return b"\n"


class _OverSsh(_Bounded, SshClient):  # type: ignore[misc]
    pass


class _AsJobStep(_Bounded, ExecClient):  # type: ignore[misc]
    """A step for each node, because one dead node makes srun give up a step of many."""

    def _build_cmd(self) -> tuple[list[str], None]:
        place = ["--nodes=1", "--ntasks=1", f"--nodelist={self.key}", "--overlap", "--whole"]
        return ["srun", "--quiet", *place, "/bin/sh", "-c", self.command], None


class _Answers(EventHandler):  # type: ignore[misc]
    def __init__(self, advance: Callable[[], object]) -> None:
        self.nodes: dict[str, Node] = {}
        self._advance = advance

    def ev_hup(self, worker: Any, node: str, rc: int) -> None:
        self.keep(worker, node, rc)
        self._advance()

    def keep(self, worker: Any, host: str, status: int | None, silence: str = "") -> None:
        said = worker.said.pop(host, {})
        out, err = bytes(said.get("stdout", b"")), bytes(said.get("stderr", b""))
        document = find_document(out) if len(out) <= LARGEST_ANSWER else None
        if document:
            self.nodes[host] = parse_node(document, host)
        else:
            self.nodes[host] = Node(
                host, "unknown", reason=silence or _excuse(host, status, out, err)
            )


def ask(
    hosts: list[str],
    command: str,
    seconds: float,
    slurm: bool,
    ssh_options: str | None,
    advance: Callable[[], object],
) -> list[Node]:
    """`command` is shell text. Each node has `seconds`, counted from its own turn."""
    task, answers = task_self(), _Answers(advance)
    config = ClushConfig(_NoOptions())
    for name in _SETTINGS:
        if value := getattr(config, name):
            task.set_info(name, value)
    if ssh_options:
        task.set_info("ssh_options", f"{ssh_options} {config.ssh_options or ''}")
    for stream in ("stdout", "stderr"):
        task.set_default(f"{stream}_msgtree", False)
    kind = type("Worker", (ExecWorker,), {"SHELL_CLASS": _AsJobStep if slurm else _OverSsh})
    worker = kind(NodeSet.fromlist(hosts), answers, seconds, command=command, stderr=True)
    worker.said = {}
    worker.set_write_eof()
    task.schedule(worker)
    try:
        task.run()
    except OSError as error:
        raise UsageError(
            f"cannot reach the nodes: {error.filename or 'a pipe'}: {error.strerror}"
        ) from None
    for host in set(hosts) - set(answers.nodes):
        answers.keep(worker, host, None, f"no answer within {seconds:g} s")
    return list(answers.nodes.values())


class _NoOptions:
    """clush's command line, with nothing on it."""

    option = ()

    def __getattr__(self, _: str) -> None:
        return None


def _excuse(host: str, status: int | None, out: bytes, err: bytes) -> str:
    """Why a node gave no report. It omits the host's name, so that like reasons fold."""
    lines = (err.strip() or out[-4096:].strip()).decode(errors="replace").splitlines() or [
        "nothing"
    ]
    words = lines[-1].replace(host, "HOST")[:200]
    if len(out) > LARGEST_ANSWER:
        return f"it printed over {LARGEST_ANSWER >> 20} MiB"
    if status == _NOT_FOUND or "No module named gpudoctor" in words:
        return "gpudoctor was not found there; name it with --remote-command"
    if status == _SSH_FAILED:
        return f"unreachable: {words}"
    return f"it gave no report, and exited with {status} after printing: {words}"
