"""The examples in the docs stay true.

A comment above each `console` block says where its output came from:

- `run: NAME` is run here, after the function NAME has set the scene.
- `saved: NAME` is a real GPU's report in tests/fixtures, which is judged and shown again.
- `captured` needs a GPU or a kernel module, and cannot be run here.
"""

import getpass
import json
import re
import shlex
import shutil
import socket
import subprocess

import pytest

import gpudoctor
from tests.support import install
from tests.support.driving import COMMAND, ROOT
from tests.support.node import Node

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- (\w+)(?:: ([\w-]+))? -->\n)?```console\n(.*?)```", re.S)
BLOCKS = [(page.name, *block) for page in PAGES for block in BLOCK.findall(page.read_text())]
_CHANGES = r"\d+(?:\.\d)? s\b|PID \d+|\n\d{2,} |GPU-[0-9a-f]{8}|\d{4}-\d\d-\d\dT[\d:]+Z"


def saved(name):
    return (ROOT / f"tests/fixtures/report-v1-{name}.json").read_text()


def logs(machine, folder):
    for name in ("train.log", "dmesg.txt"):
        shutil.copy(ROOT / "docs/examples" / name, folder)


def mismatch(machine, folder):
    machine.set(fail_nvmlInitWithFlags=18, fail_cuInit=803)


def new_kernel(machine, folder):
    install.distribution(machine, "ubuntu")
    install.dkms(machine)
    install.kernel(machine, install.RUNNING, install.DKMS_MODULE)
    install.kernel(machine, install.NEWER)


def stray_contexts(machine, folder):
    machine.gpus(2)
    machine.ranks("0:6000", "1:6000,0:0")


def dead_port(machine, folder):
    Node(machine, gpus=2).port("mlx5_1", "INIT")


def three_losses(machine, folder):
    machine.gpus(2)
    for _ in range(3):
        machine.xid(79, index=1, age=5)
        machine.check("--level", "passive", "--history", folder / "gpus.db")
        machine.reboot()


def four_nodes(machine, folder):
    (folder / "reports").mkdir()
    for number, name in enumerate(["units", "units", "ghost-memory", "units"], 1):
        report = json.loads(saved(name)) | {"host": f"gpu0{number}", "time": "2026-12-31T09:00:00Z"}
        (folder / f"reports/{number}.json").write_text(json.dumps(report))


def slurm_prolog(machine, folder):
    machine.set(ecc_uncorrected=1)
    machine.program("scontrol", "echo NodeName=vm; echo Gres=gpu:1; echo State=IDLE")
    machine.env |= {"SLURMD_NODENAME": "vm", "SLURM_JOB_ID": "77", "SLURM_JOB_GPUS": "0"}
    machine.env["SLURM_SCRIPT_CONTEXT"] = "prolog_slurmd"


def slurm_health_check(machine, folder):
    slurm_prolog(machine, folder)
    del machine.env["SLURM_SCRIPT_CONTEXT"]


def session(machine, folder, scene, block):
    """The block as it would be now."""
    if scene:
        globals()[scene](machine, folder)
    machine.program("gpudoctor", f'exec {shlex.join(COMMAND)} "$@"')
    text = ""
    for line in re.findall(r"^\$ (.*)", block, re.M):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(line, shell=True, env=machine.env, cwd=folder, check=False, **pipes)
        text += f"$ {line}\n{done.stdout}"
    text = text.replace(str(ROOT), "...").replace(f" {getpass.getuser()} ", " root ")
    return re.sub(rf"^{re.escape(socket.gethostname())}:", "vm:", text, flags=re.M)


def blocks(kind):
    chosen = [(page, name, block) for page, how, name, block in BLOCKS if how == kind]
    return [pytest.param(name, block, id=f"{page}-{name}") for page, name, block in chosen]


def test_each_example_says_where_it_came_from():
    assert {how for _, how, _, _ in BLOCKS} == {"run", "saved", "captured"}


@pytest.mark.parametrize(("scene", "block"), blocks("run"))
def test_an_example_that_needs_no_gpu(machine, tmp_path, scene, block):
    now = session(machine, tmp_path, scene, block)
    assert re.sub(_CHANGES, "_", now).split() == re.sub(_CHANGES, "_", block).split(), now


@pytest.mark.parametrize(("name", "block"), blocks("saved"))
def test_an_example_from_a_real_gpu(name, block):
    assert block.partition("\n")[2].strip() == str(gpudoctor.explain(saved(name))).strip()
