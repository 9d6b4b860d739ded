"""Which blocks of a long log are worth parsing.

A block is passed over if no line in it has a sign that any parser looks for. So is the middle of a
storm, in which every such line has already been read many times.
"""

import re
from collections.abc import Iterable
from enum import Enum
from itertools import compress, filterfalse

from gpudoctor.logs.storms import Storms
from gpudoctor.text.chunk import plain
from gpudoctor.text.signs import DIGITS, SignIndex, shapes

_BREAKS = bytes.maketrans(b"\r", b"\n")
_MOST_REMEMBERED = 8 << 20  # bytes
_OVERHEAD = 100  # bytes, for each line in a set
_OVERLAP = 200
# How JSON and HTML write a space, a quote or a bracket. Their letters would part a sign.
_ESCAPED = re.compile(r"[\\&](?:u[0-9a-f]{4}|t|(?:gt|lt|quot|nbsp|#39|#x27);)")


class Worth(Enum):
    NOTHING = 0
    REPEATS = 1
    NEWS = 2


class Prefilter:
    def __init__(self, of_events: Iterable[str], of_listings: Iterable[str]) -> None:
        """The signs of events, which may be skipped as repeats, and of listings, which may not."""
        of_listings = list(of_listings)
        self._any = SignIndex([*of_events, *of_listings])
        self._listings = SignIndex(of_listings)
        self._dull: set[bytes] = set()
        self._storms = Storms()
        self._remembered, self._tail = 0, ""

    def worth(self, block: bytes) -> Worth:
        """What the next block is worth. Blocks must be given in order."""
        outlines = block.translate(_BREAKS, DIGITS).split(b"\n")
        if self._dull.issuperset(outlines):
            return Worth.NOTHING
        unknown = [outline not in self._dull for outline in outlines]
        lines = list(compress(block.translate(_BREAKS).split(b"\n"), unknown))
        if self._storms.are_repeats(lines):
            return Worth.REPEATS
        outlines = list(compress(outlines, unknown))
        text = _ESCAPED.sub(" ", plain(b"\n".join(lines).decode(errors="replace")))
        # The last block may have ended in the middle of a sign.
        text, self._tail = self._tail + text, text[-_OVERLAP:].replace("\n", "")
        views = [(shapes(text, exact), exact) for exact in (False, True)]
        rows = {row for view in views for row in self._any.rows_in(*view)}
        signed = {outlines[row] for row in rows}
        dull = set(filterfalse(signed.__contains__, outlines))
        self._remember(dull)
        if not rows:
            return Worth.NOTHING
        if any(self._listings.keys_in(b"".join(view), exact) for view, exact in views):
            return Worth.NEWS
        events = [lines[row] for row in rows]
        are_repeats = self._storms.are_repeats(events)
        self._storms.count(events)
        return Worth.REPEATS if are_repeats and not dull else Worth.NEWS

    def _remember(self, dull: set[bytes]) -> None:
        self._remembered += sum(map(len, dull)) + _OVERHEAD * len(dull)
        if self._remembered > _MOST_REMEMBERED:
            self._dull, self._remembered = set(), 0
        self._dull |= dull
