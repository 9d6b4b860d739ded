"""Tests for a real, idle GPU. They stage only faults that leave the card and its driver alone."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.driving import NO_STATE, Driver, clean_environment, wait_until

HERE = Path(__file__).parent
os.environ["GPUDOCTOR_STATE"] = NO_STATE  # for the checks that run in this process


@pytest.fixture(scope="session")
def first_report():
    run = Driver(clean_environment()).check("--gpu", "0", "--require-idle")
    assert run.code == 0, f"these tests need GPU 0 healthy and idle: {run.report['findings']}"
    return run.report


@pytest.fixture
def gpu(first_report):
    driver = Driver(clean_environment() | {"CUDA_VISIBLE_DEVICES": first_report["gpus"][0]["uuid"]})
    yield driver
    if driver.jobs:
        driver.end_jobs()
        wait_until(lambda: driver.check("--level", "passive", "--require-idle").code == 0)


@pytest.fixture(scope="session")
def saboteur(tmp_path_factory, first_report):
    """A folder with a libcuda.so.1 that passes every call on, but spoils one byte on the GPU."""
    folder = tmp_path_factory.mktemp("saboteur")
    real = folder / "libcuda-real.so"
    # Linked against an empty library, so that the dependency keeps this name and not libcuda's.
    subprocess.run(["cc", "-shared", "-o", real, "-x", "c", "/dev/null"], check=True)
    link = [f"-L{folder}", "-Wl,--no-as-needed", "-lcuda-real", "-ldl"]
    source = HERE / "saboteur.c"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", source, *link], check=True
    )
    real.unlink()
    real.symlink_to(first_report["evidence"]["driver"]["cuda_library"])
    return folder


@pytest.fixture
def sabotage(gpu, saboteur, tmp_path):
    """Arms the saboteur. Returns the file to which it writes the spoiled address."""

    def arm(**settings):
        paths = [str(saboteur), *filter(None, [gpu.env.get("LD_LIBRARY_PATH")])]
        gpu.env |= {"LD_LIBRARY_PATH": ":".join(paths), "SPOILED": str(tmp_path / "spoiled")}
        gpu.env |= {f"SPOIL_{name.upper()}": str(value) for name, value in settings.items()}
        return tmp_path / "spoiled"

    return arm
