"""The options of `check`, as the command and the function share them."""

import os
from collections.abc import Iterable
from typing import get_args

from gpudoctor.model.errors import UsageError
from gpudoctor.model.request import Level, Policy, Request
from gpudoctor.settings.policy import PolicyFile, find_policy
from gpudoctor.settings.quantities import parse_devices, parse_duration, parse_list, parse_size

Devices = str | int | Iterable[str | int]
DEFAULT_TIMEOUT = 30.0
_FULL_TIMEOUT, _DEFAULT_DURATION = 120.0, 60.0
_MOST_RANKS = 128


def build_request(
    *,
    level: Level = "quick",
    gpus: Devices | None = None,
    include_busy: bool = False,
    duration: float | str | None = None,
    nccl: bool | None = None,
    ranks: Devices | None = None,
    python: str | os.PathLike[str] | None = None,
    media: bool = False,
    timeout: float | str | None = None,
    expect_gpus: int | None = None,
    require_idle: bool = False,
    min_free: int | str | None = None,
    strict: bool = False,
    lenient: bool = False,
    ignore: str | Iterable[str] = (),
    policy: PolicyFile = None,
    history: str | os.PathLike[str] | None = None,
) -> Request:
    if level not in get_args(Level):
        raise UsageError(f"--level: {level!r} is not one of {', '.join(get_args(Level))}")
    if strict and lenient:
        raise UsageError("--strict and --lenient contradict each other")
    if expect_gpus is not None and (type(expect_gpus) is not int or expect_gpus < 0):
        raise UsageError(f"--expect-gpus: {expect_gpus!r} is not a number of GPUs")
    if nccl and level == "passive":
        raise UsageError("--nccl needs a CUDA context, which --level passive does not make")
    layout = [] if ranks is None else parse_devices(ranks, "--ranks")
    if layout and nccl is False:
        raise UsageError("--ranks and --no-nccl contradict each other")
    if len(layout) > _MOST_RANKS:
        raise UsageError(f"--ranks: {len(layout)} ranks are more than the {_MOST_RANKS} allowed")
    load, deadline = _times(level, duration, timeout)
    if python is not None and timeout is None:  # a framework can take a minute to import
        deadline = max(deadline, _FULL_TIMEOUT)
    site = find_policy(policy)
    ignored = [fault for fault, how in site.severity.items() if how == "ignore"] if site else []
    return Request(
        level=level,
        timeout=deadline,
        duration=load,
        nccl=None if nccl is None else bool(nccl),
        ranks=layout,
        python=None if python is None else _interpreter(os.fspath(python)),
        media=bool(media),
        gpus=[] if gpus is None else parse_devices(gpus, "--gpu"),
        include_busy=bool(include_busy),
        expect_gpus=expect_gpus,
        require_idle=bool(require_idle),
        min_free=None if min_free is None else parse_size(min_free, "--min-free"),
        strict=bool(strict),
        lenient=bool(lenient),
        ignore=[*map(known_fault, parse_list(ignore)), *ignored],
        outwaits_keepers=True,
        policy=site,
        history=history_file(history, site),
    )


def history_file(given: str | os.PathLike[str] | None, policy: Policy | None) -> str | None:
    """An empty name turns off the policy's. A relative one in a policy starts from its folder."""
    if given is None and policy and policy.history:
        given = os.path.join(os.path.dirname(policy.path), os.path.expanduser(policy.history))
    if not isinstance(given, str | os.PathLike | None) or "\0" in str(given):
        raise UsageError(f"--history: {given!r} is not a file's name")
    return os.path.abspath(os.path.expanduser(given)) if given else None


def _times(
    level: Level, duration: float | str | None, timeout: float | str | None
) -> tuple[float, float]:
    if duration is not None and level != "stress":
        raise UsageError("--duration is for --level stress")
    load = _DEFAULT_DURATION if duration is None else parse_duration(duration, "--duration")
    if timeout is None:
        return load, {"full": _FULL_TIMEOUT, "stress": _FULL_TIMEOUT + load}.get(
            level, DEFAULT_TIMEOUT
        )
    deadline = parse_duration(timeout, "--timeout")
    if level == "stress" and deadline <= load:
        raise UsageError(f"--timeout ({deadline:g} s) must be longer than --duration ({load:g} s)")
    return load, deadline


def _interpreter(name: str) -> str:
    """Links are not followed: that is how a virtual environment's Python knows its packages."""
    from shutil import which

    path = os.path.expanduser(name)
    found = which(os.path.join(path, "bin/python") if os.path.isdir(path) else path)
    if found is None:
        raise UsageError(f"--python: {name!r} is not a program that can be run")
    return os.path.abspath(found)


def known_fault(name: str) -> str:
    from difflib import get_close_matches

    from gpudoctor.diagnosis.subjects import RULES

    fault = name.strip().lower().replace("_", "-")
    if fault not in RULES:
        close = get_close_matches(fault, RULES, n=1)
        hint = f"did you mean {close[0]}?" if close else "`gpudoctor faults` lists them"
        raise UsageError(f"{name!r} is not a fault id; {hint}")
    return fault
