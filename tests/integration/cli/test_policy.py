import json
import subprocess
import sys

import pytest

from tests.support.scenario import fires, spares

slow = pytest.mark.slow
USUAL = "/etc/gpudoctor/policy.toml"
FULL = ("--level", "full")


@slow
def test_one_good_node_teaches_the_fleet(machine, tmp_path):
    machine.nccl(gpus=3)
    machine.set(nvlinks=18)
    machine.write(USUAL, "broken, and not read by this command")
    learned = machine.run("policy", *FULL).out
    assert "\ngpus = 3\nnvlinks = 18  #" in learned and "driver" not in learned
    assert "\nmemory_rate = 2720.00e9  # 85% of 3,200 GB/s\n" in learned
    machine.write(USUAL, learned)
    assert machine.check(*FULL, "--strict").code == 0
    machine.set(nccl_rate=7, nvlinks_inactive=1, driver="570.1")
    run = machine.check(*FULL, "--lenient", "--report", f"json:{tmp_path}/saved.json")
    assert run.faults == dict.fromkeys(("underperforming", "nvlink-error"), "error")
    assert run.code == 1 and "NCCL bus bandwidth is under" in run.says("underperforming")
    machine.remove(USUAL)
    again = machine.run("explain", tmp_path / "saved.json", "--format", "json")
    assert again.report["findings"] == run.report["findings"]


@slow
@pytest.mark.parametrize(
    ("fault", "code"),
    [({"ecc_uncorrected": 1}, 1), ({"pcie_width": 4}, 1), ({"fail_cuModuleLoadData": 221}, 3)],
)
def test_nothing_is_learned_from_a_node_that_has_not_passed(machine, fault, code):
    machine.set(**fault)
    run = machine.run("policy")
    assert (run.code, run.out) == (code, "")


def test_a_node_that_came_back_short_stops_every_gate(machine):
    machine.gpus(2)
    machine.write(USUAL, "[expect]\ngpus = 3")
    machine.env["CUDA_VISIBLE_DEVICES"] = "0"
    assert machine.check("--lenient").faults == {"gpu-missing": "error"}
    assert machine.run("run", "/bin/true").code == 125
    picked = machine.run("pick", "--level", "passive")
    assert picked.code == 1 and "the policy expects 3" in picked.text
    program = "import gpudoctor\nwith gpudoctor.gate(): pass"
    done = subprocess.run([sys.executable, "-c", program], env=machine.env, capture_output=True)
    assert b"the policy expects 3" in done.stderr
    assert machine.run("run", "--count", 1, "--expect-gpus", 1, "/bin/true").code == 0
    assert machine.check("--policy", "").code == 0


@slow
@spares("gpu-missing", "underperforming")
def test_a_job_that_sees_part_of_the_node_is_not_short(machine):
    machine.nccl(gpus=4)
    machine.write(USUAL, "[expect]\ngpus = 4\n[floors]\nnccl_bus_rate = 400e9")
    machine.env["CUDA_VISIBLE_DEVICES"] = "1,2"
    assert machine.check().gaps["the policy's floors"] == "they take --level full"
    run = machine.check(*FULL)
    assert run.gaps["the policy's floor for nccl_bus_rate"] == "not measured"
    return run


@slow
@fires("pcie-degraded", ecc_uncorrectable="warning")
def test_a_warning_is_made_fatal_and_an_error_is_not(machine):
    machine.set(pcie_width=4, ecc_uncorrected=1)
    machine.write(USUAL, '[severity]\npcie-degraded = "error"\necc-uncorrectable = "warning"')
    assert machine.check("--lenient", "--ignore", "pcie-degraded").code == 0
    return machine.check("--lenient")


@slow
def test_a_broken_policy_is_wrong_usage(machine):
    machine.write(USUAL, "[expect]\nnvlink = 18")
    run = machine.run("check", "--lenient")
    assert (run.code, run.out) == (2, "") and f"{USUAL}:2: " in run.err


@slow
def test_fleet_names_the_odd_one_out_in_every_figure(machine, tmp_path):
    report = machine.check().report
    usual = {"nccl_bus_rate": 350e9, "tensor_rate": 8e14, "peak_temperature": 70}
    odd = {0: {"nccl_bus_rate": 20e9}, 1: {"peak_temperature": 86}, 2: {"pcie_replays": 40}}
    for n in range(5):
        report["host"], report["gpus"][0]["figures"] = f"n{n}", usual | odd.get(n, {})
        (tmp_path / f"n{n}.json").write_text(json.dumps(report))
    merged = machine.run("fleet", *tmp_path.glob("n*.json"), "--format", "json")
    assert [tuple(one.values()) for one in merged.report["odd"]] == [
        ("n0", "NCCL bus bandwidth", "20 GB/s", "350 GB/s"),
        ("n1", "peak temperature", "86 C", "70 C"),
        ("n2", "new PCIe replays", "40", "0"),
    ]
    (tmp_path / "fleet.json").write_text(merged.out)
    again = machine.run("fleet", tmp_path / "fleet.json", "--format", "json")
    assert again.report["odd"] == merged.report["odd"]
