"""Sizes, times and lists as they are shown to people."""

from collections.abc import Iterable

MIB = 1 << 20
GIB = 1 << 30
HOUR = 3600
DAY = 24 * HOUR


def size_text(size: float) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{size / MIB:.0f} MiB"


def rate_text(bytes_per_second: float) -> str:
    gigabytes = bytes_per_second / 1e9
    return f"{gigabytes:,.0f} GB/s" if gigabytes >= 10 else f"{gigabytes:.1f} GB/s"


def duration_text(seconds: float) -> str:
    for unit, length in (("days", DAY), ("h", HOUR), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"


def plural(noun: str, count: int) -> str:
    if count == 1:
        return noun
    return f"{noun}es" if noun.endswith("s") else f"{noun}s"


def count_text(count: int, noun: str) -> str:
    return f"{count:,} {plural(noun, count)}"


def ordinal_text(number: int) -> str:
    ending = {1: "st", 2: "nd", 3: "rd"}.get(0 if number % 100 in (11, 12, 13) else number % 10)
    return f"{number}{ending or 'th'}"


def list_text(items: Iterable[object], most: int = 8) -> str:
    words = [str(item) for item in items]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def cuda_version_text(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
