"""A failed test stands until that test passes."""

import json
import shutil

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpudoctor.system.clock import epoch_seconds
from tests.support.driving import ROOT

slow = pytest.mark.slow
PASSIVE = ("--level", "passive")
RECORD = "var/lib/gpudoctor/tests.json"


@pytest.fixture
def node(machine):
    (machine.root / RECORD).parent.mkdir()
    machine.gpus(2)
    return machine


def test_every_check_sees_a_failed_test_until_it_passes(node):
    node.set(1, corrupt_offset=4096)
    assert not node.check().finding("memory-corruption")["standing"]
    node.set(1, corrupt_offset=-1)
    node.reboot()
    metrics = node.folder / "metrics"
    look = node.check(*PASSIVE, "--report", f"prometheus:{metrics}")
    found = look.finding("memory-corruption")
    assert (look.code, found["standing"], found["commands"]) == (1, True, ["gpudoctor check"])
    assert [gpu["verdict"] for gpu in look.report["gpus"]] == ["healthy", "unhealthy"]
    assert 'gpudoctor_verdict{verdict="unhealthy"} 1' in metrics.read_text()
    assert node.check().verdict == node.check(*PASSIVE).verdict == "healthy"


@slow
def test_a_saved_report_explains_it_elsewhere(node):
    node.set(1, corrupt_offset=4096)
    node.check()
    for options in ((), ("--redact",)):
        saved = node.check(*PASSIVE, *options).out
        assert node.explain(saved).finding("memory-corruption")["standing"]


@slow
def test_no_lesser_test_clears_it(node):
    node.set(1, corrupt_offset=4096)
    node.check()
    node.set(1, corrupt_offset=-1)
    assert node.check("--gpu", 0).verdict == "healthy"
    node.job(gpu=1)
    assert node.check().finding("memory-corruption")["standing"]
    assert node.run("pick").out.strip() == "0"
    node.end_jobs()
    assert node.check().verdict == "healthy"


@slow
def test_a_floor_stands_until_the_figure_is_measured_again(node):
    node.write("/etc/gpudoctor/policy.toml", "[floors]\nto_device_rate = 1e15")
    assert node.check("--level", "full").faults["underperforming"] == "error"
    node.remove("/etc/gpudoctor/policy.toml")
    assert node.check().finding("underperforming")["commands"] == ["gpudoctor check --level full"]
    assert "underperforming" not in node.check("--level", "full").faults


@slow
def test_it_follows_the_card_and_a_new_card_is_free_of_it(node):
    node.set(0, corrupt_offset=4096)
    node.check()
    node.set(serial=node.serial + 50)
    assert node.check(*PASSIVE).verdict == "healthy"


@slow
def test_a_mig_instance_is_cleared_only_by_its_own_test_or_the_whole_cards(node):
    node.mig(0, slots=[0, 1])
    node.set(100, corrupt_offset=4096)
    assert node.check().code == 1
    node.set(100, corrupt_offset=-1)
    assert node.check("--gpu", node.uuid(0, 1)).verdict == "healthy"
    assert node.check(*PASSIVE).finding("memory-corruption")["gpus"][0]["mig_uuid"]
    node.set(0, mig=0)
    assert node.check(*PASSIVE).code == 1
    assert node.check().verdict == "healthy"


@slow
def test_a_doubt_and_a_fault_of_the_job_do_not_stand(node):
    node.set(0, hang_cuDevicePrimaryCtxRetain=1)
    assert node.check("--timeout", 3).finding("driver-hung")["confidence"] == "likely"
    assert node.check(env=node.env | {"CUDA_VISIBLE_DEVICES": "9"}).code == 1
    assert node.check(*PASSIVE).verdict == "healthy"


@slow
def test_a_plain_check_writes_nothing_and_a_history_keeps_it_too(machine):
    machine.set(0, corrupt_offset=4096)
    assert machine.check().code == 1
    assert not any((machine.root / "var/lib").iterdir())
    history = ("--history", machine.folder / "gpus.db")
    machine.check(*history)
    assert machine.check(*PASSIVE, *history).finding("memory-corruption")["standing"]
    assert "1 failed test" in machine.run("history", *history, "--clear", 0).out
    assert machine.check(*PASSIVE, *history).verdict == "healthy"


@slow
@pytest.mark.parametrize("text", ["", "[]", '{"version": 1, "gpus": [{"uuid": 3}]}', "\0\xff"])
def test_a_damaged_record_is_said_and_set_aside(node, text):
    node.write(RECORD, text)
    look = node.check(*PASSIVE)
    assert look.code == 0 and "damaged" in look.gaps["the record of failed tests"]
    node.set(1, corrupt_offset=4096)
    node.check()
    assert node.check(*PASSIVE).code == 1
    assert (node.root / f"{RECORD}.damaged").read_text() == text


@slow
def test_a_newer_record_is_left_as_it_is(node):
    node.write(RECORD, text := '{"version": 2}')
    assert "version is 2" in node.check().gaps["the record of failed tests"]
    assert (node.root / RECORD).read_text() == text


@slow
def test_a_record_of_version_1_opens(node):
    shutil.copy(ROOT / "tests/fixtures/tests-v1.json", node.root / RECORD)
    uuid = json.loads((node.root / RECORD).read_text())["gpus"][0]["uuid"]
    node.set(serial=int(uuid[4:12], 16) - 1)
    assert node.check(*PASSIVE).finding("memory-corruption")["gpus"][0]["uuid"] == uuid


@slow
def test_a_look_reports_the_last_pass_and_the_speeds_that_it_measured(node):
    full = node.check("--level", "full").report
    metrics = node.run("check", *PASSIVE, "--format", "prometheus").out
    samples = [one for family in text_string_to_metric_families(metrics) for one in family.samples]
    ours = {
        (one.name, one.labels.get("figure")): one.value
        for one in samples
        if one.labels.get("gpu") == "1"
    }
    figures = full["gpus"][1]["figures"]
    assert ours["gpudoctor_gpu_bytes_per_second", "memory_rate"] == figures["memory_rate"]
    assert ours["gpudoctor_gpu_operations_per_second", "tensor_rate"] == figures["tensor_rate"]
    assert ours["gpudoctor_gpu_last_passed_timestamp_seconds", None] == epoch_seconds(full["time"])


@slow
def test_the_nodes_own_history_as_json(node):
    node.set(1, corrupt_offset=4096)
    node.check("--history", "/var/lib/gpudoctor/history.db")
    kept = node.run("history", "--format", "json").report
    good, bad = kept["gpus"]
    assert good["passed_at"] and not good["failed"] and not bad["repeat_offender"]
    assert [one["fault"] for one in (*bad["failed"], *kept["episodes"])] == [
        "memory-corruption"
    ] * 2
    assert "memory-corruption stands" in node.run("history").text
