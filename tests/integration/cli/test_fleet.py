import json
import os

import pytest

from gpudoctor.report.formats import FORMATS
from tests.support.driving import Driver, clean_environment
from tests.unit.fleet.test_merge import FIXTURES, saved

anywhere = Driver(clean_environment())


def test_saved_reports_merge_in_every_format_and_the_result_opens_again(tmp_path):
    reports = {f"gpu{n:03}": saved() for n in range(1, 6)}
    reports |= {name: saved("ghost-memory") for name in ("gpu017", "gpu203")}
    reports["gpu003"] |= {"schema_version": 7, "evidence": 1, "driver": "999.1", "new": []}
    reports["gpu004"]["time"] = "2026-01-01T00:00:00Z"
    reports["gpu005"]["gpus"] *= 2
    reports["gpu002"]["evidence"]["gpus"][0]["test"]["memory"]["read_rate"] /= 2
    for host, report in reports.items():
        (tmp_path / f"{host}.json").write_text(
            f"Last login: {{\n{json.dumps(report | {'host': host})}"
        )
    (tmp_path / "gpu006.json").write_text(json.dumps(saved())[:500])
    run = anywhere.run(
        "fleet", tmp_path, *(f"--report={form}:{tmp_path}/out.{form}.txt" for form in FORMATS)
    )
    assert run.code == 1 and "ERROR ghost-memory gpu[017,203]" in run.text
    assert (
        "gpu004: stale" in run.text and "gpu006: unknown: its file is no whole report" in run.text
    )
    assert "Healthy: 'gpu[001-005]'" in run.out and "--exclude='gpu[006,017,203]'" in run.out
    merged = json.loads((tmp_path / "out.json.txt").read_text())
    odd = {one["what"]: one["hosts"] for one in merged["odd"]}
    assert odd == {"driver": "gpu003", "GPU count": "gpu005", "memory bandwidth": "gpu002"}
    assert all("ghost-memory" in (tmp_path / f"out.{form}.txt").read_text() for form in FORMATS)
    assert anywhere.run("fleet", tmp_path / "out.json.txt").out == run.out


def holds(new, old):
    """Whether all of `old` is in `new`, which may have more keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_a_file_that_cannot_be_read_costs_only_its_node(tmp_path):
    (tmp_path / "good.json").write_text(json.dumps(saved()))
    (tmp_path / "gone.json").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.json")
    run = anywhere.run("fleet", "--format", "json", tmp_path)
    assert (run.code, run.report["exclude"], len(run.report["nodes"])) == (3, "gone", 2)


def test_a_released_fleet_report_opens_whole():
    file = FIXTURES / "fleet-v1.json"
    released, opened = (
        json.loads(file.read_text()),
        anywhere.run("fleet", "--format", "json", file).report,
    )
    assert holds(opened, released | {"time": opened["time"], "version": opened["version"]})


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        ["--hosts", ""],
        ["--hosts", "gpu[1-"],
        ["--hosts", "n[1-99999999999]"],
        ["--hosts=-oProxyCommand=x"],
        ["--hosts", "@nothing"],
        ["--slurm"],
        [],
        ["missing.json"],
        ["--hosts", "a", "--", "--level", "x"],
    ],
)
def test_nonsense_gets_one_line(options):
    run = anywhere.run("fleet", *options)
    assert (run.code, run.out, len(run.err.splitlines())) == (2, "", 1), run.err


def test_distributed_outside_a_launcher_gets_one_line():
    run = anywhere.run("check", "--distributed")
    assert (run.code, len(run.err.splitlines())) == (2, 1) and "torchrun" in run.err
