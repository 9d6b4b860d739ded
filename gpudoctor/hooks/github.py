"""The step of .github/actions/gate, which passes each input in a variable."""

import os
import secrets
import sys
from functools import lru_cache
from typing import Any

from gpudoctor.checker import run_check
from gpudoctor.launch.chooser import Chooser
from gpudoctor.launch.gate import as_gate, check_until_free
from gpudoctor.launch.picker import Picker
from gpudoctor.launch.reservations import keep_choice, leave_leases_to
from gpudoctor.launch.single_check import first_look
from gpudoctor.model.errors import NotEnoughGpusError, UsageError
from gpudoctor.model.report import Report
from gpudoctor.report.formats import markdown
from gpudoctor.report.formats.table import render_table
from gpudoctor.report.untested import notice
from gpudoctor.report.wording import next_step, subject
from gpudoctor.settings.pick import build_wanted
from gpudoctor.settings.quantities import parse_wait
from gpudoctor.settings.request import build_request
from gpudoctor.system import leases
from gpudoctor.system.procfs import process
from gpudoctor.text.terminal import escape_control


def _input(name: str) -> str | None:
    return os.environ.get(f"GATE_{name.upper()}", "").strip() or None


def _options() -> dict[str, Any]:
    given: dict[str, Any] = {
        name: _input(name) or os.environ.get(f"GPUDOCTOR_{name.upper()}") or None
        for name in ("level", "timeout", "ignore", "expect_gpus", "policy")
    }
    if (given["expect_gpus"] or "").isdecimal():
        given["expect_gpus"] = int(given["expect_gpus"])
    for name in ("require_idle", "strict", "lenient"):
        if (value := (_input(name) or "false").lower()) not in ("true", "false"):
            raise UsageError(f"{name.replace('_', '-')}: {value!r} is neither true nor false")
        given[name] = value == "true"
    return {name: value for name, value in given.items() if value is not None}


def _log_once(why: str, _: float) -> None:
    _log(f"Waiting: {why}")


@lru_cache(maxsize=1)
def _log(line: str) -> None:
    print(line, flush=True)


def _keep_leases_for_the_job(report: Report) -> None:
    """The runner starts a worker for each job. A job's own container has none, but ends with it."""
    me = process(os.getpid())
    above = list(filter(None, map(process, me.ancestors() if me else [])))
    owner = next((task.pid for task in above if task.name == "Runner.Worker"), None)
    if owner is None and report.evidence.host.container and all(task.pid != 1 for task in above):
        owner = 1
    if owner is None:
        keep_choice(report)
    else:
        leave_leases_to(owner)
        _append("GITHUB_ENV", f"{leases.HOLDER_VARIABLE}={leases.identity(owner)}\n")


def _gate() -> tuple[Report, str, str | None]:
    """The report, the picked GPUs, and why there were too few."""
    count, wait, min_free = _input("count"), _input("wait"), _input("min_free")
    if count is None:
        request = as_gate(build_request(**_options(), min_free=min_free))
        return check_until_free(request, parse_wait(wait), _log_once), "", None
    wanted = build_wanted(count, build_request(**_options()), min_free, False, False, wait)
    look = run_check(first_look(wanted))
    try:
        picked = Picker(wanted, Chooser(), adds=True).pick(look, _log_once)
    except NotEnoughGpusError as shortage:
        return run_check(wanted.look) if wanted.wait else look, "", str(shortage)
    return picked.report, picked.visible, None


def _annotate(kind: str, title: str, text: str) -> None:
    """`title` is ours. In `text`, a line break would begin another command."""
    print(f"::{kind} title={title}::{escape_control(text).replace('%', '%25')}")


def _append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)


def main() -> int:
    try:
        report, gpus, shortage = _gate()
    except UsageError as error:
        _annotate("error", "gpudoctor", str(error))
        return 2
    if leases.descriptors():
        _keep_leases_for_the_job(report)
    token = secrets.token_hex()  # a process's name must not be taken for a command
    print(f"::stop-commands::{token}\n{render_table(report)}::{token}::")
    summary, verdict = markdown.render(report), report.verdict
    for found in report.causes:
        advice, commands = next_step(found)
        about = ": ".join(filter(None, [subject(found, report), found.summary]))
        kind = found.severity if report.exit_code or shortage else "warning"
        _annotate(kind, found.id, " ".join(filter(None, [about, advice, "; ".join(commands)])))
    if shortage:
        _annotate("error", "Too few GPUs", " ".join(shortage.split()))
        lines = "".join(f"- {markdown.escape(line)}\n" for line in shortage.splitlines())
        summary, verdict = f"## Too few GPUs\n\n{lines}\n{summary}", "unhealthy"
    elif report.exit_code and not report.causes:
        gaps = (str(gap) for gap in report.not_checked if gap.essential)
        _annotate("error", "Could not tell", "; ".join(gaps) or notice(report))
    elif left_out := notice(report):
        _annotate("notice", "Not checked", left_out)
    _append("GITHUB_STEP_SUMMARY", summary)
    _append("GITHUB_OUTPUT", f"verdict={verdict}\ngpus={escape_control(gpus)}\n")
    if shortage:
        return 1
    return 0 if gpus else report.exit_code


if __name__ == "__main__":
    sys.exit(main())
