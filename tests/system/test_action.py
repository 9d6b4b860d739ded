"""The action's steps, run as the runner would: with bash, its variables, and the inputs as text."""

import re
import shutil
import subprocess
import sys
import threading

import pytest
import yaml

from tests.support.driving import ROOT, clean_environment

PLACE = ".github/actions/gate"
ACTION = yaml.safe_load((ROOT / PLACE / "action.yml").read_text())


def run_step(step, environment, folder, **inputs):
    assert "${{" not in step["run"] and step["shell"] == "bash"
    given = {name: one.get("default", "") for name, one in ACTION["inputs"].items()}
    given |= {name.replace("_", "-"): value for name, value in inputs.items()}
    own = {
        name: given[re.fullmatch(r"\$\{\{ inputs\.(\S+) \}\}", text)[1]]
        for name, text in step["env"].items()
    }
    bash = ["/bin/bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(bash, env=environment | own, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    """Its variables, after the action has installed itself from its own checkout."""
    folder = tmp_path_factory.mktemp("a runner")
    for name in ("gpudoctor", PLACE):
        shutil.copytree(ROOT / name, folder / "action" / name)
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder / "action")
    variables = {"RUNNER_TEMP": str(folder), "GITHUB_ACTION_PATH": str(folder / "action" / PLACE)}
    install = ACTION["runs"]["steps"][0]
    done = run_step(install, clean_environment() | variables, folder, python=sys.executable)
    assert done.returncode == 0, done.stderr
    return variables


@pytest.fixture
def gate(runner, machine, tmp_path):
    (tmp_path / "gpudoctor.py").write_text("raise SystemExit('this is the job, not the action')")
    files = {"GITHUB_OUTPUT": tmp_path / "output", "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    machine.gpus(2)

    def run(**inputs):
        for file in files.values():
            file.write_text("")
        variables = {name: str(file) for name, file in files.items()}
        environment = machine.env | runner | variables | {"PYTHONPATH": str(tmp_path)}
        done = run_step(ACTION["runs"]["steps"][1], environment, tmp_path, **inputs)
        return done, *(file.read_text() for file in files.values())

    return run


def test_it_gates_and_picks(gate, machine):
    done, outputs, summary = gate()
    assert (done.returncode, outputs) == (0, "verdict=healthy\ngpus=\n") and "healthy" in summary
    machine.set(0, ecc_uncorrected=2)
    done, outputs, summary = gate()
    assert (done.returncode, outputs) == (1, "verdict=unhealthy\ngpus=\n")
    assert "\n::error title=ecc-uncorrectable::GPU 0" in done.stdout
    assert "### ecc-uncorrectable" in summary
    assert gate(count="1")[1] == "verdict=healthy\ngpus=1\n"
    done, _, summary = gate(count="2")
    assert done.returncode == 1 and "::error title=Too few GPUs::" in done.stdout
    assert summary.startswith("## Too few GPUs")


@pytest.mark.parametrize("inputs", [{"count": "2"}, {}])
def test_it_waits_for_a_job_to_end_even_where_it_requires_idle_gpus(gate, machine, inputs):
    machine.job()
    assert gate(require_idle="true", **inputs)[0].returncode == 1
    threading.Timer(3, machine.end_jobs).start()
    assert gate(require_idle="true", wait="2m", **inputs)[0].returncode == 0


def test_inputs_and_names_stay_text(gate, machine, tmp_path):
    done, _, _ = gate(wait='"; : >ran; $(: >ran)\n::add-mask::x')
    assert done.returncode == 2 and not (tmp_path / "ran").exists()
    assert len(done.stdout.splitlines()) == 1
    machine.job(name="x\n::error::%0A")
    commands = re.sub(r"(?s)::stop-commands::(\w+)\n.*::\1::\n", "", gate(count="2")[0].stdout)
    assert len(commands.splitlines()) == 1 and "%250A" in commands
