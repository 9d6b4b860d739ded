"""The recipes in docs/examples: each is validated, and its gpudoctor command is really run."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
import yaml
from junitparser import JUnitXml

from tests.support.driving import ROOT, wait_until

EXAMPLES = ROOT / "docs/examples"
TOOLS = f"{ROOT}/build/validators/bin:{ROOT}/build/actionlint/bin:{os.environ['PATH']}"
GPUDOCTOR = str(Path(sys.executable).with_name("gpudoctor"))


@pytest.fixture
def tool(require):
    def run(name, *arguments, **options):
        program = require(shutil.which(name, path=TOOLS), name)
        done = subprocess.run([program, *arguments], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def outcomes(machine, tmp_path):
    """Runs a shell command on a healthy machine, then on a faulty one. Returns the two runs."""
    (machine.folder / "bin/gpudoctor").symlink_to(GPUDOCTOR)
    machine.program("python3", 'echo "tests ran on $CUDA_VISIBLE_DEVICES"')
    machine.gpus(2)

    def run(command, **variables):
        for errors in (0, 3):
            machine.set(0, ecc_uncorrected=errors)
            yield subprocess.run(
                ["/bin/bash", "-ec", command],
                env=machine.env | variables,
                cwd=tmp_path,
                capture_output=True,
                text=True,
            )

    return lambda *arguments, **variables: list(run(*arguments, **variables))


def codes(runs):
    return [run.returncode for run in runs]


def load(name):
    return yaml.safe_load((EXAMPLES / name).read_text())


def test_the_workflow_fits_the_action(tool, tmp_path):
    """actionlint checks the inputs and outputs of an action that is in the same repository."""
    shutil.copytree(ROOT / ".github/actions", tmp_path / ".github/actions")
    (workflow := tmp_path / ".github/workflows/gpu.yml").parent.mkdir()
    text = (EXAMPLES / "github-actions.yml").read_text()
    workflow.write_text(text.replace("OWNER/gpudoctor/", "./").replace("gate@main", "gate"))
    tool("git", "init", "--quiet", cwd=tmp_path)
    tool("actionlint", workflow, cwd=tmp_path)
    action = tmp_path / ".github/actions/gate/action.yml"
    tool("check-jsonschema", "--builtin-schema", "vendor.github-actions", action)


def test_the_runners_hook(tool, outcomes):
    hook = EXAMPLES / "github-job-started.sh"
    tool("shellcheck", hook)
    assert codes(outcomes(str(hook), GPUDOCTOR=GPUDOCTOR)) == [0, 1]


def test_gitlab(tool, outcomes, tmp_path):
    tool("check-jsonschema", "--builtin-schema", "vendor.gitlab-ci", EXAMPLES / "gitlab-ci.yml")
    job = load("gitlab-ci.yml")["gpu-tests"]
    assert codes(outcomes(*job["before_script"])) == [0, 1]
    assert JUnitXml.fromfile(str(tmp_path / job["artifacts"]["reports"]["junit"])).failures == 1


def test_the_init_container(tool, outcomes, machine, tmp_path):
    assert "nvidia-nccl" in (EXAMPLES / "Dockerfile").read_text()
    machine.nccl()
    tool("kubernetes-validate", "--strict", EXAMPLES / "kubernetes-job.yaml")
    (container,) = load("kubernetes-job.yaml")["spec"]["template"]["spec"]["initContainers"]
    command = shlex.join(["gpudoctor", *container["args"]]).replace("/dev/", "")
    assert codes(outcomes(command)) == [0, 1]
    assert (tmp_path / "termination-log").read_text().startswith("ecc-uncorrectable GPU 0")


def test_a_mounted_file_is_written_in_place(tool, tmp_path, require):
    """As the kubelet mounts /dev/termination-log."""
    require(os.geteuid() == 0, "root")
    for name in ("outside", "inside"):
        (tmp_path / name).touch()
    saved = ROOT / "tests/fixtures/report-v1-healthy.json"
    script = f"mount --bind outside inside; {GPUDOCTOR} explain {saved} --report line:inside"
    tool("unshare", "--mount", "sh", "-ec", script, cwd=tmp_path)
    assert (tmp_path / "outside").read_text().startswith("healthy")


def test_what_the_dockerfiles_copy_is_enough_to_build_from(tmp_path):
    ours, charts = (
        [line for line in file.read_text().splitlines() if line.startswith("COPY")]
        for file in (EXAMPLES / "Dockerfile", ROOT / "docs/chart/Dockerfile")
    )
    assert ours == charts
    for line in ours:
        *sources, target = line.split()[1:]
        (folder := tmp_path / target.lstrip("/")).mkdir(exist_ok=True)
        for source in (ROOT / name for name in sources):
            if source.is_dir():
                shutil.copytree(source, folder, dirs_exist_ok=True)
            else:
                shutil.copy(source, folder)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path / "site"]
    subprocess.run([*pip, tmp_path / "src"], check=True)
    assert (tmp_path / "site/gpudoctor/probes/cuda/kernels/memory.ptx").exists()


def test_node_problem_detector(outcomes, machine):
    config = json.loads((EXAMPLES / "node-problem-detector.json").read_text())
    (rule,) = config["rules"]
    assert rule["condition"] == config["conditions"][0]["type"]
    runs = outcomes(shlex.join(["gpudoctor", *rule["args"]]))
    assert codes(runs) == [0, 1] and machine.calls("cuInit") == []
    assert all(len(run.stdout) <= config["pluginConfig"]["max_output_length"] for run in runs)


def test_the_timer_feeds_a_real_node_exporter(tool, outcomes, machine, tmp_path, require):
    for unit in EXAMPLES.glob("gpudoctor-metrics.*"):
        text = unit.read_text().replace("/opt/gpudoctor/bin/gpudoctor", GPUDOCTOR)
        (tmp_path / unit.name).write_text(text.replace("/var/lib/prometheus/node-exporter", "."))
    assert tool("systemd-analyze", "verify", *tmp_path.glob("gpudoctor-metrics.*")) == ""
    service = (tmp_path / "gpudoctor-metrics.service").read_text()
    assert codes(outcomes(service.partition("ExecStart=")[2].partition("\n")[0])) == [0, 1]
    assert machine.calls("cuInit") == []
    exporter = require(shutil.which("prometheus-node-exporter"), "prometheus-node-exporter")
    collectors = ["--collector.disable-defaults", "--collector.textfile"]
    options = [*collectors, f"--collector.textfile.directory={tmp_path}"]
    with subprocess.Popen([exporter, "--web.listen-address=127.0.0.1:0", *options]) as server:
        try:
            port = wait_until(psutil.Process(server.pid).net_connections)[0].laddr.port
            page = build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics").read()
        finally:
            server.kill()
    assert b"node_textfile_scrape_error 0" in page
    assert b'gpudoctor_verdict{verdict="unhealthy"} 1' in page


def series(metric, values):
    return {
        "series": metric.replace("}", ',job="gpus",instance="n1"}').replace("{,", "{"),
        "values": values,
    }


ALERTS = {
    "GpuUnhealthy": ('gpudoctor_verdict{verdict="unhealthy"}', "0 1 0x200", "1x200"),
    "GpuStateUnknown": ('gpudoctor_verdict{verdict="unknown"}', "0x80 1x9 0x100", "1x200"),
    "GpuDegraded": ('gpudoctor_verdict{verdict="degraded"}', "0x60 1x100", "1x200"),
    "GpuFaultyButInService": ("gpudoctor_node_over_cap{}", "0x88 1x100", "1x200"),
    "GpuCheckStopped": ("gpudoctor_last_run_timestamp_seconds{}", "0+60x200", "0+60x30 1800x170"),
}


def test_each_alert_fires_for_its_fault_and_not_for_a_blip(tool, tmp_path):
    def case(alert, metric, values, fires, up="1x200"):
        firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})'
        samples = [{"labels": "{}", "value": 1}] * fires
        return {
            "interval": "1m",
            "input_series": [series(metric, values), series("up{}", up)],
            "promql_expr_test": [{"expr": firing, "eval_time": "90m", "exp_samples": samples}],
        }

    cases = [
        case(alert, metric, values, fires)
        for alert, (metric, *both) in ALERTS.items()
        for fires, values in enumerate(both)
    ]
    stopped = ("GpuCheckStopped", ALERTS["GpuCheckStopped"][0], "0+60x30 stale")
    cases += [case(*stopped, fires=1, up="1x30 0x170"), case(*stopped, fires=0, up="1x30 stale")]
    rules = EXAMPLES / "alerts.yml"
    assert {rule["alert"] for rule in load(rules.name)["groups"][0]["rules"]} == set(ALERTS)
    (tmp_path / "cases").write_text(yaml.dump({"rule_files": [str(rules)], "tests": cases}))
    tool("promtool", "test", "rules", tmp_path / "cases")
