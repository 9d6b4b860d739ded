"""Sizes, times and lists, read as people type them."""

import re
from collections.abc import Iterable

from gpudoctor.model.errors import UsageError

_NUMBER = r"(\d{1,15}(?:\.\d*)?|\.\d+)"
_SECONDS = {
    **dict.fromkeys(("ms",), 0.001),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_LONGEST = 30 * 86400
_DEVICE = re.compile(r"\d{1,4}|(GPU|MIG)-[0-9A-F-]+|MIG-GPU-[0-9A-F-]+/\d{1,4}/\d{1,4}", re.A)


def parse_size(value: str | int, option: str) -> int:
    """Bytes. Every unit is binary: 20G, 20GB and 20GiB are the same."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])i?)?(b?)", str(value).strip().lower(), re.A)
    if not match:
        raise UsageError(f"{option}: {value!r} is not a size; write it like 20G or 512MiB")
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
    # Nobody gates on 20 bytes, and guessing the unit would let a full GPU pass.
    if isinstance(value, str) and not (match[2] or match[3]) and 0 < float(match[1]) < 1 << 20:
        raise UsageError(f"{option}: {value!r} needs a unit, such as {match[1]}G or {match[1]}M")
    if size >= 1 << 60:
        raise UsageError(f"{option}: {value!r} is too large")
    return size


def parse_duration(value: str | float, option: str) -> float:
    text = str(value).strip().lower()
    part = rf"{_NUMBER}\s*([a-z]*)\s*"
    parts = re.findall(part, text, re.A)
    units = [unit for _, unit in parts]
    well_formed = parts and not re.sub(part, "", text, flags=re.A) and set(units) <= set(_SECONDS)
    if not well_formed or (len(parts) > 1 and "" in units):
        raise UsageError(f"{option}: {value!r} is not a time; write it like 90, 90s or 5m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not 0 < seconds <= _LONGEST:
        raise UsageError(f"{option}: {value!r} must be more than zero and at most 30 days")
    return seconds


def parse_wait(value: str | float | None) -> float:
    if value is None or re.fullmatch(r"0[smh]?|0\.0", str(value).strip()):
        return 0.0
    return parse_duration(value, "--wait")


def parse_list(value: str | int | Iterable[str | int]) -> list[str]:
    parts = [value] if isinstance(value, str | int) else value
    return [word for part in parts for word in re.split(r"[\s,]+", str(part)) if word]


def parse_devices(value: str | int | Iterable[str | int], option: str) -> list[str]:
    """Numbers, ranges such as 0-3, UUIDs and MIG ids, in order and with their repeats."""
    devices: list[str] = []
    for word in parse_list(value):
        span = re.fullmatch(r"(\d{1,3})-(\d{1,3})", word, re.A)
        if span and int(span[1]) <= int(span[2]):
            devices += map(str, range(int(span[1]), int(span[2]) + 1))
        elif _DEVICE.fullmatch(word.upper()):
            devices.append(word.lower().replace("gpu-", "GPU-").replace("mig-", "MIG-"))
        else:
            raise UsageError(f"{option}: {word!r} is not a GPU number, a GPU-... or a MIG-... id")
    if not devices:
        raise UsageError(f"{option}: the list is empty")
    return devices
