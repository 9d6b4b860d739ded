"""The PTX for a list of units, and the operands and answers of their round 0."""

from __future__ import annotations

import struct
from string import Template

from gpudoctor.probes.cuda.api import read_kernel
from gpudoctor.probes.cuda.units.steps import LANES, draw
from gpudoctor.probes.cuda.units.table import PTX_VERSIONS, Unit

_MIX, _TURN = 0x2C9277B5, 13  # odd, so that no bit of a digest is ever lost


def result_words(units: list[Unit]) -> int:
    return max(unit.step.results for unit in units)


def ptx_of(units: list[Unit]) -> str:
    """One kernel serves them all, which compiles several times faster than one for each."""
    results, labels = range(result_words(units)), [unit.name.replace("-", "_") for unit in units]
    return Template(read_kernel("units/frame")).substitute(
        version=PTX_VERSIONS[max(unit.cuda for unit in units)],
        target=f"sm_{max(unit.target for unit in units)}",
        results=len(results),
        clear="\n".join(f"mov.b32 %d{n}, 0;" for n in results),
        labels=", ".join(labels),
        steps="\n".join(map(_branch, labels, units)),
        fold="\n".join(
            f"mad.lo.u32 %digest, %digest, {_MIX}, %d{n};\n"
            f"shf.l.wrap.b32 %digest, %digest, %digest, {_TURN};"
            for n in results
        ),
        draw="".join(draw(f"%w{n}", n % 2) for n in range(8)),
    )


def _branch(label: str, unit: Unit) -> str:
    again = ["sub.u32 %left, %left, 1;", "setp.ne.u32 %yes, %left, 0;", f"@%yes bra.uni {label};"]
    lines = ["{", *unit.step.ptx(), "}"]
    if unit.step.dense:
        lines = ['.pragma "nounroll";', *lines, *again]
    return "\n".join([f"{label}:", *lines, "bra.uni FOLD;"])


def known_round(unit: Unit, results: int, shared: int) -> bytes:
    """Fresh operands for each lane, and the digest that they must give, as frame.ptx reads them."""
    numbers = unit.numbers
    a, b = ([numbers.draw() for _ in LANES] for _ in "ab")
    answers = unit.step.answers(a, b, shared)
    digests = {answer: _fold(answer, results) for answer in set(answers)}
    return b"".join(
        numbers.pack(a[lane] + b[lane]) + struct.pack("<I12x", digests[answers[lane]])
        for lane in LANES
    )


def _fold(answer: bytes, results: int) -> int:
    digest = 0
    for word in struct.unpack(f"<{results}I", answer.ljust(4 * results, b"\0")):
        digest = digest * _MIX + word & 0xFFFFFFFF
        digest = (digest << _TURN | digest >> 32 - _TURN) & 0xFFFFFFFF
    return digest
