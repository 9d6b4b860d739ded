import re
import subprocess

import pytest

from gpudoctor.probes.cuda.units.source import ptx_of
from gpudoctor.probes.cuda.units.table import kernels_of, loads_of, units_of
from tests.support.driving import ROOT

PTXAS = ROOT / "build/ptxas/nvidia/cuda_nvcc/bin/ptxas"
NVDISASM = ROOT / "build/ptxas/nvidia/cu13/bin/nvdisasm"
KERNELS = sorted((ROOT / "gpudoctor/probes/cuda/kernels").glob("*.ptx"))
CAPABILITIES = [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120]


@pytest.fixture
def assemble(require, tmp_path):
    require(PTXAS.exists(), "ptxas, which make test-system installs")

    def run(ptx, capability):
        target = "sm_90a" if ".target sm_90a" in ptx else f"sm_{capability}"
        (tmp_path / "kernel.ptx").write_text(ptx)
        command = [PTXAS, "--verbose", "-arch", target, "kernel.ptx", "-o", "kernel.cubin"]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert "warning" not in done.stderr
        assert "Potential Performance Loss" not in done.stderr
        # A stack would be allocated at launch, when the test has already taken all free memory.
        frames = [line for line in done.stderr.splitlines() if "stack frame" in line]
        assert {line.split()[0] for line in frames} == {"0"}

    return run


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_every_kernel_assembles_cleanly_from_maxwell_to_blackwell(assemble, capability):
    for kernel in KERNELS:
        assemble(kernel.read_text(), capability)
    loads = loads_of(capability, "", fp8=False) + loads_of(capability, "", fp8=True)
    for unit in loads:
        assemble(ptx_of([unit]), capability)
    units = units_of(capability, "")
    # An older driver leaves out the units that it is too old for.
    for cuda in {unit.cuda for unit in units}:
        for kernel in kernels_of([unit for unit in units if unit.cuda <= cuda]):
            # A Jetson TX2 gives a block half the registers, so there the unit is not checked.
            if (capability, kernel[0].name) != (62, "registers"):
                assemble(ptx_of(kernel), capability)


@pytest.fixture
def machine_code(require, assemble, tmp_path):
    require(NVDISASM.exists(), "nvdisasm, which make test-system installs")

    def of(name, capability):
        kernels = kernels_of(units_of(capability, ""))
        assemble(ptx_of(next(k for k in kernels if name in [unit.name for unit in k])), capability)
        return subprocess.check_output([NVDISASM, "-c", tmp_path / "kernel.cubin"], text=True)

    return of


@pytest.mark.parametrize("capability", [75, 80, 86, 89, 90, 100, 120])  # all that nvdisasm knows
def test_the_pattern_stays_in_registers(machine_code, capability):
    code = machine_code("registers", capability)
    assert not re.search(r"\b(LDL|STL|LDS|STS)\b", code)
    # 0x33 is the truth table of "not". Each register is inverted where it lies.
    inverted = re.findall(r"LOP3\.LUT (R\d+), RZ, \1(?:\.reuse)?, RZ, 0x33,", code)
    assert len(set(inverted)) == 240


@pytest.mark.parametrize("capability", [90, 100, 120])
def test_bulk_copies_need_no_fallback_from_the_driver(machine_code, capability):
    code = machine_code("tma", capability)
    assert "UBLKCP.G.S" in code and "UBLKCP.S.G" in code
    assert not re.search(r"\bCALL\b", code)
