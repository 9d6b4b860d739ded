"""pytest loads this at every start, so all that --gpudoctor does is in another module."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("gpudoctor").addoption(
        "--gpudoctor",
        action="store_true",
        help="Check the GPUs before the first test, and again after a CUDA error.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "gpus(count=1, min_free=None, fail=False): under --gpudoctor, skip the test, or fail it, "
        "without that many working GPUs that each have that much memory free",
    )
    if config.getoption("gpudoctor") and not config.getoption("collectonly"):
        from gpudoctor.hooks.pytest_gate import Gate

        config.pluginmanager.register(Gate(config), "gpudoctor-gate")
