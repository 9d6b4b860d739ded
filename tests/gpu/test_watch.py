import json
import subprocess
import sys
from pathlib import Path

from tests.support.driving import GIB, MIB

JOB = Path(__file__).with_name("watched_job.py")


def watch(gpu, tmp_path, *command):
    run = gpu.run("watch", "--trace", "--report", f"json:{tmp_path}/report", "--", *command)
    assert run.code == 0, run.err
    return run, json.loads((tmp_path / "report").read_text())


def test_each_ranks_peak_and_the_line_behind_each_context(gpu, tmp_path):
    save = f"import torch; torch.save(torch.ones(4, device='cuda'), '{tmp_path}/saved')"
    subprocess.run([sys.executable, "-c", save], env=gpu.env, check=True)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    run, report = watch(gpu, tmp_path, *torchrun, JOB, tmp_path / "saved")
    print(run.err)
    uses = {use["pid"]: use for use in report["watch"]["processes"]}
    held = dict(map(int, line.split()) for line in run.out.splitlines() if line[0].isdecimal())
    assert sorted(uses[pid]["rank"] for pid in held) == [0, 1]
    for pid, size in held.items():
        assert size > (uses[pid]["rank"] + 1) * GIB
        assert abs(uses[pid]["peak_bytes"] - size) <= max(32 * MIB, size / 50)
    lines = {text.rpartition("# ")[2]: n for n, text in enumerate(JOB.read_text().splitlines(), 1)}
    found = sorted(
        (one["rank"], Path(one["file"]).name, one["line"]) for one in report["watch"]["contexts"]
    )
    assert found == [
        (0, JOB.name, lines["load"]),
        (1, JOB.name, lines["worker"]),
        (1, JOB.name, lines["pin"]),
    ]


def test_tracing_leaves_forks_late_choices_of_gpu_and_the_profiler_working(gpu, tmp_path):
    (script := tmp_path / "job.py").write_text(
        "import os, torch\n"
        "for visible, count in (('', 0), ('0', 1)):\n"
        "    if not os.fork():\n"
        "        os.environ['CUDA_VISIBLE_DEVICES'] = visible\n"
        "        os._exit(torch._C._cuda_getDeviceCount() != count or count - torch.ones(count, device='cuda' if count else 'cpu').sum().int().item())\n"  # noqa: E501
        "    assert os.wait()[1] == 0\n"
        "values = torch.ones(4, device='cuda')\n"
        "with torch.profiler.profile() as profile:\n"
        "    (values + 1).cpu()\n"
        "assert any(event.device_type.name == 'CUDA' for event in profile.events())\n"
    )
    _, report = watch(gpu, tmp_path, sys.executable, script)
    assert sorted(one["line"] for one in report["watch"]["contexts"]) == [5, 7]
    assert "torch.profiler" in str(report["not_checked"])
