"""What a check on the host notes about containers, and writing a CDI file anew."""

import json
import os

import pytest
import yaml

from tests.support.install import cdi_text
from tests.support.machine import UVM_MAJOR
from tests.support.scenario import fires, spares

slow = pytest.mark.slow
FAULT, CDI, GONE = "container-runtime-broken", "/etc/cdi/nvidia.yaml", "/gone/libcuda.so.570.1"
FRESH, STALE = cdi_text(__file__, UVM_MAJOR), cdi_text(GONE, UVM_MAJOR)
FORMS = {
    "yaml": str,
    "sorted.yaml": lambda text: yaml.dump(yaml.safe_load(text)).replace("\n", "\r\n"),
    "json": lambda text: json.dumps(yaml.safe_load(text)),
}


@slow
@fires(FAULT, "info")
@pytest.mark.parametrize("form", FORMS)
def test_a_library_that_is_gone_and_a_device_with_a_new_number(machine, form):
    machine.write(f"/etc/cdi/nvidia.{form}", FORMS[form](cdi_text(GONE, 510)))
    run = machine.check("--strict")
    assert run.finding(FAULT)["seen"] == [
        f"No longer there: {GONE}.",
        "With other device numbers now: /dev/nvidia-uvm.",
    ]
    return run


@slow
@spares(FAULT)
@pytest.mark.parametrize(
    "files",
    [
        *({f"/etc/cdi/nvidia.{form}": FORMS[form](FRESH)} for form in FORMS),
        {CDI: STALE, "/var/run/cdi/nvidia.yaml": FRESH},
        {f"{CDI}.old": STALE},
        {CDI: STALE.replace("nvidia.com/gpu", "k8s.device-plugin.nvidia.com/gpu")},
        {CDI: "\0\1 kind: nvidia.com/gpu\n- path: /dev/\0"},
    ],
)
def test_a_cdi_file_that_does_no_harm(machine, files):
    for path, text in files.items():
        machine.write(path, text)


ENGINES = {
    "dockerd": ("/etc/docker/daemon.json", '{"runtimes": {"nvidia": {"path": "RUNTIME"}}}'),
    "containerd": ("/etc/containerd/conf.d/99-nvidia.toml", "  BinaryName = '/usr/bin/RUNTIME'"),
    "podman": ("/etc/containers/containers.conf", 'nvidia = [\n  "/usr/bin/RUNTIME",\n]'),
}


@slow
@pytest.mark.parametrize("engine", ENGINES)
def test_a_runtime_that_is_configured_but_missing(machine, engine):
    path, text = ENGINES[engine]
    machine.write(path, text.replace("RUNTIME", "nvidia-container-runtime"))
    assert machine.check().faults == {}  # the engine itself was removed
    machine.write(f"/usr/bin/{engine}")
    assert f"{path} names" in machine.check().says(FAULT)
    machine.write("/usr/bin/nvidia-container-runtime")
    assert machine.check().faults == {}


@slow
def test_a_daemon_from_before_the_upgrade(machine):
    for path in ("/usr/bin/dockerd", "/usr/lib64/libnvidia-ml.so.1", "/run/docker.pid"):
        machine.write(path)
    os.utime(machine.root / "run/docker.pid", (0, 0))
    assert machine.check().faults == {}  # it is not set up for NVIDIA
    machine.write("/usr/bin/nvidia-container-runtime-hook")
    assert machine.check().finding(FAULT)["commands"] == ["sudo systemctl restart docker"]
    machine.write("/run/docker.pid")
    assert machine.check().faults == {}


@pytest.fixture
def stale(machine, tools):
    machine.write(CDI, STALE)
    (machine.folder / "settings/cdi").write_text(FRESH)
    return machine.root / CDI[1:]


def test_fix_writes_a_stale_cdi_file_anew_and_keeps_the_old(machine, tools, stale):
    run = machine.run("fix", "--yes")
    assert (run.code, tools.changes[1:]) == (0, [f"nvidia-ctk cdi generate --output={CDI}"])
    assert (stale.read_text(), stale.with_suffix(".yaml.old").read_text()) == (FRESH, STALE)


def test_it_is_not_written_while_a_gpu_is_lost(machine, tools, stale):
    machine.gpus(2)
    machine.set(1, fail_nvmlDeviceGetHandleByIndex_v2=15)
    run = machine.run("fix", "--refresh-cdi", "--yes")
    assert (run.code, tools.changes) == (1, []) and "would lack some" in run.text


@slow
def test_it_is_not_written_without_consent_and_a_useless_rewrite_is_no_repair(
    machine, tools, stale
):
    assert (machine.run("fix").code, tools.changes) == (1, [])
    (machine.folder / "settings/cdi").write_text(STALE)
    assert machine.run("fix", "--refresh-cdi", "--yes").code == 1
