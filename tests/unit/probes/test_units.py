import struct

import pytest

from gpudoctor.probes.cuda.units import formats
from gpudoctor.probes.cuda.units.kernel import NEVER_RAN, Outcome
from gpudoctor.probes.cuda.units.table import loads_of, units_of

ALL_RIGHT = 256


def precisions(capability, name=""):
    return " ".join(unit.name[7:] for unit in units_of(capability, name) if unit.is_tensor)


@pytest.mark.parametrize(
    ("capability", "name", "expected"),
    [
        (61, "NVIDIA GeForce GTX 1080 Ti", ""),
        (70, "Tesla V100-SXM2-16GB", "fp16"),
        (75, "Tesla T4", "fp16 int8"),
        (75, "NVIDIA GeForce GTX 1660 SUPER", ""),
        (75, "NVIDIA T400 4GB", ""),
        (80, "NVIDIA A100-SXM4-80GB", "bf16 fp16 tf32 int8 fp64"),
        (86, "NVIDIA A10", "bf16 fp16 tf32 int8"),
        (89, "NVIDIA L40S", "bf16 fp16 tf32 int8 fp8"),
        (90, "NVIDIA H200", "bf16 fp16 tf32 int8 fp8 fp64"),
        (120, "NVIDIA GeForce RTX 5090", "bf16 fp16 tf32 int8 fp8"),
    ],
)
def test_each_chip_gets_its_own_precisions(capability, name, expected):
    assert precisions(capability, name) == expected
    best = loads_of(capability, name, fp8=False)[0].name
    assert best == (f"tensor-{expected.split()[0]}" if expected else "fma-fp32")


@pytest.mark.parametrize(
    ("numbers", "code", "mantissa"),
    [(formats.FP16, "e", 10), (formats.FP32, "f", 23), (formats.FP64, "d", 52)],
)
def test_operands_have_full_mantissas_and_cannot_overflow(numbers, code, mantissa):
    count = 64 // numbers.bits
    assert ~numbers.keep & 2**mantissa - 1 == 0
    assert struct.unpack(f"<3{code}", numbers.pack([1, 2, 3])) == (1, 2, 3)
    for random in (0, 2**64 - 1):
        drawn = ((random & numbers.keep) + numbers.offset).to_bytes(8, "little")
        assert all(0.5 <= abs(x) < 8 for x in struct.unpack(f"<{count}{code}", drawn))


@pytest.mark.parametrize(
    ("digests", "right", "wrong"),
    [
        ([7, 7, 7], [ALL_RIGHT] * 3, set()),
        ([7, 8, 7], [ALL_RIGHT] * 3, {1}),
        ([7, 7, 7], [ALL_RIGHT, ALL_RIGHT, 255], {2}),
        ([7, 8], [ALL_RIGHT] * 2, {0, 1}),  # there is no majority to trust
    ],
)
def test_both_judges_must_agree(digests, right, wrong):
    records = [(*pair, sm + 1, 100) for sm, pair in enumerate(zip(digests, right, strict=True))]
    assert Outcome(records).wrong == wrong


def test_records_that_nothing_wrote_agree_and_do_not_pass():
    assert Outcome([(0, 0, 0, 0)] * 4).wrong == {NEVER_RAN}
