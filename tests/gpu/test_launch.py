import subprocess
import sys

import pytest

from tests.support.driving import COMMAND, ROOT

EXAMPLES = ROOT / "docs/examples"
ALLOCATE = f"{sys.executable} -S {ROOT}/tests/support/job.py --mib %d"


def test_a_job_starts_on_an_empty_gpu_that_is_leased_to_it_alone(gpu):
    script = f"{' '.join(COMMAND)} check --level passive --require-idle >&2; echo; read _"
    job = gpu.start("run", "--count", 1, "sh", "-ec", script, stdin=subprocess.PIPE)
    assert job.stdout.readline() == "\n"
    assert f"leased to PID {job.pid}" in gpu.run("pick").text
    job.kill()
    assert gpu.run("pick").code == 0
    gpu.finish(job)


def test_a_trial_decides(gpu):
    assert gpu.run("pick", "--trial", ALLOCATE % 1024).code == 0
    assert "the trial exited with 1" in gpu.run("pick", "--trial", ALLOCATE % 2**20).text


def test_a_busy_gpu_is_only_shared(gpu):
    gpu.job()
    assert (gpu.run("pick").code, gpu.run("pick", "--allow-shared").code) == (1, 0)


def test_a_job_beside_another_gets_a_context_first(gpu):
    neighbour = gpu.job()
    run = gpu.run("run", "true")
    assert run.code == 0 and f"starting on GPU 0, beside PID {neighbour.pid} " in run.err


def test_lightning(gpu):
    command = [sys.executable, EXAMPLES / "train_lightning.py"]
    out = subprocess.check_output(command, env=gpu.env, text=True)
    assert f"Trained 16 steps on {gpu.env['CUDA_VISIBLE_DEVICES']}" in out


def test_torchrun(gpu):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    run = gpu.run("run", "--count", 1, "--", *torchrun, EXAMPLES / "train_ddp.py")
    assert (run.code, run.out.splitlines()[-1]) == (0, "Rank 0 trained on cuda:0"), run.err


def test_a_choice_after_cuda_has_started_is_refused(gpu):
    program = (
        "import ctypes, gpudoctor; ctypes.CDLL('libcuda.so.1').cuInit(0)\nwith gpudoctor.pick(): 0"
    )
    gpu.env.pop("CUDA_VISIBLE_DEVICES")
    done = subprocess.run([sys.executable, "-c", program], env=gpu.env, capture_output=True)
    assert b"CUDA has already started" in done.stderr


@pytest.mark.parametrize("level", ["quick", "full"])
def test_a_gates_block_that_starts_cuda_at_any_moment_gets_its_memory(gpu, level):
    program = """if True:
        import ctypes, sys, time, gpudoctor
        cuda, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        with gpudoctor.gate(require_idle=True, level=sys.argv[2]):
            time.sleep(float(sys.argv[1]))
            assert cuda.cuInit(0) == 0
            assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0) == 0
            cuda.cuCtxSetCurrent(handle)
            free, total = ctypes.c_size_t(), ctypes.c_size_t()
            cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
            assert free.value > 0.9 * total.value, free
    """
    gpu.env["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"  # the fastest that a context can be made
    for twentieths in range(16) if level == "quick" else range(22, 38, 3):
        command = [sys.executable, "-c", program, str(twentieths / 20), level]
        done = subprocess.run(command, env=gpu.env, capture_output=True, text=True)
        assert done.returncode == 0, (twentieths, done.stderr)
