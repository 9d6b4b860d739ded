import subprocess

import pytest

from tests.support.driving import ROOT

PTXAS = ROOT / "build/ptxas/nvidia/cuda_nvcc/bin/ptxas"
KERNELS = sorted((ROOT / "gpudoctor/probes/cuda/kernels").glob("*.ptx"))


@pytest.mark.parametrize(
    "target", ["sm_50", "sm_61", "sm_75", "sm_80", "sm_90", "sm_100", "sm_120"]
)
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.stem)
def test_assembles_cleanly_from_maxwell_to_blackwell(require, kernel, target, tmp_path):
    require(PTXAS.exists(), "ptxas, which make test-system installs")
    command = [PTXAS, "--verbose", "-arch", target, kernel, "-o", tmp_path / "cubin"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr
    # A stack would be allocated at launch, when the test has already taken all free memory.
    assert {line.split()[0] for line in done.stderr.splitlines() if "stack frame" in line} == {"0"}
