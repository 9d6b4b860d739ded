"""Tests that need more than a compiler. In CI a missing test bed fails; elsewhere it skips."""

import os

import pytest


@pytest.fixture(scope="session")
def require():
    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
        return present

    return check


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Each guest runs beside the other tests, which mostly wait."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            in_guest = item.path.name == "test_guest.py"
            item.add_marker(pytest.mark.xdist_group(item.callspec.id if in_guest else "host"))
