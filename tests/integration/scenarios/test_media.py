"""check --media, on libraries that are copies of a fake."""

import json
import shutil

import pytest

from tests.support.machine import FAKES
from tests.support.scenario import fires, spares

slow = pytest.mark.slow
FAULT, MEDIA = "media-library-missing", ("--level", "passive", "--media")
VENDOR_FILES = {
    "/usr/share/glvnd/egl_vendor.d/10_nvidia.json": "libEGL_nvidia.so.0",
    "/usr/share/glvnd/egl_vendor.d/05_mesa.json": "libEGL_mesa.so.0",
    "/etc/vulkan/icd.d/nvidia_icd.json": "libGLX_nvidia.so.0",
}


def library(machine, name, version="580.95.05"):
    file = machine.folder / f"{name.rpartition('.')[0]}.{version}"
    machine.install(name, shutil.copy(FAKES / "libcupti.so.13", file))


def with_media(machine):
    for name in ("nvcuvid.so.1", "nvidia-encode.so.1", "EGL_nvidia.so.0", "GLX_nvidia.so.0"):
        library(machine, f"lib{name}")
    for path, name in VENDOR_FILES.items():
        machine.write(path, json.dumps({"ICD": {"library_path": name}}, indent=4))


@spares(FAULT)
def test_all_load(machine):
    with_media(machine)
    run = machine.check(*MEDIA)
    assert run.report["checks"]["media"] == "passed"
    return run


@slow
def test_nothing_is_said_without_the_flag(machine):
    run = machine.check()
    assert (run.faults, "media" in run.report["checks"]) == ({}, False)
    assert "media" not in str(run.gaps)


@slow
@fires(FAULT)
def test_a_library_of_the_driver_before(machine):
    with_media(machine)
    library(machine, "libnvidia-encode.so.1", "570.86.10")
    run = machine.check(*MEDIA)
    assert "570.86.10 is not of the driver's version, 580.95.05" in run.says(FAULT)
    assert (run.report["checks"]["media"], run.gpu()["verdict"]) == ("failed", "healthy")
    return run


@slow
@fires(FAULT)
@pytest.mark.parametrize(
    ("given", "advice"),
    [("compute,video", "CAPABILITIES=compute,video,graphics."), ("all", "GL package")],
)
def test_a_container_without_a_vendor_file(machine, given, advice):
    with_media(machine)
    machine.remove("/etc/vulkan")
    machine.container()
    machine.env["NVIDIA_DRIVER_CAPABILITIES"] = given
    run = machine.check(*MEDIA)
    assert "Vulkan cannot be used" in run.says(FAULT) and advice in run.says(FAULT)
    return run
