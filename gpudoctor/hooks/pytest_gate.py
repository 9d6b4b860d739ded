"""pytest --gpudoctor. The check is the command, which reads the GPUDOCTOR_* variables."""

import json
import re
import subprocess
import sys
import tempfile
from typing import Any, NamedTuple

import pytest

from gpudoctor.model.errors import NOT_STARTED, UsageError
from gpudoctor.model.report import NO_ERROR
from gpudoctor.settings.quantities import parse_size
from gpudoctor.system.own_command import OWN_COMMAND
from gpudoctor.text.units import count_text, list_text, plural

_CUDA_ERROR = re.compile(
    r"CUDA (?:\w+ )?(?:error|failure|out of memory|driver initialization)|CUDA_ERROR_|cudaError"
    r"|CUBLAS_STATUS_|CUDNN_STATUS_|NCCL error|No CUDA GPUs are available",
    re.I,
)


class _Check(NamedTuple):
    status: int
    text: str
    report: dict[str, Any]

    @property
    def devices(self) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """For each GPU or MIG instance, its result and its evidence."""
        gpus = zip(self.report["gpus"], self.report["evidence"]["gpus"], strict=True)
        return [
            pair
            for gpu, seen in gpus
            for pair in list(zip(gpu["mig"], seen["mig"], strict=False)) or [(gpu, seen)]
        ]

    @property
    def fails_beside_the_gpus(self) -> bool:
        """Whether each error is about a port, a drive or the like."""
        findings = self.report.get("findings", [])
        errors = [one for one in findings if one["severity"] == "error" and not one["ignored"]]
        return bool(errors) and all(one["subject"] and not one["gpus"] for one in errors)


def _check(*options: str) -> _Check:
    with tempfile.TemporaryDirectory() as folder:
        command = [*OWN_COMMAND, "check", f"--report=json:{folder}/r.json"]
        done = subprocess.run([*command, *options], capture_output=True, text=True)
        try:
            with open(f"{folder}/r.json", encoding="utf-8") as file:
                return _Check(done.returncode, done.stdout.strip(), json.load(file))
        except OSError:
            return _Check(done.returncode or 3, done.stderr.strip(), {})


def _free_bytes(device: dict[str, Any]) -> int:
    return int(device["memory"].get("free", 0))


class Gate:
    def __init__(self, config: pytest.Config) -> None:
        self._given = getattr(config, "workerinput", None)  # by xdist, to each of its workers
        # The free bytes of each working GPU.
        self._free: list[int] = self._given["gpudoctor"] if self._given else []
        self._header = ""
        self._untested: list[str] = []
        self._failed: dict[str, str] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if self._given:
            return
        first = _check()
        if first.status == 2:
            raise pytest.UsageError(f"gpudoctor: {first.text.removeprefix('Error: ')}")
        if first.status and first.report.get("verdict") not in NO_ERROR:  # untested stops nothing
            print(first.text, file=sys.stderr)  # pytest would show it twice as the reason
            pytest.exit("gpudoctor: no test was run.", NOT_STARTED)
        self._header = first.text if first.report["findings"] else first.text.partition("\n")[0]
        self._free = [
            _free_bytes(seen)
            for result, seen in first.devices
            if result["verdict"] in NO_ERROR and "failed" not in result["checks"].values()
        ]
        self._untested = [str(gpu["index"]) for gpu in first.report["gpus"] if gpu["untested"]]

    def pytest_report_header(self) -> str:
        return f"gpudoctor: {self._header}"

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["gpudoctor"] = self._free

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if marker := item.get_closest_marker("gpus"):
            try:
                self._require(*marker.args, **marker.kwargs)
            except (TypeError, UsageError) as error:
                pytest.fail(f"the gpus marker is wrong: {error}", pytrace=False)

    def _require(
        self, count: int = 1, min_free: int | str | None = None, fail: bool = False
    ) -> None:
        least = 0 if min_free is None else parse_size(min_free, "min_free")
        if (usable := sum(free >= least for free in self._free)) < count:
            room = f" with {min_free} free" if least else ""
            why = f"needs {count_text(count, 'working GPU')}{room}, and gpudoctor found {usable}"
            if fail:
                pytest.fail(why, pytrace=False)
            pytest.skip(why)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            # The whole traceback would show the test's source, which may only speak of an error.
            crash = getattr(report.longrepr, "reprcrash", None)
            message = crash.message if crash else report.longreprtext
            if _CUDA_ERROR.search(message):
                self._failed[report.nodeid] = message

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._untested:  # here, because -q hides the header
            which = f"{plural('GPU', len(self._untested))} {list_text(self._untested)}"
            terminalreporter.line(f"gpudoctor: {which} could not be tested before the tests ran.")
        if self._failed and not self._given:
            terminalreporter.section("gpudoctor")
            terminalreporter.line(f"A CUDA error failed {list_text(self._failed, most=3)}.")
            terminalreporter.line(self._blame(_check("--level=quick", "--include-busy")))

    def _blame(self, after: _Check) -> str:
        if after.status == 1 and after.fails_beside_the_gpus:
            return f"Another part of this machine fails a check, and may be why.\n\n{after.text}"
        if after.status == 1:
            return f"The GPU is at fault: it fails a check now.\n\n{after.text}"
        results = [result["checks"] for result, _ in after.devices] if after.report else []
        if after.status or not results or any(one["memory"] != "passed" for one in results):
            return f"Cannot tell whose fault it is. Run `gpudoctor check`.\n\n{after.text}"
        text = "The GPUs pass a check now, so the test or its libraries are at fault."
        if any("out of memory" in message for message in self._failed.values()):
            text += " Its memory ran out, which another process on the GPU can also cause."
        return text
