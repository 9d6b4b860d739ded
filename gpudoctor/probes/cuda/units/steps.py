"""Each kind of step: its PTX, beside the answer that the host expects of it in round 0.

A step reads A from %w0 to %w3 and B from %w4 to %w7, and adds into %d0 and up. In round 0 the
second half of each repeats the first, so `a[lane]` and `b[lane]` hold the numbers of two words.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from operator import mul
from string import Template

from gpudoctor.probes.cuda.api import read_kernel

Operands = list[list[int]]
LANES = range(32)
WORD = 0xFFFFFFFF


class Step:
    results = 16  # words
    dense = True  # whether it can be repeated on its own results
    timed = True  # not where time depends on the multiprocessor's distance from the L2 cache
    operations = 0  # of one warp, where a rate is reported
    registers = 0  # that it must hold in each thread
    scratch = 0  # bytes of global memory for each block
    cluster = 1  # blocks that work together
    reads_working_set = False

    def ptx(self) -> list[str]:
        raise NotImplementedError

    def answers(self, a: Operands, b: Operands, shared: int) -> list[bytes]:
        """The results of each lane, given the bytes of shared memory in a block."""
        raise NotImplementedError


class Mma(Step):
    """Four independent products, of two A by two B."""

    def __init__(self, m: int, k: int, source: str, a: int, b: int) -> None:
        """`a` and `b` are the registers that each operand takes."""
        self._m, self._k, self._source, self._a, self._b = m, k, source, a, b
        self._sum = {"s8": "s32", "f64": "f64"}.get(source, "f32")
        self._d = m // 4
        self.results, self.operations = 4 * self._d, 4 * 2 * m * 8 * k

    def ptx(self) -> list[str]:
        lines = []
        for product in range(self.results // self._d):
            a = _vector("%w", _turned(product & 2, self._a))
            b = _vector("%w", [4 + n for n in _turned(product % 2 * 2, self._b)])
            d = _vector("%d", list(range(product * self._d, (product + 1) * self._d)))
            lines.append(f"{self._instruction()} {d}, {a}, {b}, {d};")
        return lines

    def _instruction(self) -> str:
        types = f"{self._sum}.{self._source}.{self._source}.{self._sum}"
        return f"mma.sync.aligned.m{self._m}n8k{self._k}.row.col.{types}"

    def answers(self, a: Operands, b: Operands, shared: int) -> list[bytes]:
        code = {"s32": "i", "f32": "f", "f64": "d"}[self._sum]
        layout = struct.Struct(f"<{self._d}{code}")
        return [layout.pack(*sums) * 4 for sums in _product(a, b, self._m, self._k, self._b)]


class DoubleMma(Mma):
    def __init__(self) -> None:
        super().__init__(8, 4, "f64", 1, 1)
        self.results = 16

    def ptx(self) -> list[str]:
        lines = []
        for product in range(4):
            a, b = f"{{%x{product // 2}}}", f"{{%x{2 + product % 2}}}"
            d = _vector("%y", [2 * product, 2 * product + 1])
            lines.append(f"{self._instruction()} {d}, {a}, {b}, {d};")
        return _on_doubles(8, lines)


class VoltaMma(Mma):
    """A warp holds four 8 x 8 products, each in lanes 4n to 4n+3 and the four that are 16 on."""

    def __init__(self) -> None:
        super().__init__(8, 4, "f16", 2, 2)
        self._d, self.results, self.operations = 8, 16, 2 * 4 * 2 * 8 * 8 * 4

    def answers(self, a: Operands, b: Operands, shared: int) -> list[bytes]:
        def element(lane: int, n: int) -> int:
            row = lane & 0b11101 | n & 2
            column = lane & 0b01110 | n & 1 | (n & 4) * 4
            return sum(map(mul, a[row], b[column]))

        return [struct.pack("<8f", *(element(lane, n) for n in range(8))) * 2 for lane in LANES]


class Wgmma(Step):
    """Four products that add into one sum. To each warp, 8 columns look like mma's m16n8."""

    def __init__(self, n: int, k: int, source: str) -> None:
        self._n, self._k, self._source = n, k, source
        self.results, self.operations = n // 2, 4 * 2 * 16 * n * k

    def ptx(self) -> list[str]:
        name = f"m64n{self._n}k{self._k}.f32.{self._source}.{self._source}"
        d = _vector("%d", list(range(self.results)))
        scales = "1, 1, 1" if self._source == "e4m3" else "1, 1, 1, 0"  # fp8 has no transpose
        products = "\n".join(
            f"wgmma.mma_async.sync.aligned.{name} {d}, {_vector('%w', _turned(n % 2 * 2, 4))}, "
            f"%b{n}, {scales};"
            for n in range(4)
        )
        template = Template(read_kernel("units/wgmma"))
        return template.substitute(products=products, draw=draw("%word", 0)).splitlines()

    def answers(self, a: Operands, b: Operands, shared: int) -> list[bytes]:
        return [
            struct.pack("<4f", *(4 * one for one in sums)) * (self._n // 8)
            for sums in _product(a, b, 16, self._k, 2)
        ]


class MmaAndWgmma(Step):
    """bf16 both ways, each into eight sums of its own, so that neither rounds the other's away."""

    _MMA, _WGMMA = Mma(16, 16, "bf16", 4, 2), Wgmma(16, 16, "bf16")

    def ptx(self) -> list[str]:
        return [*self._MMA.ptx()[2:], *self._WGMMA.ptx()]

    def answers(self, a: Operands, b: Operands, shared: int) -> list[bytes]:
        mma, wgmma = self._MMA.answers(a, b, shared), self._WGMMA.answers(a, b, shared)
        return [wgmma[lane] + mma[lane][32:] for lane in LANES]


class Fma(Step):
    """Every word of A by every word of B."""

    def __init__(self, kind: str) -> None:
        self._kind, self.operations = kind, 2 * 16 * len(LANES)

    def ptx(self) -> list[str]:
        return [f"fma.rn.{self._kind} %d{n}, %w{n // 4}, %w{4 + n % 4}, %d{n};" for n in range(16)]

    def answers(self, a: Operands, b: Operands, shared: int) -> list[bytes]:
        code, width = ("<32e", 2) if self._kind == "f16x2" else ("<16f", 1)
        pairs = [
            (n // 4 % 2 * width + half, n % 2 * width + half)
            for n in range(16)
            for half in range(width)
        ]
        return [struct.pack(code, *[a[lane][i] * b[lane][j] for i, j in pairs]) for lane in LANES]


class DoubleFma(Step):
    def ptx(self) -> list[str]:
        lines = [f"fma.rn.f64 %y{n}, %x{n // 2}, %x{2 + n % 2}, %y{n};" for n in range(4)]
        return _on_doubles(4, lines)

    def answers(self, a: Operands, b: Operands, shared: int) -> list[bytes]:
        return [struct.pack("<d", a[lane][0] * b[lane][0]) * 4 for lane in LANES]


class Integer(Step):
    def ptx(self) -> list[str]:
        return [
            "mad.lo.u32 %d0, %w0, %w4, %d0;",
            "mad.hi.u32 %d1, %w1, %w5, %d1;",
            "sad.u32 %d2, %w2, %w7, %d2;",
            "shf.r.wrap.b32 %d3, %w3, %d0, %w6;",
            "xor.b32 %d4, %d1, %d3;",
            "popc.b32 %d5, %d4;",
        ]

    def answers(self, a: Operands, b: Operands, shared: int) -> list[bytes]:
        def lane(a0: int, a1: int, b0: int, b1: int) -> bytes:
            low, high = a0 * b0 & WORD, a1 * b1 >> 32
            shifted = (low << 32 | a1) >> b0 % 32 & WORD
            mixed = high ^ shifted
            return struct.pack("<6I", low, high, abs(a0 - b1), shifted, mixed, mixed.bit_count())

        return [lane(*a[n], *b[n]) for n in LANES]


class SpecialFunctions(Step):
    """They are approximate, so round 0 keeps only 11 bits of each mantissa."""

    dense = False
    _FUNCTIONS: tuple[tuple[str, Callable[[float], float]], ...] = (
        ("ex2", lambda x: 2.0**x),
        ("rcp", lambda x: 1 / x),
        ("rsqrt", lambda x: x**-0.5),
        ("sqrt", math.sqrt),
        ("sin", math.sin),
        ("cos", math.cos),
        ("lg2", math.log2),
    )

    def ptx(self) -> list[str]:
        lines = []
        for n, (name, _) in enumerate(self._FUNCTIONS):
            lines += [
                f"add.rn.f32 %word, %w{n}, 0f3E000000;",  # 1/8, or lg2 would have a zero to match
                f"{name}.approx.ftz.f32 %d{n}, %word;",
                f"@%first add.u32 %d{n}, %d{n}, 0x800;",
                f"@%first and.b32 %d{n}, %d{n}, 0xFFFFF000;",
            ]
        return lines

    def answers(self, a: Operands, b: Operands, shared: int) -> list[bytes]:
        def lane(operands: list[int]) -> bytes:
            pairs = zip(self._FUNCTIONS, operands, strict=False)
            exact = struct.pack("<7f", *[function(x + 1 / 8) for (_, function), x in pairs])
            return struct.pack("<7I", *[n + 0x800 & ~0xFFF for n in struct.unpack("<7I", exact)])

        return [lane(a[n] * 2 + b[n] * 2) for n in LANES]


class Shuffles(Step):
    dense = False

    def ptx(self) -> list[str]:
        return [
            "shfl.sync.idx.b32 %d0, %w0, %w1, 31, 0xFFFFFFFF;",
            "shfl.sync.bfly.b32 %d1, %w4, %w5, 31, 0xFFFFFFFF;",
        ]

    def answers(self, a: Operands, b: Operands, shared: int) -> list[bytes]:
        return [struct.pack("<2I", a[a[n][1] % 32][0], b[n ^ b[n][1] % 32][0]) for n in LANES]


class Atomics(Step):
    dense = timed = False
    scratch = 1024

    def ptx(self) -> list[str]:
        return read_kernel("units/atomics").splitlines()

    def answers(self, a: Operands, b: Operands, shared: int) -> list[bytes]:
        sums = [[0, 0] for _ in LANES]
        for (amount, lane), (other_amount, _) in zip(a, b, strict=True):
            sums[lane % 32][0] += amount
            sums[lane % 32][1] += other_amount
        return [struct.pack("<2I", one & WORD, other & WORD) for one, other in sums]


def draw(word: str, half: int) -> str:
    """A double's two halves are drawn differently."""
    return Template(read_kernel("units/draw")).substitute(word=word, half=half)


def _product(a: Operands, b: Operands, m: int, k: int, b_registers: int) -> list[list[int]]:
    """Each lane's part of an m x 8 product.

    Lanes 4n to 4n+3 hold column n of B, and row n of A; in their second register, row n + 8.
    A and B order their K alike, so which order it is does not matter.
    """
    size = k // 4 // b_registers  # numbers in a register

    def gather(operands: Operands, n: int, register: int) -> list[int]:
        quad = operands[4 * n : 4 * n + 4]
        return [x for lane in quad for x in lane[register * size : (register + 1) * size]]

    rows = [gather(a, row % 8, row // 8) * b_registers for row in range(m)]
    columns = [[x for r in range(b_registers) for x in gather(b, n, r)] for n in range(8)]
    return [
        [
            sum(map(mul, rows[row], columns[lane % 4 * 2 + n]))
            for row in range(lane // 4, m, 8)
            for n in (0, 1)
        ]
        for lane in LANES
    ]


def _turned(by: int, count: int) -> list[int]:
    return [(by + n) % 4 for n in range(count)]


def _vector(prefix: str, numbers: list[int]) -> str:
    return "{" + ", ".join(f"{prefix}{n}" for n in numbers) + "}"


def _on_doubles(results: int, lines: list[str]) -> list[str]:
    """Pairs of words become doubles: the operands %x0 to %x3, and the results %y0 and up."""
    return [
        f".reg .b64 %x<4>, %y<{results}>;",
        *(f"mov.b64 %x{n}, {{%w{2 * n}, %w{2 * n + 1}}};" for n in range(4)),
        *(f"mov.b64 %y{n}, {{%d{2 * n}, %d{2 * n + 1}}};" for n in range(results)),
        *lines,
        *(f"mov.b64 {{%d{2 * n}, %d{2 * n + 1}}}, %y{n};" for n in range(results)),
    ]
