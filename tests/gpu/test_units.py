"""Each unit's test, against faults that are planted in its PTX. They change values only."""

import csv
import shutil
import subprocess

import pytest

from gpudoctor.catalog.units import unit_text
from tests.support.driving import COMMAND

# unit: an instruction of its step, and a register of its result
RESULTS = {
    "tensor-bf16": ("mma.sync", "%d0"),
    "tensor-fp16": ("mma.sync", "%d1"),
    "tensor-tf32": ("mma.sync", "%d2"),
    "tensor-int8": ("mma.sync", "%d3"),
    "tensor-fp8": ("wgmma.wait_group", "%d0"),  # its result is there only after the wait
    "tensor-fp64": ("mma.sync", "%y0"),
    "fma-fp32": ("fma.rn", "%d0"),
    "fma-fp64": ("fma.rn", "%y0"),
    "fma-fp16": ("fma.rn", "%d0"),
    "integer": ("mad.hi", "%d1"),
    "special": ("rsqrt.approx", "%d2"),
    "shared": ("ld.shared", "%got"),
    "shuffle": ("shfl.sync.bfly", "%d1"),
    "atomic": ("atom.global", "%d1"),
}
# unit: a counter of Nsight Compute that only this kind of work moves
COUNTERS = {
    "tensor-bf16": "sm__ops_path_tensor_src_bf16_dst_fp32.sum",
    "tensor-fp16": "sm__ops_path_tensor_src_fp16.sum",
    "tensor-tf32": "sm__ops_path_tensor_src_tf32_dst_fp32.sum",
    "tensor-int8": "sm__ops_path_tensor_src_int8.sum",
    "tensor-fp8": "sm__ops_path_tensor_src_fp8.sum",
    "tensor-fp64": "sm__ops_path_tensor_src_fp64.sum",
    "fma-fp32": "sm__sass_thread_inst_executed_op_ffma_pred_on.sum",
    "fma-fp64": "sm__sass_thread_inst_executed_op_dfma_pred_on.sum",
    "fma-fp16": "sm__sass_thread_inst_executed_op_hfma_pred_on.sum",
    "integer": "sm__sass_thread_inst_executed_op_integer_pred_on.sum",
    "special": "sm__inst_executed_pipe_xu.sum",
    "shared": "sm__sass_inst_executed_op_shared_ld.sum",
    "shuffle": "sm__sass_thread_inst_executed_op_inter_thread_communication_pred_on.sum",
    "atomic": "sm__sass_inst_executed_op_global_atom.sum",
}


def when(conditions, then):
    """PTX that does something in the threads where each register has its value."""
    lines = ["{", ".reg .b32 %here;", ".reg .pred %hit;", "mov.u32 %here, %smid;"]
    lines.append("setp.eq.u32 %hit, %here, %here;")
    lines += [f"setp.eq.and.u32 %hit, {name}, {n}, %hit;" for name, n in conditions.items()]
    return "\n".join([*lines, then, "}"])


def flip(sabotage, unit, conditions, instruction=None):
    register = RESULTS[unit][1]
    change = f"@%hit xor.b{64 if register == '%y0' else 32} {register}, {register}, 1;"
    sabotage(
        label=f"\n{unit.replace('-', '_')}:",
        instruction=instruction or RESULTS[unit][0],
        ptx=when(conditions, change),
    )


def units(run):
    return {u["name"]: u for u in run.report["evidence"]["gpus"][0]["test"]["compute"]["units"]}


@pytest.fixture
def hopper(first_report):
    if not any(name in first_report["gpus"][0]["name"] for name in ("H100", "H200")):
        pytest.skip("the instructions that are named here are Hopper's")


@pytest.mark.parametrize("unit", RESULTS)
def test_the_lowest_bit_of_one_result_names_its_unit_and_multiprocessor(
    gpu, sabotage, hopper, unit
):
    flip(sabotage, unit, {"%here": 77, "%thread": 37, "%round": 3})
    run = gpu.check()
    assert (run.code, run.faults) == (1, {"compute-mismatch": "error"})
    assert f"the {unit_text(unit)} of SM 77." in run.says("compute-mismatch")
    assert run.finding("compute-mismatch")["facts"] == {"unit": unit, "multiprocessor": 77}


def test_the_host_knows_better_when_all_multiprocessors_agree(gpu, sabotage, hopper):
    flip(sabotage, "tensor-bf16", {"%thread": 37})
    run = gpu.check()
    assert run.faults == {"compute-mismatch": "error"}
    assert {name for name, unit in units(run).items() if unit["wrong"]} == {"tensor-bf16"}


def test_a_multiprocessor_that_does_nothing_cannot_pass(gpu, sabotage):
    sabotage(label=".entry units", instruction="%ctaid.x", ptx=when({"%here": 5}, "@%hit ret;"))
    run = gpu.check()
    assert run.faults == {"compute-mismatch": "error"}
    assert "left no answer" in run.says("compute-mismatch")


def test_a_slow_multiprocessor(gpu, sabotage):
    pause = when({"%here": 9}, "@%hit nanosleep.u32 2000;")
    sabotage(label="\ntensor_fp16:", instruction="mma.sync", ptx=pause)
    run = gpu.check()
    assert run.faults == {"underperforming": "warning"}
    assert "the fp16 tensor cores of SM 9 " in run.says("underperforming")


def test_ptx_that_the_driver_refuses_is_no_fault_of_the_gpu(gpu, sabotage):
    sabotage(label="\ntensor_tf32:", instruction="mma.sync", ptx="no.such.instruction;")
    run = gpu.check()
    assert (run.code, run.faults) == (0, {})
    assert [name for name, unit in units(run).items() if unit["not_run"]] == ["tensor-tf32"]
    assert "could not compile" in run.gaps["tf32 tensor cores"]


@pytest.mark.parametrize(
    ("capability", "count"), [(52, 0), (61, 8), (70, 9), (75, 10), (80, 13), (86, 12), (89, 13)]
)
def test_the_kernels_of_older_chips_give_the_hosts_answers(
    gpu, sabotage, hopper, capability, count
):
    sabotage(capability=capability)
    run = gpu.check("--strict")
    assert (run.code, run.faults) == (0, {})
    assert len([unit for unit in units(run).values() if unit["reached"]]) == count


def test_a_wrong_bit_under_load(gpu, sabotage, hopper):
    flip(sabotage, "tensor-bf16", {"%here": 77, "%thread": 37, "%round": 50}, "wgmma.wait_group")
    gpu.env["SPOIL_LABEL"] = ".branchtargets tensor_bf16;"  # the load's kernel has no other unit
    run = gpu.check("--level", "full")
    assert run.faults == {"compute-mismatch": "error"}
    assert (run.gpu()["checks"]["compute"], run.gpu()["checks"]["tensor"]) == ("passed", "failed")
    assert "the bf16 tensor cores of SM 77" in run.says("compute-mismatch")


def test_the_tensor_cores_get_ten_milliseconds(gpu, hopper):
    found = units(gpu.check())
    assert list(found) == list(RESULTS)
    assert sum(unit["seconds"] for name, unit in found.items() if "tensor" in name) >= 0.010


def test_nsight_compute_sees_each_unit_at_work(gpu, hopper, tmp_path):
    ncu = shutil.which("ncu") or shutil.which("/usr/local/cuda/bin/ncu")
    if not ncu:
        pytest.skip("Nsight Compute is not installed")
    options = ["--clock-control=none", "--target-processes=all", "--csv", "--kernel-name=units"]
    options += [f"--launch-count={len(COUNTERS)}", f"--metrics={','.join(COUNTERS.values())}"]
    log = tmp_path / "counters.csv"
    check = [*COMMAND, "check", "--timeout=120"]
    subprocess.run([ncu, *options, f"--log-file={log}", *check], env=gpu.env, timeout=170)
    rows = csv.DictReader(line for line in log.read_text().splitlines() if line.startswith('"'))
    counts = {(int(r["ID"]), r["Metric Name"]): r["Metric Value"].replace(",", "") for r in rows}
    for launch, (unit, counter) in enumerate(COUNTERS.items()):
        each = [float(counts[n, counter]) for n in range(len(COUNTERS))]
        print(unit, counter, each)
        assert each[launch] > sorted(each)[len(each) // 2], unit  # more than the loop itself takes
