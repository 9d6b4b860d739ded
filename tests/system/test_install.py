import json
import shutil
import subprocess
import sys

import pytest

from tests.integration.hooks.test_pytest import TESTS, run_pytest
from tests.support.driving import ROOT


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_works_outside_the_checkout_without_torch(machine, tmp_path, route):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(
        ROOT / "gpudoctor", source / "gpudoctor", ignore=shutil.ignore_patterns("*.pyc")
    )
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "venv", venv)
    if route == "git":
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-C", source]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
            run(*git, *step)
        run(venv / "bin/pip", "install", f"git+file://{source}")
    else:
        run(venv / "bin/pip", "wheel", "--no-deps", "-w", tmp_path, source)
        run(venv / "bin/pip", "install", *tmp_path.glob("gpudoctor-*.whl"))
    shutil.rmtree(source)
    del machine.env["PYTHONPATH"]
    report = run(venv / "bin/gpudoctor", "check", "--format", "json", env=machine.env, cwd="/")
    assert json.loads(report)["gpus"][0]["checks"]["memory"] == "passed"
    assert list(venv.glob("lib/*/site-packages/gpudoctor/py.typed"))
    assert not list(venv.glob("lib/*/site-packages/torch"))
    if route == "wheel":
        run(venv / "bin/pip", "install", "pytest", "pytest-xdist")
        for options in ([], ["-n", "2"]):
            python = venv / "bin/python"
            _, said = run_pytest(machine, tmp_path, TESTS, "--gpudoctor", *options, python=python)
            assert "1 passed, 2 skipped, 1 error" in said
