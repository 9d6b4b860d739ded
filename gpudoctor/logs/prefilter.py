"""Passes over the stretches of a large log that no reader could find anything in.

Only letters are compared, and so most of a log's lines are repeats of one already let through. For
the rest: a phrase of 11 letters or more has a run of 8 that begins at a multiple of 4, so a set
lookup for each 4 letters stands in for a search for each of 300 phrases.
"""

import re
from collections.abc import Iterable
from itertools import filterfalse
from string import ascii_letters, ascii_lowercase, ascii_uppercase

_WORD, _STRIDE = 8, 4
_OTHERS = bytes(set(range(256)) - set(ascii_letters.encode()))
_LOWER = bytes.maketrans(b"\r" + ascii_uppercase.encode(), b"\n" + ascii_lowercase.encode())
_NEITHER = _OTHERS.translate(None, b"\r\n")
_MOST_REMEMBERED = 8 << 20  # bytes
_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,20}[A-Za-z]")
_OVERLAP = 96


def letters(data: bytes) -> bytes:
    return data.translate(_LOWER, _OTHERS)


class Prefilter:
    def __init__(self, phrases: Iterable[str]) -> None:
        keys = {letters(phrase.encode())[:_OVERLAP] for phrase in phrases}
        short = {key for key in keys if len(key) < _WORD + _STRIDE - 1}
        self._short = [key for key in short if not any(other in key for other in short - {key})]
        self._by_word: dict[int, set[bytes]] = {}
        for key in keys - short:
            for offset in range(_STRIDE):
                (word,) = memoryview(key[offset : offset + _WORD]).cast("Q")
                self._by_word.setdefault(word, set()).add(key)
        self._words = frozenset(self._by_word)
        self._tail = b""
        self._dull: set[bytes] = set()
        self._remembered = 0

    def catches(self, block: bytes) -> bool:
        """Whether a phrase ends in this block, which follows the one before."""
        plain = _COLOUR.sub(b"", block) if b"\x1b" in block else block
        first, *lines = plain.translate(_LOWER, _NEITHER).split(b"\n")
        whole = list(filterfalse(self._dull.__contains__, dict.fromkeys(lines[:-1])))
        text = b"".join([self._tail, first, *whole, *lines[-1:]])
        self._tail = text[-_OVERLAP:]
        if self._has_a_phrase(text):
            return True
        self._remembered += len(text) + 100 * len(whole)
        if self._remembered > _MOST_REMEMBERED:
            self._dull, self._remembered = set(), 0
        self._dull.update(whole)
        return False

    def _has_a_phrase(self, text: bytes) -> bool:
        views = (memoryview(text)[offset:] for offset in range(0, _WORD, _STRIDE))
        runs = (view[: len(view) // _WORD * _WORD].cast("Q") for view in views)
        long = (
            key
            for run in runs
            for word in self._words.intersection(run)
            for key in self._by_word[word]
        )
        return any(key in text for key in (*self._short, *set(long)))
