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
