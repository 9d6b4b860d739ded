import os
import signal
import subprocess
import sys

import pytest

from tests.support.driving import is_running, wait_until
from tests.support.terminal import Terminal
from tests.support.tools import UVM

RELOAD = ["rmmod nvidia_uvm", "modprobe nvidia_uvm"]


@pytest.mark.core
def test_plain_fix_reloads_through_sudo_verifies_and_logs(machine, tools):
    machine.set(fail_cuInit=999, uid=1000, recovery=2)
    for name, value, mode in (
        ("fixed", "Y", 0o444),
        ("unset", "(null)", 0o444),
        ("live", "1", 0o644),
    ):
        machine.write(f"{UVM}/parameters/{name}", f"{value}\n")
        (machine.root / UVM[1:] / "parameters" / name).chmod(mode)
    run = machine.run("fix", "--yes")
    assert (run.code, tools.changes) == (0, ["rmmod nvidia_uvm", "modprobe nvidia_uvm fixed=Y"])
    assert f"sudo -n -- {machine.folder}/bin/rmmod nvidia_uvm" in tools.commands
    assert "CUDA works: a fresh process allocated and verified 14.8 GiB." in run.out
    assert run.out.endswith("Repaired and verified, with a warning.\n")
    assert (machine.folder / "syslog").read_text().count(": done\n") == 2


def test_nothing_is_unloaded_if_sudo_would_refuse_the_load(machine, tools):
    machine.set(uid=1000, **{"forbid.modprobe": 1})
    run = machine.run("fix", "--reset-uvm", "--yes")
    assert (run.code, tools.changes) == (1, [])
    assert "sudo will not run" in run.text


def test_nothing_is_unloaded_if_sudo_would_ask_for_a_password_before_the_load(machine, tools):
    rule = "Sudoers entry:\nRunAsUsers: root\nOptions: !authenticate\nCommands:\n"
    machine.set(uid=1000, sudoers=f"{rule}{machine.folder}/bin/rmmod\n")
    run = machine.run("fix", "--reset-uvm", "--yes")
    assert (run.code, tools.changes) == (1, [])
    assert "would ask for a password" in run.text and "modprobe" in run.out


def test_a_failure_of_our_own_while_verifying_still_tells_what_was_done(machine, tools):
    program = "import gpudoctor.remediation.flow as f, gpudoctor.cli as c; f.verified = 0; c.main()"
    command = [sys.executable, "-c", program, "fix", "--reset-uvm", "--yes"]
    done = subprocess.run(command, env=machine.env, capture_output=True, text=True)
    assert (done.returncode, tools.changes) == (3, RELOAD)
    assert "Done: Load nvidia_uvm" in done.stdout


def test_a_reload_that_does_not_cure(machine, tools):
    machine.set(fail_cuCtxSynchronize=719)
    run = machine.run("fix", "--yes")
    assert (run.code, tools.changes) == (1, RELOAD)
    assert run.out.endswith("The reload did not cure it: try --reload-driver, or reboot.\n")


def test_a_reload_that_cannot_be_verified(machine, tools):
    machine.set(fail_cuModuleLoadData=221)
    run = machine.run("fix", "--reset-uvm", "--yes")
    assert (run.code, tools.changes) == (3, RELOAD)


@pytest.mark.parametrize(("options", "code"), [(["--dry-run"], 0), ([], 1)])
def test_without_consent_there_is_only_a_script(machine, tools, options, code):
    machine.set(fail_cuInit=999)
    run = machine.run("fix", *options)
    assert (run.code, tools.changes) == (code, [])
    assert run.out.startswith("#!/bin/sh\n")
    assert f"\n{machine.folder}/bin/rmmod" in run.out


REFUSALS = {
    "This is a container": lambda machine, tools: machine.container(),
    "WSL2": lambda machine, tools: machine.write("/dev/dxg"),
    "cannot unload modules": lambda machine, tools: machine.remove(f"{UVM}/refcnt"),
    "differ in version": lambda machine, tools: machine.set(fail_nvmlInitWithFlags=18),
    "A GPU is lost": lambda machine, tools: (
        machine.gpus(2),
        machine.set(1, lost=1),
        machine.env.update(CUDA_VISIBLE_DEVICES="0"),
    ),
    "ECC": lambda machine, tools: machine.set(ecc_uncorrected=1),
    "is version 590": lambda machine, tools: tools.module(
        "nvidia_uvm", "nvidia-uvm", version="590.1"
    ),
    "built for kernel 4.1": lambda machine, tools: tools.module(
        "nvidia_uvm", "nvidia-uvm", kernel="4.1"
    ),
    "instead: install /bin/false": lambda machine, tools: tools.module(
        "nvidia_uvm", "nvidia-uvm", depends="install /bin/false\n"
    ),
    "unsigned": lambda machine, tools: machine.write(
        "/sys/kernel/security/lockdown", "none [integrity]"
    ),
    "use count 2": lambda machine, tools: machine.write(f"{UVM}/refcnt", "2\n"),
    "rmmod is not installed": lambda machine, tools: (machine.folder / "bin/rmmod").chmod(0o777),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_refusal_gives_its_reason_and_shows_the_commands_commented_out(machine, tools, reason):
    REFUSALS[reason](machine, tools)
    run = machine.run("fix", "--reset-uvm", "--dry-run")
    assert run.code == 1
    assert reason in run.text
    rmmods = [line for line in run.out.splitlines() if "bin/rmmod" in line]
    assert rmmods and all(line.startswith("# ") for line in rmmods)


def test_debians_renamed_module_can_come_back(machine, tools):
    rule = "install modprobe nvidia ; modprobe -i nvidia-current-uvm $CMDLINE_OPTS\n"
    tools.module("nvidia_uvm", "nvidia-current-uvm", depends=rule)
    assert machine.run("fix", "--reset-uvm", "--dry-run").code == 0


def test_a_stale_node_needs_no_reload_and_no_holder_is_in_its_way(machine, tools):
    machine.job(monitor=True)
    machine.node("nvidia-uvm", 240, 0)
    run = machine.run("fix", "--yes")
    assert (run.code, tools.changes) == (
        0,
        ["rm -f /dev/nvidia-uvm", "mknod -m 666 /dev/nvidia-uvm c 239 0"],
    )


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ({}, 0, "Nothing to repair."),
        ({"seconds_asleep": 60}, 0, "gpudoctor fix --survive-sleep"),
        ({"lost": 1}, 1, "Only a reboot will help"),
        ({"rows_failed": 1}, 1, "or the vendor, will help"),
    ],
)
def test_plain_fix_says_plainly_when_it_has_nothing_to_offer(machine, tools, settings, code, words):
    machine.set(**settings)
    run = machine.run("fix", "--yes")
    assert (run.code, tools.changes) == (code, [])
    assert words in run.text


@pytest.fixture
def holder(machine, tools):
    job = machine.job(monitor=True, name="trainer")
    machine.write(f"{UVM}/refcnt", "2\n")
    tools.replace("rmmod", "echo 0 >$ROOT/sys/module/nvidia_uvm/refcnt")
    return job


def test_a_service_is_started_again_also_after_a_failure(machine, tools, holder):
    tools.unit("exporter.service", main=holder.pid, members=[holder.pid])
    refused = machine.run("fix", "--reset-uvm", "--yes")
    assert f"PID {holder.pid} (trainer, user " in refused.text
    assert "in exporter.service" in refused.text
    assert (refused.code, tools.changes) == (1, [])
    tools.replace("rmmod", "echo 'Module nvidia_uvm is in use' >&2; exit 1")
    run = machine.run("fix", "--reset-uvm", "--yes", "--stop-holders")
    unit = "-- exporter.service"
    assert tools.changes == [
        f"systemctl stop {unit}",
        "rmmod nvidia_uvm",
        f"systemctl start {unit}",
    ]
    assert run.code == 1
    assert "is in use nvidia_uvm is now loaded." in run.text


@pytest.mark.parametrize(
    ("unit", "is_main", "transient"),
    [
        ("slurmd.service", True, "no"),
        ("queue.service", False, "no"),
        ("run-u7.service", True, "yes"),
    ],
)
def test_a_unit_that_merely_contains_it_stays_and_yes_is_not_enough(
    machine, tools, holder, unit, is_main, transient
):
    tools.unit(unit, holder.pid if is_main else os.getpid(), [holder.pid], transient)
    run = machine.run("fix", "--reset-uvm", "--yes", "--stop-holders")
    assert (run.code, tools.changes, is_running(holder.pid)) == (1, [], True)
    assert f"--stop {holder.pid}" in run.text


def test_stop_ends_that_one_with_term_then_kill(machine, tools):
    job = machine.job(ignore_term=True)
    run = machine.run("fix", "--reset-uvm", "--yes", "--stop", job.pid)
    assert (run.code, tools.changes, job.process.wait()) == (0, RELOAD, -signal.SIGKILL)


def test_a_display_server_is_never_ended(machine, tools):
    xorg = machine.job(monitor=True, name="Xorg")
    run = machine.run("fix", "--reset-uvm", "--yes", "--stop", xorg.pid)
    assert (run.code, tools.changes, is_running(xorg.pid)) == (1, [], True)


@pytest.mark.parametrize("keys", ["\n", "\x04", "\x03"], ids=["enter", "end of input", "ctrl-c"])
def test_the_prompt_defaults_to_no(machine, tools, keys):
    terminal = Terminal(machine, "fix", "--reset-uvm")
    terminal.answer("[y/N]", keys)
    assert (terminal.finish(), tools.changes) == (1, [])
    assert "bin/rmmod" in terminal.text
    assert "Declined. Nothing was changed." in terminal.text


@pytest.mark.parametrize(("answer", "changes"), [("trainer", RELOAD), ("y", [])])
def test_a_job_is_ended_only_by_its_name(machine, tools, holder, answer, changes):
    terminal = Terminal(machine, "fix", "--reset-uvm", "--stop-holders")
    terminal.answer("[y/N]", "y\n")
    terminal.answer("type its name", f"{answer}\n")
    assert (terminal.finish(), tools.changes) == (0 if changes else 1, changes)
    assert is_running(holder.pid) != bool(changes)


def test_consent_does_not_cover_a_holder_that_came_during_the_prompt(machine, tools):
    terminal = Terminal(machine, "fix", "--reset-uvm", "--stop-holders")
    terminal.answer("[y/N]", "")
    late = machine.job()
    second = machine.run("fix", "--reset-uvm", "--yes")
    terminal.answer("", "y\n")
    assert (terminal.finish(), tools.changes, is_running(late.pid)) == (1, [], True)
    assert "has changed since the plan" in terminal.text
    assert (second.code, "Another `gpudoctor fix` is running" in second.out) == (1, True)


def test_a_signal_between_unload_and_load_does_not_leave_the_module_out(machine, tools):
    tools.replace("rmmod", "until [ -e $SETTINGS/go ]; do /bin/sleep 0.02; done")
    process = machine.start("fix", "--reset-uvm", "--yes", start_new_session=True)
    wait_until(lambda: tools.changes)
    os.killpg(process.pid, signal.SIGINT)
    machine.set(go=1)
    run = machine.finish(process)
    assert (run.code, tools.changes) == (1, RELOAD)
    assert "Interrupted before it was verified" in run.out


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "code"), [("y\n", 0), ("\n", 1)])
def test_on_a_terminal_each_holder_is_asked_about_with_no_flag(machine, tools, answer, code):
    service, notebook = machine.job(monitor=True), machine.job(name="jupyter")
    tools.unit("ollama.service", service.pid, [service.pid])
    terminal = Terminal(machine, "fix", "--reset-uvm")
    terminal.answer("Go ahead? [y/N]", "y\n")
    terminal.answer("Stop ollama.service, and start it again afterwards? [y/N]", answer)
    if code == 0:
        terminal.answer("type its name", "jupyter\n")
    assert (terminal.finish(), is_running(notebook.pid)) == (code, bool(code)), terminal.text
    assert bool(tools.changes) == (code == 0)


@pytest.mark.slow
def test_one_cause_of_a_refusal_is_said_once(machine, tools):
    (machine.folder / "bin").chmod(0o777)
    said = machine.run("fix", "--reset-uvm", "--yes").text
    assert said.count("not installed") == 1 and f"can change {machine.folder}/bin." in said
    machine.container()
    said = machine.run("fix", "--reset-uvm", "--yes").text
    assert "not installed" not in said and "This is a container" in said


@pytest.mark.slow
@pytest.mark.parametrize("asleep", [0, 60])
def test_after_a_reload_on_a_host_that_sleeps_two_lines_say_what_to_choose(machine, tools, asleep):
    machine.set(fail_cuInit=999, seconds_asleep=asleep)
    lines = [line for line in machine.run("fix", "--yes").out.splitlines() if line[:3] == "If "]
    flags = ["--survive-sleep", "--heal-on-resume"] if asleep else []
    assert [line.split()[-1] for line in lines] == flags
