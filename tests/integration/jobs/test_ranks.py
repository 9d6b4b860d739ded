import json
import os
import signal
import socket

import psutil
import pytest

from tests.support.driving import is_running

slow = pytest.mark.slow


def jobs(machine, *options):
    return machine.run("jobs", "--format", "json", *options)


@slow
@pytest.mark.parametrize("age", ["", "old-"])
@pytest.mark.parametrize(
    ("mishap", "fault", "state", "code"),
    [
        ("loader", "job-hung", "hung", 1),
        ("skip", "collective-mismatch", "hung", 1),
        ("kill", "rank-died", "hung", 1),
        ("slow", "straggler", "running", 0),
    ],
)
def test_rank_1_is_named(machine, ddp, age, mishap, fault, state, code):
    launcher = ddp(age + mishap)
    run = jobs(machine, "--duration", "4")
    (job,), (found,) = run.report["jobs"], run.report["findings"]
    assert (job["pids"][0], job["name"], job["state"]) == (launcher.pid, "stuck_job.py", state)
    assert (found["id"], found["ranks"], run.code) == (fault, [1], code)
    assert found["confidence"] != "confirmed" and run.gpu()["verdict"] == "healthy"
    assert "SECRET" not in run.out and not machine.calls("cuInit")[3:]
    assert machine.explain(run.out).report["findings"] == [found]


def test_a_healthy_job_and_a_damaged_reply(machine, ddp):
    machine.set(utilisation=100, memory_activity=40)
    ddp("none")
    assert (run := jobs(machine)).code == 0 and not run.faults
    rubbish = ddp("rubbish")
    machine.set(utilisation=0)
    run = jobs(machine)
    assert not run.faults and len(run.report["jobs"]) == 2
    assert "damaged" in run.gaps[f"the ranks of PID {rubbish.pid}"]


@slow
def test_a_silent_ras_is_asked_once_and_listed(machine, ddp):
    launcher = ddp("silent")
    run = jobs(machine)
    assert "did not answer" in run.gaps[f"the ranks of PID {launcher.pid}"]
    assert run.report["evidence"]["jobs"][0]["members"][0]["cores"] is not None


@slow
@pytest.mark.parametrize(("mishap", "is_ended"), [("kill", True), ("loader", False)])
def test_only_a_dead_ranks_survivors_are_abandoned(machine, ddp, mishap, is_ended):
    machine.set(utilisation=100, memory_activity=0)
    launcher = ddp(mishap)
    ranks = [one.pid for one in psutil.Process(launcher.pid).children()]
    advised = "gpudoctor fix --kill-abandoned" in jobs(machine).report["findings"][0]["commands"]
    unnamed = machine.run("fix", "--kill-abandoned", "--yes")
    assert advised == is_ended == ("add --stop" in unnamed.text) and all(map(is_running, ranks))
    machine.run("fix", "--kill-abandoned", "--yes", "--stop", launcher.pid)
    assert {is_running(pid) for pid in ranks} == {not is_ended}


@slow
def test_a_job_that_advances_needs_no_closer_look_though_it_moves_no_memory(machine, ddp):
    machine.set(utilisation=100, memory_activity=0)
    ddp("none")
    run = jobs(machine)
    (job,) = run.report["evidence"]["jobs"]
    assert run.code == 0 and not run.faults
    assert 2 <= len(job["standings"]) <= 5


@slow
def test_the_line_comes_from_py_spy_and_a_new_xid_leads(machine, ddp):
    frames = [("/env/site-packages/torch/utils/data/dataloader.py", 9), ("/src/train.py", 14)]
    stack = [
        {"thread_name": "MainThread", "frames": [{"filename": f, "line": n} for f, n in frames]}
    ]
    machine.program("py-spy", f"echo '{json.dumps(stack)}'")
    ddp("loader")
    machine.xid(74, age=0)
    run = jobs(machine)
    cause, hang = run.report["findings"]
    assert (cause["id"], hang["caused_by"]) == ("nvlink-error", cause["key"])
    assert hang["summary"].endswith(
        ") has not joined all-reduce 6, for which ranks 0 and 2 are waiting. It is at train.py:14, "
        "waiting for its DataLoader."
    )


@slow
def test_two_jobs_on_one_port_are_told_apart(machine, ddp):
    stuck = ddp("loader")
    ddp("none", port=stuck.port)
    assert [one["facts"]["pid"] for one in jobs(machine).report["findings"]] == [stuck.pid]


@slow
def test_a_socket_that_is_not_the_jobs_is_never_asked(machine):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        machine.env["NCCL_RAS_ADDR"] = f"localhost:{stranger.getsockname()[1]}"
        machine.ranks("0:100", "0:100")
        machine.set(utilisation=100)
        run = jobs(machine)
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()
    assert run.finding("job-hung")["confidence"] == "possible"
    assert "holds no socket" in " ".join(run.gaps.values())


@slow
def test_one_stopped_rank_and_a_look_that_is_too_short(machine, ddp):
    rank = psutil.Process(ddp("none").pid).children()[0]
    os.kill(rank.pid, signal.SIGSTOP)
    try:
        short, run = jobs(machine, "--duration", "0.3"), jobs(machine)
    finally:
        os.kill(rank.pid, signal.SIGCONT)
    assert (short.code, short.faults) == (3, {})
    assert run.finding("job-hung")["commands"] == [f"kill -CONT {rank.pid}"]


@slow
def test_watch_says_a_hang_while_it_lasts_and_ends_nothing(machine, ddp):
    launcher = ddp("loader")
    machine.job()
    watch = machine.start("watch", "--pid", launcher.pid, "--format", "json")
    said = next(line for line in watch.stderr if line.startswith("gpudoctor:"))
    assert "job-hung (likely): Rank 1" in said and launcher.poll() is None
    launcher.stdin.close()
    launcher.stdin = None
    run = machine.finish(watch)
    assert run.finding("job-hung")["ranks"] == [1]
    assert [use["in_job"] for use in run.report["watch"]["processes"]] == [True] * 3 + [False]


@slow
def test_what_watch_says_meanwhile_is_redacted_as_its_report_is(machine, ddp):
    launcher = ddp("remote")
    watch = machine.start("watch", "--pid", launcher.pid, "--format", "json", "--redact")
    said = next(line for line in watch.stderr if line.startswith("gpudoctor:"))
    launcher.stdin.close()
    launcher.stdin = None
    (alias,) = (word for word in said.split() if word.startswith("address-"))
    run = machine.finish(watch)
    assert alias in run.says("job-hung") and "192.0.2.7" not in said + run.out
