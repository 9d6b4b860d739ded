import subprocess

import pytest

from gpudoctor.probes.cuda.units.source import ptx_of
from gpudoctor.probes.cuda.units.table import loads_of, units_of
from tests.support.driving import ROOT

PTXAS = ROOT / "build/ptxas/nvidia/cuda_nvcc/bin/ptxas"
KERNELS = sorted((ROOT / "gpudoctor/probes/cuda/kernels").glob("*.ptx"))
CAPABILITIES = [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120]


@pytest.fixture
def assemble(require, tmp_path):
    require(PTXAS.exists(), "ptxas, which make test-system installs")

    def run(ptx, capability):
        target = "sm_90a" if ".target sm_90a" in ptx else f"sm_{capability}"
        (tmp_path / "kernel.ptx").write_text(ptx)
        command = [PTXAS, "--verbose", "-arch", target, "kernel.ptx"]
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
        assemble(ptx_of([unit for unit in units if unit.cuda <= cuda]), capability)
