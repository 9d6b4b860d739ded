"""A report that names no host, user or network address.

A name that is known gets an alias. Of the rest of each text, only the vocabulary stays.
"""

import hmac
import ipaddress
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any, Literal, TypeVar, get_origin

from gpudoctor.model.evidence import CudaDevice
from gpudoctor.model.gpu import Device
from gpudoctor.model.node import Adapter
from gpudoctor.model.report import GpuReport, MigReport
from gpudoctor.report.hosts import fold, unfold
from gpudoctor.report.vocabulary import Vocabulary

T = TypeVar("T")
_NAMED_BY = {"host": "host", "hostname": "host", "user": "user"}  # field, and what it names
_HOST_SETS = ("hosts", "healthy", "exclude")
# Codes that programs and the rules go by, and what a vendor needs.
_KEPT = ("id", "kind", "fault", "version", "driver", "vbios", "uuid", "serial", "part_number")
_OURS = ("key", "caused_by")  # a fault's id and its subject
# The names of parts, which the driver, the kernel or the firmware has chosen.
_OF_A_PART, _PARTS = (
    ("gpu_name", "model", "place"),
    (Device, CudaDevice, GpuReport, MigReport, Adapter),
)
_MOST_FROM_A_LOG = 1 << 16
_NAME = r"[A-Za-z0-9][\w.-]{0,252}(?<![.-])"
# Where a log gives a name away.
_CONTEXTS = {
    "user": (
        rf"[/\\](?:home|Users|users?)[/\\]+({_NAME})",
        rf", user ({_NAME})\)",
        rf"(?<![\w.-])({_NAME})@{_NAME}:[~/]",
    ),
    "host": (
        rf"(?<![\w.-])({_NAME}):\d+:\d+ \[\d+\] ",  # NCCL
        rf":\d\d:\d\d[\d.:+Z-]* ({_NAME}) (?:kernel|[\w.-]{{1,40}}\[\d+\]): ",  # syslog
        rf"\bhost +: ({_NAME})",  # torchrun
        rf"srun: error: ({_NAME}): tasks? \d",
        rf"\*\*\* (?:JOB|STEP) \S+ ON ({_NAME})",
        rf"(?:remote peer|from peer|on node|on host) ((?=[\w.-]*\d){_NAME})(?<![\s.]\d)",
        rf"(?<![\w.-])(?=[A-Za-z])({_NAME})<\d+>",  # NCCL's peers, with a port
        rf"\w@({_NAME}):[~/]",
    ),
}
# As names these say nothing, and as words they are part of the report.
_WORDS = {
    *("root", "user", "admin", "nvidia", "cuda", "gpu", "gpudoctor", "host", "node", "localhost"),
    *("python", "torch", "slurm", "test", "job", "rank", "worker", "master", "main", "unknown"),
    *("memory", "driver", "compute", "dev", "run", "check", "fix", "error", "server", "the"),
    *("ok", "on", "in", "is", "it", "at", "no", "to", "of", "or", "as", "by", "up"),
}
_WORD = re.compile(r"[A-Za-z0-9]+")
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_ADDRESS = re.compile(
    r"(?P<version>(?i:version|cudnn|cublas|==|\.so)[ .:=]{0,3}\d[\d.]*)"
    rf"|(?<![\w.]){_OCTET}(?:\.{_OCTET}){{3}}(?!\w|\.\d)"
    r"|(?<![\w:])(?:[0-9A-Fa-f]{0,4}:){2,19}[0-9A-Fa-f]{1,4}(?![\w:]|\.\d)"
)


class Redactor:
    def __init__(self, key: bytes, user: str) -> None:
        """With one `key`, a name has the same alias in every report. `user` runs this."""
        self._key, self._aliases = key, dict[str, str]()
        self._vocabulary = Vocabulary(lambda name: self._alias("name", name))
        self._learn("user", user)

    def learn(self, record: object) -> None:
        for field, text in _texts(record, ""):
            if field in _NAMED_BY:
                self._learn(_NAMED_BY[field], text)
            elif field in _OF_A_PART:
                self._vocabulary.allow(text)
            elif field in _HOST_SETS:
                for host in unfold(text):
                    self._learn("host", host)
            else:
                self._learn_from(text)

    def learn_from_log(self, text: str) -> None:
        """A line that is not quoted may give away a name in one that is."""
        if len(self._aliases) < _MOST_FROM_A_LOG:
            self._learn_from(text)

    def report(self, report: T) -> T:
        self.learn(report)
        self._sort_lengths()
        redacted: T = self._redact(report, "")
        return redacted

    def text(self, text: str) -> str:
        self._learn_from(text)
        self._sort_lengths()
        return self._vocabulary.only_known(self._in_text(text))

    def smi_query(self, text: str) -> str:
        """In `nvidia-smi -q`, only a process's name is not the driver's own text."""
        self._learn_from(text)
        self._sort_lengths()
        text = re.sub(r"(?m)^(\s+Name\s+: )(.*)", lambda row: row[1] + self.text(row[2]), text)
        return self._in_text(text)

    def _alias(self, kind: str, name: str) -> str:
        digest = hmac.new(self._key, name.lower().encode(errors="replace"), "sha256")
        return f"{kind}-{digest.hexdigest()[:8]}"

    def _learn(self, kind: str, name: str) -> None:
        if not name or re.fullmatch(r"(?:host|user|address)-[0-9a-f]{8}", name):
            return
        if _is_an_address(name):
            self._aliases[name] = self._alias("address", name)
            return
        short = name.partition(".")[0] if kind == "host" else name
        for spelling in (name, short):
            self._aliases.setdefault(spelling, self._alias(kind, short))

    def _learn_from(self, text: str) -> None:
        for kind, patterns in _CONTEXTS.items():
            for pattern in patterns:
                for name in re.findall(pattern, text):
                    self._learn(kind, name)

    def _without_names(self, text: str) -> str:
        """A pattern of all the names would be too slow for a fleet."""
        parts, done = [], 0
        for start in (word.start() for word in _WORD.finditer(text)):
            for end in (start + length for length in self._lengths if start >= done):
                name = text[start:end]
                is_whole = end <= len(text) and not _WORD.match(text, end)
                if is_whole and name in self._aliases and not _is_a_word(name):
                    parts += [text[done:start], self._aliases[name]]
                    done = end
        return "".join(parts) + text[done:]

    def _sort_lengths(self) -> None:
        self._lengths = sorted(set(map(len, self._aliases)), reverse=True)

    def _in_text(self, text: str) -> str:
        def in_context(match: re.Match[str]) -> str:
            start, end = (place - match.start() for place in match.span(1))
            name = match[1]
            alias = self._aliases.get(name, name) if _is_a_word(name) else name
            return match[0][:start] + alias + match[0][end:]

        def address(match: re.Match[str]) -> str:
            is_one = not match["version"] and _is_an_address(match[0])
            return self._alias("address", match[0]) if is_one else match[0]

        text = self._without_names(text)
        for pattern in (*_CONTEXTS["user"], *_CONTEXTS["host"]):
            text = re.sub(pattern, in_context, text)
        return _ADDRESS.sub(address, text)

    def _redact(self, value: Any, field: str) -> Any:
        if isinstance(value, str):
            if field in _HOST_SETS:
                return fold(self._aliases.get(host, host) for host in unfold(value))
            if field in _NAMED_BY:
                return self._aliases.get(value, value)
            text = self._in_text(value)
            return text if field in _OURS else self._vocabulary.only_known(text)
        if isinstance(value, list):
            return [self._redact(item, field) for item in value]
        if isinstance(value, dict):
            return {key: self._redact(item, _name_of(key, field)) for key, item in value.items()}
        if is_dataclass(value) and not isinstance(value, type):
            return replace(value, **{name: self._redact(item, name) for name, item in _open(value)})
        return value


def _open(record: Any) -> Iterator[tuple[str, Any]]:
    """The fields that may hold a name."""
    for field in fields(record):
        value = getattr(record, field.name)
        is_a_code = field.name in _KEPT and isinstance(value, str)
        if not is_a_code and get_origin(field.type) is not Literal:
            yield field.name, value


def _texts(value: Any, field: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, field)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, _name_of(key, field))
    elif is_dataclass(value):
        for name, item in _open(value):
            is_a_parts_name = name == "name" and isinstance(value, _PARTS)
            yield from _texts(item, "model" if is_a_parts_name else name)


def _name_of(key: str, field: str) -> str:
    """The key "host" holds a name among the facts, but not among the checks."""
    return key if field == "facts" else ""


def _is_a_word(name: str) -> bool:
    return name.lower() in _WORDS or len(name) < 2 or name.isdecimal()


def _is_an_address(text: str) -> bool:
    """IP, MAC or InfiniBand. A PCI address is none, and nor is one that every machine has."""
    if re.fullmatch(r"(?:[0-9A-Fa-f]{2}:){5,19}[0-9A-Fa-f]{2}", text):
        return True
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified)
