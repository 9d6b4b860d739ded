"""`gpudoctor.check`, and the reading of options that it shares with the command."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import TYPE_CHECKING, get_args

from gpudoctor.collect import collect
from gpudoctor.model.errors import UsageError
from gpudoctor.model.request import Level, Request
from gpudoctor.parse.quantities import parse_devices, parse_duration, parse_list, parse_size

if TYPE_CHECKING:
    from gpudoctor.model.report import Report

Devices = str | int | Iterable[str | int]
DEFAULT_TIMEOUT = 30.0


def check(
    *,
    level: Level = "quick",
    gpus: Devices | None = None,
    include_busy: bool = False,
    timeout: float | str | None = None,
    expect_gpus: int | None = None,
    require_idle: bool = False,
    min_free: int | str | None = None,
    strict: bool = False,
    lenient: bool = False,
    ignore: str | Iterable[str] = (),
) -> "Report":
    """Check this machine's GPUs. The arguments are the options of `gpudoctor check`.

    A fault is a finding in the report, never an exception. Wrong arguments raise `UsageError`.
    The driver is called only in child processes, so this is safe before a fork or beside torch.
    """
    return run_check(build_request(**locals()))


def build_request(
    *,
    level: Level,
    gpus: Devices | None,
    include_busy: bool,
    timeout: float | str | None,
    expect_gpus: int | None,
    require_idle: bool,
    min_free: int | str | None,
    strict: bool,
    lenient: bool,
    ignore: str | Iterable[str],
) -> Request:
    if level not in get_args(Level):
        raise UsageError(f"--level: {level!r} is not one of {', '.join(get_args(Level))}")
    if strict and lenient:
        raise UsageError("--strict and --lenient contradict each other")
    if expect_gpus is not None and (type(expect_gpus) is not int or expect_gpus < 0):
        raise UsageError(f"--expect-gpus: {expect_gpus!r} is not a number of GPUs")
    return Request(
        level=level,
        timeout=DEFAULT_TIMEOUT if timeout is None else parse_duration(timeout, "--timeout"),
        gpus=[] if gpus is None else parse_devices(gpus, "--gpu"),
        include_busy=bool(include_busy),
        expect_gpus=expect_gpus,
        require_idle=bool(require_idle),
        min_free=None if min_free is None else parse_size(min_free, "--min-free"),
        strict=bool(strict),
        lenient=bool(lenient),
        ignore=[known_fault(name) for name in parse_list(ignore)],
    )


def known_fault(name: str) -> str:
    from difflib import get_close_matches

    from gpudoctor.diagnosis.rules import RULES

    fault = name.strip().lower().replace("_", "-")
    if fault not in RULES:
        close = get_close_matches(fault, RULES, n=1)
        hint = f"did you mean {close[0]}?" if close else "`gpudoctor faults` lists them"
        raise UsageError(f"{name!r} is not a fault id; {hint}")
    return fault


def run_check(request: Request, meanwhile: Callable[[], object] = lambda: None) -> "Report":
    # The rules take as long to import as the driver takes to start, so do both at once.
    evidence = collect(request, lambda: (import_module("gpudoctor.diagnosis.verdict"), meanwhile()))
    from gpudoctor.diagnosis.verdict import diagnose

    return diagnose(evidence)
