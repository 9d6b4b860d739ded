import subprocess
import sys

from tests.support.driving import ROOT

OLDEST = ROOT / "build/oldest-headers/nvidia/cu13/include"
NCCL = ROOT / "build/nvidia/nvidia/nccl/include"


def test_the_fakes_build_against_the_oldest_toolkit(require, tmp_path):
    require(OLDEST.exists(), "CUDA 13.0's headers, which make test-system installs")
    settings = [f"PYTHON={sys.executable}", f"BUILD={tmp_path}", f"NVIDIA_INCLUDE={OLDEST} {NCCL}"]
    done = subprocess.run(["make", "fakes", *settings], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "fakes/libnvidia-ml.so.1").exists()
