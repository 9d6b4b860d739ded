"""Running the real command, and jobs beside it."""

import json
import os
import subprocess
import sys
import time
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = [os.environ.get("TESTED_PYTHON", sys.executable), "-m", "gpudoctor"]
RANKS = [sys.executable, "-S", str(ROOT / "tests/support/ranks.py")]
OLD_KERNEL = [sys.executable, "-S", str(ROOT / "tests/support/old_kernel.py")]
NO_STATE = "/dev/null/none"  # a fault that a test has planted must never stand on a real node
MIB, GIB = 1 << 20, 1 << 30


class Run:
    def __init__(self, done, seconds, may_quote=False):
        self.code, self.out, self.err = done.returncode, done.stdout, done.stderr
        self.seconds = seconds
        assert may_quote or "Traceback" not in self.out + self.err, self.err

    @cached_property
    def report(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def text(self):
        """All that it said, with the line wrapping undone."""
        return " ".join((self.err + self.out).split())

    @property
    def verdict(self):
        return self.report["verdict"]

    @property
    def faults(self):
        """Fault id to severity, the worst where there are several."""
        return {found["id"]: found["severity"] for found in reversed(self.report["findings"])}

    @property
    def gaps(self):
        return {gap["what"]: gap["why"] for gap in self.report["not_checked"]}

    def finding(self, fault):
        (found,) = (found for found in self.report["findings"] if found["id"] == fault)
        return found

    def says(self, fault):
        found = self.finding(fault)
        return " ".join([found["summary"], *found["seen"], found["advice"], *found["commands"]])

    def gpu(self, index=0):
        (found,) = (gpu for gpu in self.report["gpus"] if gpu["index"] == index)
        return found


class Job:
    def __init__(self, environment, prefix=(), workers=0, layouts=(), **options):
        flags = [f"--workers={workers}"]
        for name, value in options.items():
            flags.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
        command = [*prefix, sys.executable, "-S", str(ROOT / "tests/support/job.py"), *flags]
        if layouts:  # under a shell of its own, as people start a job
            command = ["/bin/sh", "-c", '"$@"; :', "sh", *RANKS, *layouts]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe)
        self.pid, *self.workers = (int(self.process.stdout.readline()) for _ in range(workers + 1))

    def kill_parent(self):
        self.process.kill()
        self.process.wait()

    def end(self):
        """Closing its input ends it and every child, and then its output closes."""
        self.process.stdin.close()
        self.process.stdout.read()
        self.process.stdout.close()
        self.process.wait()


class Driver:
    """Runs gpudoctor and jobs in one environment, and cleans up after them."""

    def __init__(self, environment):
        self.env = environment
        self.jobs = []

    def start(self, *arguments, prefix=(), **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"env": self.env, "text": True, **pipes, **options}
        return subprocess.Popen([*prefix, *COMMAND, *map(str, arguments)], **options)

    def finish(self, process, began=None, stdin=None):
        began = began or time.monotonic()
        out, err = process.communicate(stdin, timeout=180)
        done = subprocess.CompletedProcess(process.args, process.returncode, out or "", err or "")
        return Run(done, time.monotonic() - began)

    def run(self, *arguments, **options):
        began = time.monotonic()
        return self.finish(self.start(*arguments, **options), began)

    def run_quoting(self, *arguments):
        """For a run that passes on a job's traceback."""
        process = self.start(*arguments)
        out, err = process.communicate(timeout=180)
        assert "gpudoctor itself failed" not in err
        return Run(subprocess.CompletedProcess([], process.returncode, out, err), 0, may_quote=True)

    def check(self, *arguments, **options):
        return self.run("check", "--format", "json", *arguments, **options)

    def explain(self, text, *arguments):
        process = self.start("explain", "--format", "json", *arguments, stdin=subprocess.PIPE)
        return self.finish(process, stdin=text)

    def job(self, sees=None, **options):
        narrowed = {} if sees is None else {"CUDA_VISIBLE_DEVICES": sees}
        self.jobs.append(Job(self.env | narrowed, **options))
        return self.jobs[-1]

    def ranks(self, *layouts):
        return self.job(layouts=layouts)

    def ghost(self, **options):
        job = self.job(**{"workers": 1, **options})
        job.kill_parent()
        return job

    def end_jobs(self):
        while self.jobs:
            self.jobs.pop().end()


def clean_environment():
    ours = (
        "GPUDOCTOR_",
        "SLURM_",
        "KUBE",
        "NODE_NAME",
        "NCCL_",
        "CUDA_VISIBLE",
        "CUDA_DEVICE",
        "NO_COLOR",
        "RANK",
        "LOCAL_RANK",
        "CUDA_MPS_",
    )
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    paths = [str(ROOT), *filter(None, [kept.get("PYTHONPATH")])]
    return kept | {"PYTHONPATH": os.pathsep.join(paths), "GPUDOCTOR_STATE": NO_STATE}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return answer
