"""Number formats: how the kernel draws random operands, and how the host writes small ones."""

from __future__ import annotations

import os
import struct

_SMALL = bytes(1 + byte % 3 for byte in range(256))


class Format:
    def __init__(self, bits: int, keep: int, offset: int, small: tuple[int, ...] = ()) -> None:
        """A random operand is `random & keep` plus `offset`. `small` encodes 1, 2 and 3."""
        self.bits, self._small = bits, small
        every_element = (2**64 - 1) // (2**bits - 1)
        self.keep, self.offset = keep * every_element, offset * every_element

    def draw(self) -> list[int]:
        """Two words' worth of numbers with which the host can get the answer exactly.

        They are positive, so that no sum is zero, whose sign is each chip's own choice.
        """
        if not self._small:
            return list(struct.unpack("<2I", os.urandom(8)))
        return list(os.urandom(64 // self.bits).translate(_SMALL))

    def pack(self, numbers: list[int]) -> bytes:
        codes = [self._small[number - 1] for number in numbers] if self._small else numbers
        return b"".join([code.to_bytes(self.bits // 8, "little") for code in codes])


# The sign and the whole mantissa are random. So is the exponent, among four values around the one
# at which all its bits turn over.
FP8 = Format(8, 0x9F, 0x30, (0x38, 0x40, 0x44))  # e4m3
FP16 = Format(16, 0x8FFF, 0x3800, (0x3C00, 0x4000, 0x4200))
BF16 = Format(16, 0x81FF, 0x3F00, (0x3F80, 0x4000, 0x4040))
FP32 = Format(32, 0x81FFFFFF, 0x3F000000, (0x3F800000, 0x40000000, 0x40400000))
POSITIVE_FP32 = Format(32, 0x01FFFFFF, 0x3F000000, (0x3F800000, 0x40000000, 0x40400000))
FP64 = Format(64, 0x803FFFFFFFFFFFFF, 0x3FE << 52, (0x3FF0 << 48, 0x4000 << 48, 0x4008 << 48))
INT8 = Format(8, 0xFF, 0, (1, 2, 3))
WORD = Format(32, 0xFFFFFFFF, 0)
