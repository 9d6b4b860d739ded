"""The history, through the real command."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.driving import ROOT
from tests.support.node import Node

slow = pytest.mark.slow
REPEAT = "repeat-offender"
HOUR = 3600


@pytest.fixture
def file(machine):
    return machine.folder / "state/history.db"


def look(machine, file, *options):
    return machine.check("--level", "passive", "--history", file, *options)


def rows(file, query):
    with closing(sqlite3.connect(file)) as connection, connection:
        return connection.execute(query).fetchall()


def errors(file):
    return rows(file, "SELECT part FROM episodes WHERE is_error")


def fail_and_reboot(machine, file, times, index=0):
    for _ in range(times):
        machine.xid(79, index=index, age=5)
        machine.set(index, lost=1)
        assert look(machine, file).faults["gpu-fell-off-bus"] == "error"
        machine.set(index, lost=0)
        machine.reboot()


@slow
def test_a_gpu_that_keeps_falling_off_the_bus_is_held_until_it_is_cleared(machine, file):
    machine.gpus(2)
    look(machine, file)
    fail_and_reboot(machine, file, 2, index=1)
    assert look(machine, file).faults == {}
    fail_and_reboot(machine, file, 1, index=1)
    run = machine.check("--history", file)
    assert run.faults == {REPEAT: "error"} and run.gpu(1)["checks"]["memory"] == "passed"
    assert [gpu["verdict"] for gpu in run.report["gpus"]] == ["healthy", "unhealthy"]
    assert machine.explain(run.out).faults == run.faults
    assert machine.check().faults == {}
    shown = machine.run("history", "--history", file).out
    table, episodes = shown.split("\n\n")
    assert [row.split("  ")[-1] for row in table.splitlines()[1:]] == ["0", "3, repeat offender"]
    assert episodes.startswith(f"GPU 1 (0000:11:00.0, {machine.uuid(1)})\n")
    assert episodes.count("Xid 79") == 3
    cleared = machine.run(*run.finding(REPEAT)["commands"][1].split()[1:])
    assert cleared.out.startswith("Cleared 3 episodes") and look(machine, file).faults == {}


@slow
def test_a_new_card_has_no_past(machine, file):
    look(machine, file)
    fail_and_reboot(machine, file, 3)
    machine.set(serial=machine.serial + 500)
    assert look(machine, file).faults == {}
    rows = machine.run("history", "--history", file).out.splitlines()
    assert any(row.startswith("replaced") and row.endswith("3, repeat offender") for row in rows)


def test_three_hours_part_episodes_and_cleared_lines_do_not_count_again(machine, file):
    for hours in (12, 11, 7):
        machine.xid(119, age=hours * HOUR)
    assert REPEAT not in look(machine, file).faults
    machine.xid(119, age=2 * HOUR)
    assert REPEAT in look(machine, file).faults
    assert machine.run("history", "--history", file, "--clear", 0).code == 0
    assert REPEAT not in look(machine, file).faults and len(errors(file)) == 3


@slow
def test_a_reset_parts_episodes_and_many_checks_do_not(machine, file):
    for episode in (1, 2, 3):
        machine.xid(48, age=0)
        machine.set(ecc_uncorrected=1)
        for _ in range(2):
            assert (REPEAT in look(machine, file).faults) == (episode == 3)
        machine.set(ecc_uncorrected=0)
        look(machine, file)
        assert len(errors(file)) == episode


@slow
def test_wrong_data_counts(machine, file):
    machine.set(corrupt_offset=4096)
    assert "memory-corruption" in machine.check("--history", file).faults
    assert len(errors(file)) == 1


@slow
def test_counters_are_judged_by_their_growth_since_the_last_check(machine, file):
    node = Node(machine)
    node.count("mlx5_0", symbol_error=9000, link_downed=4)
    machine.set(0, ecc_corrected=70000)
    assert look(machine, file).faults == {}
    machine.uptime(40 * 86400 + 300)
    node.count("mlx5_0", symbol_error=9004)
    node.count("mlx5_1", link_downed=1)
    node.aer("0000:00:02.0", correctable=900)
    machine.set(0, ecc_corrected=71000)
    run = look(machine, file)
    found = {one["id"]: one["subject"] for one in run.report["findings"]}
    assert found == {
        "rdma-degraded": "mlx5_1:1",
        "pcie-degraded": "0000:00:02.0",
        "memory-wear": None,
    }
    assert machine.explain(run.out).faults == run.faults
    assert look(machine, file).faults == {}
    assert "mlx5_1:1" in machine.run("history", "--history", file).out and errors(file) == []
    machine.boot(uptime=50 * 86400)
    node.count("mlx5_1", link_downed=50)
    assert look(machine, file).faults == {}


@slow
def test_the_policy_names_the_file_and_the_option_wins(machine, file):
    (policy := machine.folder / "policy.toml").write_text('[history]\nfile = "state/history.db"\n')
    machine.env["GPUDOCTOR_POLICY"] = str(policy)
    assert machine.check("--history", "").code == 0 and not file.exists()
    assert machine.check().code == 0 and file.exists()
    assert machine.run("history").out.endswith("  0\n")


@slow
def test_sixteen_checks_at_once_lose_nothing(machine, file):
    machine.gpus(16)
    for index in range(16):
        machine.set(index, ecc_uncorrected=1)
    options = ("--level", "passive", "--history", file, "--format", "json", "--timeout", 120)
    started = [machine.start("check", *options, "--gpu", index) for index in range(16)]
    assert [machine.finish(process).gaps.get("history") for process in started] == [None] * 16
    assert sorted(errors(file)) == sorted((machine.uuid(index),) for index in range(16))


_DIES_IN_MID_WRITE = """
import os, sys
from gpudoctor.history.store import opened
with opened(sys.argv[1], 1, writing=True) as store:
    store._run("PRAGMA cache_size = 1")
    store._run("DELETE FROM episodes")
    for boot in range(50):
        store._run("INSERT INTO counts VALUES (?, ?)", (boot, "x" * 50000))
    os.kill(os.getpid(), 9)
"""


@slow
def test_a_kill_in_mid_write_loses_nothing(machine, file):
    look(machine, file)
    fail_and_reboot(machine, file, 3)
    before = file.read_bytes()
    killed = subprocess.run([sys.executable, "-c", _DIES_IN_MID_WRITE, file], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL and file.read_bytes() != before
    assert look(machine, file).faults == {REPEAT: "error"}


def _damage(file):
    data = file.read_bytes()
    file.write_bytes(data[:8192] + b"\xff" * 4096 + data[12288:])


@slow
@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda file: file.write_text("my notes\n"), "is no history"),
        (lambda file: file.write_text("\n"), "is no history"),
        (lambda file: file.write_bytes(file.read_bytes()[:6000]), "damaged"),
        (_damage, "damaged"),
        (lambda file: rows(file, "DROP TABLE counts"), "damaged"),
        (lambda file: rows(file, "UPDATE counts SET parts = '[1]'"), "damaged"),
        (lambda file: rows(file, "UPDATE gpus SET name = x'00'"), "damaged"),
        (lambda file: rows(file, "PRAGMA user_version = 2"), "format version is 2"),
        (lambda file: rows(file, "PRAGMA application_id = 7"), "other program's"),
    ],
)
def test_a_file_that_cannot_serve_is_not_checked_and_is_left_as_it_was(machine, file, spoil, why):
    look(machine, file)
    spoil(file)
    before = file.read_bytes()
    machine.set(ecc_corrected=5)
    run = look(machine, file, "--strict")
    assert (run.code, file.read_bytes()) == (0, before) and why in run.gaps["history"]


@slow
@pytest.mark.parametrize("why", ["read-only", "locked"])
def test_a_file_that_cannot_be_written_still_keeps_a_repeat_offender_from_a_job(machine, file, why):
    machine.gpus(2)
    for hours in (12, 8, 4):
        machine.xid(62, age=hours * 3600)
    look(machine, file)
    machine.reboot()
    before = file.read_bytes()
    with closing(sqlite3.connect(file)) as holder:
        file.chmod(0o444) if why == "read-only" else holder.execute("BEGIN EXCLUSIVE")
        run = look(machine, file)
        assert machine.run("pick", "--level", "passive", "--history", file).out == "1\n"
    assert run.faults == {"repeat-offender": "error"} and file.read_bytes() == before
    assert why in run.gaps["adding this check to the history"]


@slow
@pytest.mark.parametrize("command", ["pick", "run /bin/true", "run --count 1 /bin/true"])
def test_a_gate_says_that_it_could_not_read_the_history(machine, file, command):
    file.parent.mkdir(exist_ok=True)
    file.write_text("my notes\n")
    name, *rest = command.split()
    run = machine.run(name, "--history", file, *rest)
    assert (run.code, run.err.count("\n")) == (0, 1) and "The history was not read" in run.err


@slow
def test_a_desktops_memory_controller_is_believed_once_its_count_grows(machine, file):
    machine.write("/sys/devices/system/edac/mc/mc0/mc_name", "IE31200\n")
    machine.write(count := "/sys/devices/system/edac/mc/mc0/ue_count", "1\n")
    for _ in range(2):
        run = look(machine, file)
        assert (run.code, run.faults) == (0, {"host-hardware-error": "warning"})
    machine.write(count, "2\n")
    assert look(machine, file).faults == {"host-hardware-error": "error"}


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ((), "name the file"),
        (("--history", "/nowhere"), "no such file"),
        (("--history", __file__), "no history"),
        (("--history", "/"), "not a plain file"),
    ],
)
def test_the_command_refuses_what_is_no_history(machine, options, why):
    run = machine.run("history", *options)
    assert run.code == 2 and why in run.err


def test_a_file_of_format_version_1_opens_whole(machine, file):
    file.parent.mkdir()
    shutil.copyfile(ROOT / "tests/fixtures/history-v1.db", file)
    before = machine.run("history", "--history", file).out
    assert "repeat offender" in before and "(cleared)" in before and "mlx5_1:1" in before
    assert "history" not in look(machine, file).gaps
    assert machine.run("history", "--history", file).out.count("Xid") == before.count("Xid") == 4
    assert machine.run("history", "--history", file, "--clear", "GPU-f00").code == 2
