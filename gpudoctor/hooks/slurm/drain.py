"""What drains a node, and what the hook's runs remember for each other until the next boot."""

import fcntl
import json
import os
import re
import sys
import syslog
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.model.readings import got
from gpudoctor.model.report import Finding, Report
from gpudoctor.text.terminal import escape_control

MARK = "(gpudoctor)"
BY_HAND = ": test, then resume"  # after the mark, where no look can show that the fault has gone


class Settings(NamedTuple):
    node: str
    gres_order: str | None
    shared_gpus: bool
    scontrol: str | None
    policy: str | None
    history: str | None


class Reason(NamedTuple):
    """What Slurm keeps of a drain. It is all that outlives a reboot, so it is read back."""

    fault: str
    gpus: list[int]
    part: str  # such as an RDMA port, where the fault is no GPU's

    def __str__(self) -> str:
        """`sinfo -R` shows 20 characters, so the id comes first."""
        where = f"GPU {','.join(map(str, self.gpus))}" if self.gpus else self.part
        return " ".join(filter(None, [self.fault, where, MARK]))

    @classmethod
    def parse(cls, text: str) -> "Reason":
        fault, _, where = text.removesuffix(MARK).strip().partition(" ")
        if where.startswith("GPU "):
            return cls(fault, list(map(int, re.findall(r"\d+", where))), "")
        return cls(fault, [], where)


class Memory:
    def __init__(self, node: str) -> None:
        self._path = f"/run/gpudoctor-hook.{os.path.basename(node)}.json"

    @contextmanager
    def edit(self) -> Iterator[dict[str, Any]]:
        """The notes, locked because prologs run at once. Without the file, they are not kept."""
        try:
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except OSError as error:
            say(f"cannot keep notes in {self._path}: {error.strerror}")
            yield {}
            return
        with open(descriptor, "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            notes: dict[str, Any] = {}
            with suppress(OSError, ValueError, TypeError):
                notes.update(json.load(file))
            before = json.dumps(notes)
            yield notes
            try:
                if (after := json.dumps(notes)) != before:
                    # Overwrite in place, which works even on a full disk.
                    file.truncate(os.pwrite(descriptor, after.encode(), 0))
            except OSError as error:
                say(f"cannot keep notes in {self._path}: {error.strerror}")

    def without_old_lines(self, report: Report) -> Report:
        """Whoever resumed the node has seen the kernel lines from before its drain."""
        with self.edit() as notes:
            since = time.monotonic() - notes.get("drained_at", -float("inf"))
        return _with_lines_under(report, since - report.evidence.seconds)


def _with_lines_under(report: Report, age: float) -> Report:
    host = report.evidence.host
    lines = got(host.kernel_log) or []
    if all(line.age < age for line in lines):
        return report
    recent = replace(host, kernel_log=[line for line in lines if line.age < age])
    return diagnose(replace(report.evidence, host=recent))


def drains(found: Finding) -> bool:
    """Whether it drains a node. Dead links and switches do, though no test can confirm them."""
    is_certain = found.confidence == "confirmed" or (
        found.is_beyond_testing and not found.caused_by
    )
    return found.is_error and is_certain and not found.of_the_job


def is_another_vendors(look: Report) -> bool:
    """Slurm calls AMD's and Intel's GPUs `gpu` too. One image may give every node our driver."""
    host, cards = look.evidence.host, got(look.evidence.host.pci)
    if look.gpus or cards:
        return False
    has_our_driver = look.evidence.driver.nvml_library is not None
    return host.other_gpus == "compute" or (host.other_gpus == "display" and not has_our_driver)


def reason(found: Finding, look: Report) -> str:
    numbers = [gpu.index for gpu in found.gpus if gpu.index is not None]
    text = str(Reason(found.id, numbers, re.sub(r"[^\w#:,. -]", "_", found.subject or "")))
    # A passive look can show that a reading has recovered, but not a logged error or a test.
    read_now = _with_lines_under(look, -float("inf")).findings
    is_a_reading = any(one.id == found.id and drains(one) for one in read_now)
    # A reboot wipes the host's error counts, and leaves the faulty part in place.
    return text if is_a_reading and found.id != "host-hardware-error" else text + BY_HAND


def say(text: str) -> None:
    """slurmd keeps a hook's output only at its debug levels."""
    line = escape_control(text)
    syslog.openlog("gpudoctor", syslog.LOG_PID)
    syslog.syslog(syslog.LOG_WARNING, line)
    with suppress(OSError):
        print(f"gpudoctor: {line}", file=sys.stderr)
