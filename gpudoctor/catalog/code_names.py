"""The name and the meaning of every CUDA and NVML error code.

Each line of the two tables is a code, its names, and its meaning as the library prints it.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpudoctor.text.signs import squash


class ErrorCode(NamedTuple):
    number: int
    names: list[str]
    meaning: str

    def __str__(self) -> str:
        return f"error {self.number}, {self.names[0]}: {self.meaning}"


@cache
def error_codes(library: str) -> dict[int, ErrorCode]:
    """`library` is "cuda" or "nvml"."""
    codes = {}
    for line in Path(__file__).with_name(f"{library}_codes.txt").read_text().splitlines():
        heading, _, meaning = line.partition(": ")
        number, *names = heading.split()
        codes[int(number)] = ErrorCode(int(number), names, meaning)
    return codes


@cache
def _spellings(library: str) -> dict[str, int]:
    codes = reversed(error_codes(library).values())  # two share a meaning, and the first is meant
    return {squash(words): one.number for one in codes for words in (*one.names, one.meaning)}


def code_in(library: str, squashed: str) -> int | None:
    """The code that is spelt out first. Where two begin at one place, the longer counts."""
    found = (
        (place, -len(words), number)
        for words, number in _spellings(library).items()
        if (place := squashed.find(words)) >= 0
    )
    first = min(found, default=None)
    return first and first[2]


def code_named(library: str, squashed: str) -> int | None:
    """The code with the longest name that the text begins with."""
    names = [words for words in _spellings(library) if squashed.startswith(words)]
    return _spellings(library)[max(names, key=len)] if names else None
