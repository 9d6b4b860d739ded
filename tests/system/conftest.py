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
    """The guest's long half takes as long as all the rest, so it runs beside them."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            in_guest = item.path.name == "test_guest.py" and item.name.endswith("[long]")
            item.add_marker(pytest.mark.xdist_group("guest" if in_guest else "host"))
