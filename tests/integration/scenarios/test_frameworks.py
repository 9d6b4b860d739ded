"""How the job's packages are run. tests/system has real ones, and the rules have unit tests."""

import sys

import pytest

from tests.support.driving import GIB, wait_until
from tests.support.scenario import fires, spares

slow = pytest.mark.slow
# A stand-in for CuPy, which logs what it is shown and gives the answer that it is told to.
CUPY = """
import os, time

__version__ = "14.0"


class array:
    def __init__(self, *_):
        with open(os.environ["FAKE_MACHINE"] + "/shown", "a") as log:
            print(os.environ["CUDA_VISIBLE_DEVICES"], file=log)

    __matmul__ = __getitem__ = __add__ = get = lambda self, *_: self

    def sum(self):
        {}
"""


def with_cupy(machine, answer="return 1566"):
    (machine.folder / "site").mkdir()
    (machine.folder / "site/cupy.py").write_text(CUPY.format(answer))
    machine.env["PYTHONPATH"] += f":{machine.folder}/site"
    return "--python", sys.executable


def shown(machine):
    log = machine.folder / "shown"
    return log.read_text().split() if log.exists() else []


@spares("torch-failed", "framework-failed")
def test_another_framework_needs_no_torch(machine):
    run = machine.check(*with_cupy(machine))
    assert run.gpu()["checks"]["cupy"] == "passed" and "torch" not in run.gpu()["checks"]
    return run


@slow
@fires("framework-failed")
@pytest.mark.parametrize("answer", ["return 1", "return float('nan')", "os.abort()", "1 / 0"])
def test_a_wrong_value_or_a_crash_is_the_jobs_fault(machine, answer):
    run = machine.check(*with_cupy(machine, answer))
    assert (run.gpu()["checks"]["cupy"], run.gpu()["verdict"]) == ("failed", "healthy")
    return run


@slow
@spares("framework-failed", verdict="unknown")
def test_one_that_hangs_does_not_pass(machine):
    return machine.check("--timeout", "5", *with_cupy(machine, "time.sleep(99)"))


@slow
def test_one_idle_gpu_of_each_kind_is_used(machine):
    machine.gpus(4)
    machine.set(3, capability=86)
    machine.job(sees="0")
    machine.check(*with_cupy(machine))
    assert shown(machine) == [machine.uuid(1), machine.uuid(3)]


@slow
def test_a_busy_gpu_and_the_passive_level_get_no_operation(machine):
    options = with_cupy(machine)
    assert machine.check("--level", "passive", *options).verdict == "healthy"
    machine.job()
    assert (machine.check(*options).verdict, shown(machine)) == ("untested", [])


@slow
def test_a_job_that_starts_during_an_import_is_left_alone(machine):
    options, begun = with_cupy(machine), machine.folder / "begun"
    with open(machine.folder / "site/cupy.py", "a") as module:
        module.write(f"open('{begun}', 'w')\nwhile os.path.exists('{begun}'): time.sleep(0.02)\n")
    check = machine.start("check", "--format", "json", *options)
    wait_until(begun.exists)
    machine.job()
    begun.unlink()
    assert (machine.finish(check).verdict, shown(machine)) == ("untested", [])


@slow
@pytest.mark.parametrize(
    ("settings", "together"),
    [({}, True), ({"compute_mode": 3}, False), ({"total": 3 * GIB}, False)],
)
def test_they_take_turns_where_two_contexts_do_not_fit(machine, settings, together):
    """The stand-in lingers, and then looks whether torch has reached its convolution."""
    machine.set(**settings)
    reached = machine.folder / "reached"
    options = with_cupy(machine, f"time.sleep(2); return 1566 * os.path.exists('{reached}')")
    machine.torch(convolution_mark=reached)
    assert machine.check(*options).gpu()["checks"]["cupy"] == ("passed" if together else "failed")


@slow
@fires("jit-toolchain-broken", "info")
def test_the_nvcc_and_the_pin_are_read(machine):
    machine.program("nvcc", "echo 'Cuda compilation tools, release 11.8, V11.8.89'")
    (info := machine.folder / "site/torch-2.11.0.dist-info").mkdir(parents=True)
    needs = 'Requires-Dist: triton==3.6.0; platform_system == "Linux"'
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: torch\n{needs}\n")
    machine.env["PYTHONPATH"] += f":{info.parent}"
    run = machine.check(*machine.torch())
    assert run.report["evidence"]["software"]["triton_pin"] == "3.6.0"
    assert "nvcc 11.8 cannot build" in run.says("jit-toolchain-broken")
    return run
