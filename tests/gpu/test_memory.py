"""`watch --trace` on GPT-2. Each mistake gets its cause, and the advised cure is then applied.

Each job has a limit of its own, so that they can all share the GPU.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.driving import COMMAND, clean_environment

pytest.importorskip("lightning")
pytest.importorskip("transformers")
JOB = Path(__file__).with_name("memory_job.py")
LINES = {text.rpartition("# ")[2]: n for n, text in enumerate(JOB.read_text().splitlines(), 1)}
SMALL = "--batch 1 --length 16"
JOBS = {
    **{loop: loop for loop in ("trainer", "lightning", "plain")},
    "ddp": "2 ddp",
    "batch": "lightning --batch 16 --gib 9",
    "batch, halved": "lightning --batch 8 --gib 9",
    "batch, uncapped": "lightning --batch 16",
    "batch, checkpointed": "lightning --batch 16 --gib 9 --checkpoint",
    "huge batch": "trainer --batch 64 --gib 6",
    "huge batch, cured": "trainer --batch 4 --gib 6",
    "kept": "plain --evaluate 99 --batch 1 --steps 1 --gib 9",
    "kept, cured": "plain --evaluate 99 --batch 1 --steps 1 --gib 9 --no-grad",
    "leak": "trainer --leak --batch 2 --steps 300 --gib 7",
    "leak, cured": "trainer --batch 2 --steps 300 --gib 7",
    "fixed": f"2 ddp {SMALL} --gib 2.1",
    "fixed, alone": f"plain {SMALL} --gib 2.1",
    "fixed, uncapped": f"2 ddp {SMALL}",
    "fixed, bucket view": f"2 ddp {SMALL} --gib 2.1 --bucket-view",
    "fixed, fused": f"2 ddp {SMALL} --gib 2.1 --fused",
    "fixed, sharded": f"2 ddp {SMALL} --gib 2.1 --shard",
}


def command_for(words):
    first, *rest = words.split()
    if not first.isdecimal():
        return [sys.executable, JOB, first, *rest]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    return [*torchrun, "--nproc-per-node", first, JOB, *rest]


def result_in(output):
    lines = (line for line in output.splitlines() if line.startswith("RESULT"))
    return max((json.loads(line[6:]) for line in lines), key=lambda one: one["peak"], default=None)


class Traced:
    def __init__(self, file, words):
        command = [*COMMAND, "watch", "--trace", f"--report=json:{file}", "--", *command_for(words)]
        done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
        self.code, self.result = done.returncode, result_in(done.stdout)
        self.report = json.loads(file.read_text())
        self.shown = done.stderr[done.stderr.rindex(f"{self.report['host']}: ") :]
        self.uses = [use for use in self.report["watch"]["processes"] if use["in_job"]]

    @property
    def finding(self):
        print(self.shown)
        assert self.code and len(self.shown.splitlines()) <= 30
        assert self.report["findings"][0]["id"] == "out-of-memory"
        return self.report["findings"][0]

    @property
    def peak(self):
        assert self.code == 0, self.shown
        return self.result["peak"]

    @property
    def allocated(self):
        memory = self.report["evidence"]["watch"]["shortage"]["memory"]
        return sum(size for kind, size in memory.items() if kind not in ("cached", "outside"))


@pytest.fixture(scope="module")
def runs(first_report, tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    with ThreadPoolExecutor(7) as pool:
        done = pool.map(lambda name: Traced(folder / f"{name}.json", JOBS[name]), JOBS)
        return dict(zip(JOBS, done, strict=True))


def keeps_its_promise(promised, gained):
    print(f"promised {promised >> 20} MiB, gained {gained >> 20} MiB")
    return gained == pytest.approx(promised, rel=0.15)


@pytest.mark.parametrize("loop", ["trainer", "lightning", "ddp"])
def test_the_split_is_what_the_models_own_sizes_give(runs, loop):
    run, ranks = runs[loop], 2 if loop == "ddp" else 1
    print(run.shown)
    assert len(run.uses) == ranks
    for use in run.uses:
        copies = {"weights": 1, "gradients": 1, "optimizer": 2, "buckets": ranks - 1}
        found = {kind: use["memory"][kind] / run.result["weights"] for kind in copies}
        print(found)
        assert found == pytest.approx(copies, rel=0.02)
        assert sum(use["memory"].values()) == use["peak_bytes"]
        assert use["lines"][0]["line"] == LINES["forward"]


def test_the_jobs_results_and_its_peak_are_unchanged(runs):
    alone = subprocess.check_output(command_for("plain"), env=clean_environment(), text=True)
    traced, alone = runs["plain"].result, result_in(alone)
    assert traced["requested"] == alone["requested"]
    # A tensor may get a block up to 1 MiB too large, and which block it gets depends on addresses.
    assert traced["peak"] == pytest.approx(alone["peak"], rel=0.005)
    assert traced["result"][1] == alone["result"][1]
    assert traced["result"][0] == pytest.approx(alone["result"][0], rel=1e-5)


def test_too_large_a_batch(runs):
    found, whole = runs["batch"].finding, runs["batch, uncapped"].peak
    assert found["facts"]["cause"] == "batch" and "1/2 the size" in found["advice"]
    assert f":{LINES['forward']}," in found["seen"][0]
    assert keeps_its_promise(found["facts"]["gain_bytes"], whole - runs["batch, halved"].peak)
    layers = sum(line["in_layers"] for line in runs["batch"].uses[0]["lines"])
    assert keeps_its_promise(layers, whole - runs["batch, checkpointed"].peak)


def test_a_batch_that_is_far_too_large_is_cut_far_enough(runs):
    assert "1/16 the size frees at least" in runs["huge batch"].finding["advice"]
    assert runs["huge batch, cured"].peak


def test_kept_graphs(runs):
    found = runs["kept"].finding
    assert found["facts"]["cause"] == "kept-graphs"
    assert f":{LINES['kept']} under torch.no_grad()" in found["advice"]
    gained = runs["kept"].allocated - runs["kept, cured"].result["evaluation"]
    assert runs["kept, cured"].peak and keeps_its_promise(found["facts"]["gain_bytes"], gained)


def test_a_leak(runs):
    found = runs["leak"].finding
    assert found["facts"]["cause"] == "leak" and f":{LINES['leak']}," in found["advice"]
    gained = runs["leak"].allocated - runs["leak, cured"].peak
    assert keeps_its_promise(found["facts"]["gain_bytes"], gained)


def test_fixed_costs_that_fit_alone_and_not_under_ddp(runs):
    found, whole = runs["fixed"].finding, runs["fixed, uncapped"].peak
    assert runs["fixed, alone"].peak and "without DDP's buckets" in found["summary"]
    assert (found["facts"]["cause"], found["facts"]["cure"]) == ("fixed-costs", "bucket-view")
    gain = found["facts"]["gain_bytes"]  # one copy of the weights
    assert keeps_its_promise(gain, whole - runs["fixed, bucket view"].peak)
    assert keeps_its_promise(gain, whole - runs["fixed, fused"].peak)
    assert keeps_its_promise(gain * 3 // 2, whole - runs["fixed, sharded"].peak)
