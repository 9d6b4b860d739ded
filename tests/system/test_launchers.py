"""`run --ranks` under the real torchrun and mpirun, with gloo and fake GPUs."""

import os
import subprocess
from shutil import which

import pytest

from tests.support.driving import COMMAND, ROOT, is_running, wait_until

TORCH = ROOT / "build/torch/bin/python"
JOB = """
import os, torch
from torch import distributed
distributed.init_process_group("gloo")
total = torch.tensor(distributed.get_rank())
distributed.all_reduce(total)
variables = (os.environ[name] for name in ("LOCAL_RANK", "CUDA_VISIBLE_DEVICES"))
os.write(1, f"{distributed.get_rank()} {total} {' '.join(variables)}\\n".encode())
distributed.destroy_process_group()
"""


def launch(machine, *command):
    machine.gpus(2)
    machine.mps()
    path = f"{machine.env['PATH']}:{os.environ['PATH']}"
    environment = machine.env | {"GLOO_SOCKET_IFNAME": "lo", "PATH": path}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stderr
    ((pid, folder, _),) = machine.mps_daemons()
    wait_until(lambda: not (is_running(pid) or folder.exists()))
    return sorted(line.split() for line in done.stdout.splitlines())


def test_torchrun(machine, require):
    require(TORCH.exists(), "torch: make test-system")
    torchrun = (TORCH, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    run = (*COMMAND, "run", "--timeout", "120", "--ranks", "0,1,1", "--", TORCH, "-c", JOB)
    said = launch(machine, *torchrun, "--nproc-per-node=3", "--no-python", *run)
    assert said == [[str(rank), "3", "0", machine.uuid(gpu)] for rank, gpu in enumerate((0, 1, 1))]


@pytest.mark.parametrize(
    ("mpirun", "rank", "local_rank"),
    [
        (
            "mpirun.openmpi --allow-run-as-root --oversubscribe --mca plm_rsh_agent false",
            "OMPI_COMM_WORLD_RANK",
            "OMPI_COMM_WORLD_LOCAL_RANK",
        ),
        ("mpirun.mpich", "PMI_RANK", "MPI_LOCALRANKID"),
    ],
    ids=["Open MPI", "MPICH"],
)
def test_mpirun(machine, require, mpirun, rank, local_rank):
    require(which(mpirun.split()[0]), mpirun.split()[0])
    job = ("sh", "-c", f"echo ${rank} ${local_rank} $CUDA_VISIBLE_DEVICES")
    run = (*COMMAND, "run", "--timeout", "120", "--ranks", "1,1", "--", *job)
    said = launch(machine, *mpirun.split(), "-n", "2", *run)
    assert said == [[str(number), "0", machine.uuid(1)] for number in range(2)]
