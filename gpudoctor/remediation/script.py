"""A plan as a POSIX script for whoever has root, and as text for a prompt."""

import shlex
from dataclasses import replace

from gpudoctor.model.report import Report
from gpudoctor.remediation.plan import (
    FIXED_MAJOR,
    KILL_GRACE,
    RELEASE_GRACE,
    TERM_GRACE,
    UNLOAD_TRIES,
    Command,
    EndProcess,
    MakeNodes,
    Plan,
    Step,
    Unload,
)
from gpudoctor.text.terminal import WIDTH, escape_control, wrap

_END_PROCESS = f"""\
# Field 22 of its stat file is when a process started, so a reused PID is safe.
is_running() {{
    [ -r "/proc/$1/stat" ] || return 1
    facts=$(tr '\\n' ' ' <"/proc/$1/stat" | sed 's/.*) //' | cut -d ' ' -f 1,18,20)
    [ "${{facts##* }}" = "$2" ] && [ "$facts" != "Z 1 $2" ]
}}
end_process() {{
    for signal in TERM KILL; do
        if is_running "$@"; then kill -s "$signal" "$1" || true; fi
        if [ "$signal" = TERM ]; then tries={TERM_GRACE}; else tries={KILL_GRACE}; fi
        while [ "$tries" -gt 0 ] && is_running "$@"; do
            sleep 1
            tries=$((tries - 1))
        done
    done
    ! is_running "$@"
}}"""

_UNLOAD = f"""\
is_loaded() {{ grep -q "^$1 " /proc/modules; }}
is_held() {{
    is_loaded "$1" || return 1
    [ "$(cat "/sys/module/$1/refcnt")" -gt "$(find "/sys/module/$1/holders" -type l | wc -l)" ]
}}
# None goes while any is held. One that goes or comes back by itself is no failure.
unload() {{
    rmmod=$1 tries={RELEASE_GRACE}
    shift
    for module; do
        while is_held "$module"; do
            [ "$tries" -gt 0 ] || {{ echo "Something still holds $module." >&2; return 1; }}
            sleep 1
            tries=$((tries - 1))
        done
    done
    for _ in $(seq {UNLOAD_TRIES}); do
        left=
        for module; do
            if is_loaded "$module" && ! "$rmmod" "$module" && is_loaded "$module"; then
                left=$module
                break
            fi
        done
        [ -n "$left" ] || return 0
        sleep 1
    done
    return 1
}}"""
_LONGEST_SHOWN = 30  # lines of a file, at the prompt


def as_script(report: Report, plans: list[Plan], closing: list[str]) -> str:
    """`closing` is text to show as comments after the plan."""
    lines = ["#!/bin/sh"]
    lines += _comment(f"gpudoctor's repair plan for {report.host}, made at {report.time}.")
    lines += _comment(
        "Run it as root, soon: it does not look for new holders. Then run `gpudoctor check`."
    )
    lines.append("set -eu")
    steps = [step for plan in plans if plan.runs for step in plan.steps]
    if steps:
        lines.append("umask 022")
        lines.append("trap '' HUP INT TERM # an interrupt must not leave a repair half done")
    if any(isinstance(step, EndProcess) for step in steps):
        lines += ["", *_END_PROCESS.splitlines()]
    if any(isinstance(step, Unload) for step in steps):
        lines += ["", *_UNLOAD.splitlines()]
    stops = (step for step in reversed(steps) if isinstance(step, Command))
    restores = dict.fromkeys(stop.restore for stop in stops if stop.restore)
    if restores:
        lines += ["", "# Stopped services are started again, also after a failure.", "restore() {"]
        lines += [f"    {shlex.join(step.argv)} || true" for step in restores]
        lines += ["}", "trap restore EXIT"]
    for plan in plans:
        lines += ["", *_plan_script(plan)]
    if closing:
        lines += ["", *(_as_comment(line) for line in closing)]
    if any(plan.refusals for plan in plans):
        lines += [
            "",
            "echo 'A repair was refused; the comments in this script say why.' >&2",
            "false",
        ]
    return "\n".join(lines) + "\n"


def as_text(plans: list[Plan], prefix: str) -> list[str]:
    """`prefix` is what goes before each raised command: `sudo `, or nothing."""
    lines = []
    for plan in plans:
        status, notes = "Plan", [*plan.notes, *plan.refusals]
        if not plan.steps:
            status, notes = "Nothing to do", [*notes, *plan.afterwards]
        lines += wrap(f"{'Refused' if plan.refusals else status}: {plan.title}")
        lines += [line for note in notes for line in wrap(note, "  ", "    ")]
        if plan.runs:
            for number, step in enumerate([*plan.steps, *plan.restores], 1):
                lines += wrap(step.title, f"  {number}. ")
                lines += [f"       {escape_control(line)}" for line in _shown(step, prefix)]
        lines.append("")
    return lines


def _plan_script(plan: Plan) -> list[str]:
    lines = _comment(f"== {plan.title}")
    for text in (*plan.notes, *(f"REFUSED: {reason}" for reason in plan.refusals)):
        lines += _comment(text)
    for step in plan.steps:
        commands = _step_script(step)
        lines += _comment(f"{step.title}:")
        lines += map(_as_comment, commands) if plan.refusals else commands
    for text in plan.afterwards:
        lines += _comment(text)
    if undo := plan.undo_commands():
        lines += ["# To undo it:", *(_as_comment(f"  {command}") for command in undo)]
    return lines


def _step_script(step: Step) -> list[str]:
    if isinstance(step, EndProcess):
        return [f"end_process {step.pid} {step.started}"]
    if isinstance(step, Command):
        return _command_lines(step, "")
    if isinstance(step, Unload):
        return [shlex.join(["unload", step.rmmod, *step.modules])]
    program = shlex.quote(f'$2 == "{step.driver}" {{ print $1 }}')
    major = FIXED_MAJOR if step.driver == "nvidia" else f"$(awk {program} /proc/devices)"
    lines = [f"major={major}"]
    for node in step.nodes:
        wanted = f'"$(printf %x:{node.minor:x} "$major")"'
        found = f'"$(stat -c %t:%T {shlex.quote(node.path)} 2>/dev/null)"'
        lines.append(f'if [ -n "$major" ] && [ {found} != {wanted} ]; then')
        commands = (shlex.join(argv) for argv in step.commands(node, "MAJOR"))
        lines += ["    " + command.replace(" c MAJOR ", ' c "$major" ') for command in commands]
        lines.append("fi")
    return lines


def _shown(step: Step, prefix: str) -> list[str]:
    if isinstance(step, EndProcess):
        return [f"kill -TERM {step.pid}, and after {TERM_GRACE} s kill -KILL {step.pid}"]
    if isinstance(step, Unload):
        return [prefix + shlex.join((step.rmmod, name)) for name in step.modules]
    if isinstance(step, MakeNodes):
        commands = (argv for node in step.nodes[:2] for argv in step.commands(node, "MAJOR"))
        more = f", and so on for {len(step.nodes) - 2} more" if step.nodes[2:] else ""
        return [
            *(prefix + shlex.join(argv) for argv in commands),
            f"(MAJOR is {step.driver}'s in /proc/devices{more})",
        ]
    lines = (step.stdin or "").count("\n")
    if lines > _LONGEST_SHOWN:
        step = replace(step, stdin=f"({lines} lines, which --dry-run shows)")
    return _command_lines(step, prefix)


def _command_lines(command: Command, prefix: str) -> list[str]:
    lines = [prefix + shlex.quote(command.argv[0])]
    for word in map(shlex.quote, command.argv[1:]):
        if len(lines[-1]) + len(word) > WIDTH - 10:
            lines[-1] += " \\"
            lines.append("   ")
        lines[-1] += f" {word}"
    if command.stdin is not None:
        lines[-1] += " <<'END'"
        lines += [*command.stdin.splitlines(), "END"]
    return lines


def _comment(text: str) -> list[str]:
    return [_as_comment(line[2:]) for line in wrap(text, "  ")]


def _as_comment(line: str) -> str:
    # A process may be named after shellcheck, whose directives are comments.
    guard = "> " if line.lstrip().startswith("shellcheck") else ""
    return f"# {guard}{escape_control(line)}".rstrip()
