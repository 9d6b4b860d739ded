import pytest

from tests.support.machine import Machine


@pytest.fixture
def machine(tmp_path):
    """One healthy fake GPU on a bare host. Tests change it from there."""
    fake = Machine(tmp_path / "machine")
    yield fake
    fake.end_jobs()
