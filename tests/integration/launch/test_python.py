import subprocess
import sys
import textwrap

import pytest

slow = pytest.mark.slow
PRELUDE = """
import ctypes, os, subprocess, sys, gpudoctor, pytest
def visible(): return os.environ.get("CUDA_VISIBLE_DEVICES")
def has_driver(): return any(name in open("/proc/self/maps").read() for name in ("libcuda", "nvidia-ml"))
"""  # noqa: E501


def script(machine, text):
    program = PRELUDE + textwrap.dedent(text)
    done = subprocess.run([sys.executable, "-c", program], env=machine.env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


@slow
def test_a_lease_sets_the_gpus_and_gives_them_back(machine):
    machine.gpus(3)
    text = """
        other = gpudoctor.pick(1)
        with gpudoctor.pick(2, min_free="1G") as lease:
            print(visible(), [gpu.index for gpu in lease.gpus], has_driver())
            assert gpudoctor.require_healthy().gpus[0].checks["memory"] == "passed"
            with pytest.raises(gpudoctor.NotEnoughGpusError) as caught:
                gpudoctor.pick(1)
            assert "leased" in caught.value.reasons["GPU 1"]
        other.release()
        print(visible(), gpudoctor.pick(3, level="passive").visible_devices)
    """
    assert script(machine, text) == "1,2 [1, 2] False\nNone 0,1,2"


@slow
def test_fits_runs_in_a_fork_that_sees_one_gpu(machine):
    machine.gpus(5)
    text = """
        def fits(gpu):
            assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0 and visible() == gpu.uuid
            if gpu.index == 0: raise MemoryError("too\\nlarge")
            if gpu.index == 1: return False
            if gpu.index == 2: os.abort()
            if gpu.index == 3: ctypes.CDLL(None).pause()
        with pytest.raises(gpudoctor.NotEnoughGpusError) as caught:
            gpudoctor.pick(2, fits=fits, level="passive", timeout=3)
        print(*caught.value.reasons.values(), has_driver(), sep="\\n")
    """
    assert script(machine, text).splitlines() == [
        "fits() raised MemoryError: too large",
        "fits() returned False",
        "fits() was ended by signal 6",
        "fits() did not end within 3 s; --timeout sets that",
        "False",
    ]


@slow
def test_each_step_of_the_chooser_can_be_overridden(machine):
    machine.gpus(4)
    machine.set(3, ecc_uncorrected=1)
    text = """
        class Odd(gpudoctor.Chooser):
            def eligible(self, gpu): return super().eligible(gpu) and gpu.index % 2
        class Last(gpudoctor.Chooser):
            def rank(self, gpu): return -gpu.index
        class Ends(gpudoctor.Chooser):
            def choose(self, ranked, count): return [ranked[0], ranked[-1]]
        for chooser, count in ((Odd(), 1), (Last(), 1), (Ends(), 2)):
            with gpudoctor.pick(count, chooser=chooser, level="passive"):
                print(visible())
        with pytest.raises(gpudoctor.UsageError, match="must return 1"):
            gpudoctor.pick(1, chooser=Ends(), level="passive")
    """
    assert script(machine, text).split() == ["1", "2", "0,2"]


@slow
def test_a_choice_that_cuda_would_ignore_is_refused(machine):
    text = """
        ctypes.CDLL("libcuda.so.1").cuInit(0)
        with pytest.raises(gpudoctor.UsageError) as caught, gpudoctor.pick(level="passive"):
            pass
        print(caught.value)
    """
    assert "CUDA has already started" in script(machine, text)


@slow
def test_a_rank_that_runs_the_script_again_gets_the_same_gpus(machine):
    machine.gpus(4)
    machine.job()
    text = """
        again = "import gpudoctor; print(gpudoctor.pick(2).visible_devices)"
        with gpudoctor.pick(2):
            job = [sys.executable, "tests/support/job.py"]
            with subprocess.Popen(job, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first_rank:
                first_rank.stdout.readline()
                subprocess.run([sys.executable, "-c", again], env=os.environ | {"LOCAL_RANK": "1"})
    """
    assert script(machine, text) == "1,2"


@slow
def test_require_healthy_raises_with_the_report_and_a_rank_keeps_to_its_own(machine):
    machine.gpus(3)
    machine.set(0, ecc_uncorrected=1)
    text = """
        with pytest.raises(gpudoctor.UnhealthyError, match="ecc-uncorrectable") as caught:
            gpudoctor.require_healthy(level="passive")
        print(caught.value.report.verdict)
        os.environ.update(LOCAL_RANK="0", LOCAL_WORLD_SIZE="2", CUDA_VISIBLE_DEVICES="2,0")
        print(*(gpu.index for gpu in gpudoctor.require_healthy().gpus))
        os.environ.update(LOCAL_RANK="1", CUDA_VISIBLE_DEVICES="1")
        print(gpudoctor.require_healthy().gpus[0].verified_bytes >> 20)
    """
    assert script(machine, text).split() == ["unhealthy", "2", "128"]


def test_a_gate_checks_while_its_block_runs_and_raises_at_its_end(machine):
    text = """
        import time
        calls = os.environ["FAKE_MACHINE"] + "/calls"
        with gpudoctor.gate(timeout=60):
            while not (os.path.exists(calls) and "cuLaunchKernel" in open(calls).read()):
                time.sleep(0.01)
        with pytest.raises(gpudoctor.UnhealthyError, match="gpu-missing") as caught:
            with gpudoctor.gate(expect_gpus=2):
                print("ran")
        print(caught.value.report.gpus[0].checks["memory"], has_driver())
        with pytest.raises(ChildProcessError):
            os.wait()
    """
    assert script(machine, text) == "ran\npassed False"


@slow
def test_a_gate_and_errors_that_are_not_the_gpus(machine):
    text = """
        with pytest.raises(gpudoctor.UsageError, match="level"), gpudoctor.gate(level="deep"):
            raise SystemExit("a wrong argument is refused before the block")
        with pytest.raises(gpudoctor.UsageError, match="--gpu: 7"), gpudoctor.gate(gpus=7):
            pass
        with pytest.raises(KeyError), gpudoctor.gate():
            raise KeyError
        with pytest.raises(gpudoctor.UnhealthyError) as caught, gpudoctor.gate(expect_gpus=2):
            raise KeyError
        print(repr(caught.value.__context__))
    """
    assert script(machine, text) == "KeyError()"


@slow
def test_ctrl_c_in_a_gate_does_not_wait_for_the_driver(machine):
    machine.set(hang_cuInit=1)
    text = """
        with pytest.raises(KeyboardInterrupt), gpudoctor.gate(timeout="1h"):
            raise KeyboardInterrupt
        print("out")
    """
    assert script(machine, text) == "out"


START_CUDA = """
        import time
        def called(name):
            calls = os.environ["FAKE_MACHINE"] + "/calls"
            return os.path.exists(calls) and name in open(calls).read()
        def start_cuda():
            cuda, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
            assert cuda.cuInit(0) == 0
            assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0) == 0
            cuda.cuCtxSetCurrent(handle)
            assert cuda.cuMemAlloc_v2(ctypes.byref(handle), ctypes.c_size_t(12 << 30)) == 0
"""


@slow
@pytest.mark.parametrize("moment", ["True", "called('cuEventSynchronize')"])
@pytest.mark.parametrize("driver", ["580.95.05", "535.104.05"], ids=["own PIDs", "the host's PIDs"])
def test_a_block_that_starts_cuda_finds_room_and_is_no_other_job(machine, moment, driver):
    machine.container()
    machine.write("/sys/module/nvidia/version", driver)
    machine.set(driver=driver, hang_cuEventSynchronize=1, context_ms=1500)
    text = f"""
        with pytest.raises(gpudoctor.UnhealthyError) as caught:
            with gpudoctor.gate(require_idle=True, expect_gpus=2):
                while not ({moment}):
                    time.sleep(0.01)
                start_cuda()
                os.unlink(os.environ["FAKE_MACHINE"] + "/settings/hang.cuEventSynchronize")
        report = caught.value.report
        print([found.id for found in report.findings], report.gpus[0].checks["memory"])
        print(caught.value.__context__, "the gate's block started CUDA" in str(report.not_checked))
    """
    assert script(machine, START_CUDA + text) == "['gpu-missing'] passed\nNone True"


@slow
def test_in_exclusive_mode_a_gate_tests_after_its_block(machine):
    machine.set(compute_mode=3)
    text = """
        with gpudoctor.gate():
            time.sleep(2)
            print(called("cuDevicePrimaryCtxRetain"))
        print(called("cuLaunchKernel"))
        sys.stderr = sys.stdout
        with gpudoctor.gate():
            start_cuda()
    """
    untested = "GPU 0 was not tested (exclusive mode, and the gate's block started CUDA)."
    assert script(machine, START_CUDA + text) == f"False\nTrue\ngpudoctor: {untested}"
