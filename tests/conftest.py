import signal
from contextlib import suppress

import pytest

from tests.support.machine import Machine
from tests.support.tools import Tools

# `nohup make test &` ignores Ctrl-C and hang-ups, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

with suppress(ImportError):  # the hardware tests run without it
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


@pytest.fixture
def machine(tmp_path):
    """One healthy fake GPU on a bare host. Tests change it from there."""
    fake = Machine(tmp_path / "machine")
    yield fake
    fake.end_jobs()


@pytest.fixture
def tools(machine):
    return Tools(machine)
