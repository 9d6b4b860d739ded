"""Each unit's test, against faults that are planted in its PTX. They change values only."""

import csv
import shutil
import subprocess

import pytest

from gpudoctor.catalog.units import unit_text
from tests.support.driving import COMMAND, MIB

# unit: an instruction of its step, and a register of its result
RESULTS = {
    "tensor-bf16": ("mma.sync", "%d8"),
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
    "registers": ("min.u32", "%held239"),
    "tma": ("ld.shared.v4", "%d3"),
    "l2": ("mul.lo.u64", "%got1"),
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


def flip(sabotage, unit, conditions, result=None):
    instruction, register = result or RESULTS[unit]
    change = f"@%hit xor.b{64 if register in ('%y0', '%got1') else 32} {register}, {register}, 1;"
    label = f"\n{unit.replace('-', '_')}:"
    sabotage(label=label, instruction=instruction, ptx=when(conditions, change))


def units(run):
    return {u["name"]: u for u in run.report["evidence"]["gpus"][0]["test"]["compute"]["units"]}


@pytest.fixture
def hopper(first_report):
    if not any(name in first_report["gpus"][0]["name"] for name in ("H100", "H200")):
        pytest.skip("the instructions that are named here are Hopper's")


@pytest.mark.parametrize(
    ("unit", "result"),
    [
        *((unit, None) for unit in RESULTS if unit != "l2"),
        ("tensor-bf16", ("wgmma.wait_group", "%d7")),
        ("tma", ("ld.shared::cluster", "%d4")),
    ],
)
def test_the_lowest_bit_of_one_result_names_its_unit_and_multiprocessor(
    gpu, sabotage, hopper, unit, result
):
    flip(sabotage, unit, {"%here": 77, "%thread": 37, "%round": 3}, result)
    run = gpu.check()
    assert (run.code, run.faults) == (1, {"compute-mismatch": "error"})
    assert f"the {unit_text(unit)} of SM 77." in run.says("compute-mismatch")
    assert run.finding("compute-mismatch")["facts"] == {"unit": unit, "multiprocessor": 77}


def test_a_wrong_bit_from_the_l2_cache_names_no_multiprocessor(gpu, sabotage):
    flip(sabotage, "l2", {"%block": 7, "%thread": 37, "%round": 3})
    run = gpu.check()
    assert (run.code, run.faults) == (1, {"compute-mismatch": "error"})
    found = run.finding("compute-mismatch")
    assert found["summary"] == "Wrong answers came from the L2 cache."
    assert found["facts"] == {"unit": "l2"}


def test_a_byte_past_the_middle_of_the_cache_is_read_by_many_multiprocessors(
    gpu, sabotage, hopper, first_report
):
    size = (60 if "H200" in first_report["gpus"][0]["name"] else 50) * MIB
    sabotage(kernel="fill", offset=size * 51 // 100)
    run = gpu.check()
    assert run.faults == {"compute-mismatch": "warning"}  # it is spoiled only once
    assert "One wrong answer came from the L2 cache" in run.says("compute-mismatch")
    assert len(units(run)["l2"]["wrong_once"]) > 30


def test_the_tma_reads_another_block_and_not_its_own(gpu, sabotage, hopper):
    """The bit is flipped on its way into SM 77's shared memory, and so only a neighbour sees it."""
    flip(sabotage, "tma", {"%here": 77, "%thread": 37}, ("add.u32 %word, %w2", "%word"))
    wrong = units(gpu.check())["tma"]["wrong"]
    assert wrong and 77 not in wrong


def test_where_a_cluster_is_refused_the_tma_is_proved_without(gpu, sabotage, hopper):
    sabotage(multiprocessors=63)
    run = gpu.check()
    assert (run.code, run.faults, units(run)["tma"]["reached"]) == (0, {}, 63)


def test_the_host_knows_better_when_all_multiprocessors_agree(gpu, sabotage, hopper):
    flip(sabotage, "tensor-bf16", {"%thread": 37})
    run = gpu.check()
    assert run.faults == {"compute-mismatch": "error"}
    assert {name for name, unit in units(run).items() if unit["wrong"]} == {"tensor-bf16"}


def test_a_multiprocessor_that_does_nothing_cannot_pass(gpu, sabotage):
    # In each kernel's first unit only: a block that ends inside a cluster would cause an Xid.
    leave = when({"%here": 5, "%unit": 0}, "@%hit ret;")
    sabotage(label=".entry units", instruction="%ctaid.x", ptx=leave)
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
    ("capability", "count"),
    [(52, 0), (61, 10), (70, 11), (75, 12), (80, 15), (86, 14), (89, 15), (120, 16)],
)
def test_the_kernels_of_other_chips_give_the_hosts_answers(
    gpu, sabotage, hopper, capability, count
):
    sabotage(capability=capability)
    run = gpu.check("--strict")
    assert (run.code, run.faults) == (0, {})
    assert len([unit for unit in units(run).values() if unit["reached"]]) == count


def test_a_wrong_bit_under_load(gpu, sabotage, hopper):
    flip(
        sabotage,
        "tensor-bf16",
        {"%here": 77, "%thread": 37, "%round": 50},
        ("wgmma.wait_group", "%d0"),
    )
    gpu.env["SPOIL_LABEL"] = ".branchtargets tensor_bf16;"  # the load's kernel has no other unit
    run = gpu.check("--level", "full")
    assert run.faults == {"compute-mismatch": "error"}
    assert (run.gpu()["checks"]["compute"], run.gpu()["checks"]["tensor"]) == ("passed", "failed")
    assert "the bf16 tensor cores of SM 77" in run.says("compute-mismatch")


def test_the_tensor_cores_get_ten_milliseconds(gpu, hopper):
    found = units(gpu.check())
    assert list(found) == list(RESULTS)
    assert sum(unit["seconds"] for name, unit in found.items() if "tensor" in name) >= 0.010


@pytest.fixture
def profile(gpu, hopper, tmp_path):
    """Gives each metric's value in the first launches of the units' kernels."""
    ncu = shutil.which("ncu") or shutil.which("/usr/local/cuda/bin/ncu")
    if not ncu:
        pytest.skip("Nsight Compute is not installed")

    def run(metrics, launches):
        options = ["--clock-control=none", "--target-processes=all", "--csv", "--kernel-name=units"]
        options += [f"--launch-count={launches}", f"--metrics={','.join(metrics)}"]
        log = tmp_path / "counters.csv"
        check = [*COMMAND, "check", "--timeout=120"]
        subprocess.run([ncu, *options, f"--log-file={log}", *check], env=gpu.env, timeout=170)
        lines = [line for line in log.read_text().splitlines() if line.startswith('"')]
        values = {metric: [] for metric in metrics}
        for row in csv.DictReader(lines):
            values[row["Metric Name"]].append(float(row["Metric Value"].replace(",", "")))
        return values

    return run


def test_nsight_compute_sees_the_tma_the_registers_and_the_cache(profile):
    metrics = [
        "l1tex__m_l1tex2xbar_write_bytes_mem_global_op_tma_st.sum",
        "l1tex__m_xbar2l1tex_read_bytes_mem_global_op_tma_ld.sum",
        "sm__sass_inst_executed_op_dshared_ld.sum",
        "launch__grid_size",
        "launch__registers_per_thread",
        "sm__sass_inst_executed_op_local.sum",
        "lts__t_sector_hit_rate.pct",
    ]
    stored, loaded, remote, blocks, registers, local, hits = profile(metrics, 100).values()
    tma, cache = len(COUNTERS), slice(len(COUNTERS) + 1, len(COUNTERS) + 3)
    print(stored[tma], loaded[tma], remote[tma], max(registers), hits[cache])
    assert stored[tma] == loaded[tma] == 17 * 4096 * blocks[tma]  # a tile in each of 17 rounds
    assert remote[tma] > 0
    assert max(registers) > 240 and not any(local)
    assert min(hits[cache]) > 90  # though the profiler empties the cache before each launch


def test_nsight_compute_sees_each_other_unit_at_work(profile):
    counts = profile(COUNTERS.values(), len(COUNTERS))
    for launch, (unit, counter) in enumerate(COUNTERS.items()):
        each = counts[counter]
        print(unit, counter, each)
        # The frame's own loop moves some counters too, as in the launch of the fp32 or fp64 unit.
        frame = each[list(COUNTERS).index("fma-fp64" if unit == "fma-fp32" else "fma-fp32")]
        assert each[launch] > 1.2 * frame, unit
