"""Installing the healer, and what it does on a fake machine. tests/system/guest has systemd."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.machine import Machine

slow = pytest.mark.slow
SCRIPT, UNIT = "etc/systemd/gpudoctor-heal.py", "etc/systemd/system/gpudoctor-heal.service"
RELOAD = ["rmmod nvidia_uvm", "modprobe nvidia_uvm"]


@pytest.fixture
def systemd(machine, tools):
    machine.write("/run/systemd/system/.keep")
    machine.write("/etc/systemd/system/.keep")


def resume(machine: Machine, tools):
    """Runs the installed copy. Returns its record, and the commands that it ran."""
    earlier = len(tools.changes)
    tools.replace("modinfo", "echo ${MODULE_VERSION:-580.95.05}")
    command = [sys.executable, "-I", "-S", machine.root / SCRIPT]
    done = subprocess.run(command, env=machine.env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout), tools.changes[earlier:]


@pytest.fixture
def installed(machine, systemd):
    run = machine.run("fix", "--heal-on-resume", "--yes")
    assert run.code == 0, run.text


def test_without_systemd_it_refuses(machine, tools):
    run = machine.run("fix", "--heal-on-resume", "--yes")
    assert (run.code, tools.changes) == (1, [])
    assert "does not run systemd" in run.text


def test_it_installs_once_and_undo_takes_it_away(machine, tools, installed):
    assert "\nExecStart=/usr/bin/python3 -I -S /etc/" in (machine.root / UNIT).read_text()
    assert (machine.run("fix", "--heal-on-resume", "--yes").code, len(tools.changes)) == (0, 3)
    run = machine.run("fix", "--undo", "--yes")
    assert run.code == 0 and not list(machine.root.rglob("*gpudoctor*"))
    assert machine.run("fix", "--undo", "--heal-on-resume").code == 2


@slow
def test_a_unit_of_the_same_name_is_not_overwritten(machine, tools, systemd):
    machine.write(UNIT, "[Unit]\n")
    assert (machine.run("fix", "--heal-on-resume", "--yes").code, tools.changes) == (1, [])


@slow
@pytest.mark.parametrize(
    ("error", "outcome", "commands", "words"),
    [
        (0, "fine", [], "found that CUDA worked."),
        (999, "healed", RELOAD, "reloaded nvidia_uvm, and CUDA worked again."),
        (803, "left", [], "changed nothing: cuInit gave CUDA error 803, which a reload does not"),
    ],
)
def test_it_reloads_only_on_evidence_and_check_says_so(
    machine, tools, installed, error, outcome, commands, words
):
    machine.set(fail_cuInit=error)
    record, ran = resume(machine, tools)
    assert (record["outcome"], ran) == (outcome, commands)
    assert f"heal-on-resume {words}" in machine.run("check", "--level", "passive").text


@slow
def test_it_tries_once(machine, tools, installed):
    machine.set(fail_cuCtxSynchronize=719)
    record, ran = resume(machine, tools)
    assert (record["outcome"], ran) == ("failed", RELOAD)


@slow
def test_a_driver_that_was_still_resuming_is_left_alone(machine, tools, installed):
    machine.set(fail_once_cuInit=999)
    record, ran = resume(machine, tools)
    assert (record["outcome"], ran) == ("fine", [])


@slow
def test_after_an_upgrade_it_unloads_nothing(machine, tools, installed):
    machine.set(fail_cuInit=999)
    machine.env["MODULE_VERSION"] = "590.44.01"
    record, ran = resume(machine, tools)
    assert (record["outcome"], ran) == ("left", [])


@slow
def test_a_notebook_blocks_it_and_the_next_check_says_what_to_type(machine, tools, installed):
    notebook = machine.job(name="jupyter\x1b[2J")
    machine.set(fail_cuInit=999, seconds_asleep=60)
    record, ran = resume(machine, tools)
    assert (record["outcome"], ran, notebook.process.poll()) == ("blocked", [], None)
    said = machine.run("check").text
    assert f"was blocked by PID {notebook.pid} (jupyter\\x1b[2J, user" in said
    assert f"gpudoctor fix --reset-uvm --stop {notebook.pid}" in said
    machine.end_jobs()
    assert "--stop" not in machine.run("check").text


@slow
def test_without_gpudoctor_it_says_so_and_does_nothing(machine, tools, installed):
    text = (machine.root / SCRIPT).read_text()
    machine.write(SCRIPT, re.sub(r"'home': '[^']*'", "'home': '/gone'", text))
    machine.set(fail_cuInit=999)
    record, ran = resume(machine, tools)
    assert "gpudoctor is no longer in /gone" in record["reason"] and ran == []


@slow
@pytest.mark.parametrize("text", ["", "[]", '{"blockers": [1]}', '{"outcome": "healed"}'])
def test_a_damaged_record_is_no_fault(machine, text):
    machine.write("/run/gpudoctor-heal.json", text)
    run = machine.check("--level", "passive")
    assert (run.code, run.report["evidence"]["host"]["healing"]) == (0, None)
