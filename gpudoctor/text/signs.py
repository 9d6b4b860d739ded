"""The words that show where a text is worth reading, and finding a thousand of them at once.

Digits are left out of both sides. Lines that differ only in their numbers then have the same
signs, so a long log needs each shape of line searched only once.
"""

import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import accumulate
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits

DIGITS = digits.encode()
_LOWER = bytes.maketrans(ascii_uppercase.encode(), ascii_lowercase.encode())
_SQUASHED_OUT = bytes(set(range(256)) - set(f"{ascii_letters}{digits}.,:;()/=\n".encode()))


class Mark(str):
    """A sign whose case and spaces matter, as they do in a log's level."""


def squash(text: str) -> str:
    """Reduce text for matching messages. Unlike a sign, it keeps its digits and line breaks."""
    return text.encode("ascii", "ignore").translate(_LOWER, _SQUASHED_OUT).decode()


def shapes(text: str, exact: bool) -> list[bytes]:
    """Each line as signs are compared with it. `exact` is for marks."""
    data = text.encode(errors="replace")
    kept = data.translate(None, DIGITS) if exact else data.translate(_LOWER, _SQUASHED_OUT + DIGITS)
    return kept.split(b"\n")


@cache
def key_of(sign: str, exact: bool) -> bytes:
    return shapes(sign, exact)[0]


def _matcher(keys: list[bytes]) -> Callable[[bytes], list[tuple[int, int, int]]]:
    """It gives each match as the key's number, its start and its end. A check never needs one."""
    if sys.version_info >= (3, 15):  # ahocorasick-rs has no wheel there
        from daachorse import DoubleArrayAhoCorasick

        find = DoubleArrayAhoCorasick(keys).find_overlapping
        return lambda data: [(number, start, end) for start, end, number in find(data)]
    from ahocorasick_rs import BytesAhoCorasick

    return partial(BytesAhoCorasick(keys).find_matches_as_indexes, overlapping=True)


class SignIndex:
    def __init__(self, signs: Iterable[str]) -> None:
        keys: dict[bool, dict[bytes, None]] = {False: {}, True: {}}
        for sign in signs:
            exact = isinstance(sign, Mark)
            keys[exact][key_of(sign, exact)] = None
        self._keys = {exact: list(own) for exact, own in keys.items()}
        self._matchers = {exact: _matcher(own) for exact, own in self._keys.items()}

    def keys_in(self, data: bytes, exact: bool) -> set[bytes]:
        matches = self._matchers[exact](data)
        return {self._keys[exact][number] for number, _, _ in matches}

    def rows_in(self, lines: list[bytes], exact: bool) -> Iterator[int]:
        """Lines are run together, because a wrap may have cut a sign in two."""
        data = b"".join(lines)
        if matches := self._matchers[exact](data):
            ends = list(accumulate(map(len, lines)))
            for _, start, end in matches:
                yield from range(bisect_right(ends, start), bisect_right(ends, end - 1) + 1)
