"""Raising single commands to root."""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from gpudoctor.remediation.programs import find_program, run_program


class Privilege:
    def __init__(self, may_ask: bool) -> None:
        self.needed = os.geteuid() != 0
        self._sudo = find_program("sudo") if self.needed else None
        self._may_ask = may_ask

    def raised(self, argv: Sequence[str]) -> tuple[str, ...]:
        # -n: a password prompt must never come between unloading a module and loading it.
        return (self._sudo or "/usr/bin/sudo", "-n", "--", *argv) if self.needed else tuple(argv)

    def obstacle(self, commands: Iterable[Sequence[str]], may_ask: bool = True) -> str | None:
        """Get the password now, and make sure that every command will run without asking."""
        commands = list(commands)
        if not (self.needed and commands):
            return None
        if self._sudo is None:
            return "This needs root, and sudo is not installed."
        cleared = run_program((self._sudo, "-n", "-v")).status == 0
        if not cleared and may_ask and self._may_ask:
            subprocess.run((self._sudo, "-v"), check=False)
            cleared = run_program((self._sudo, "-n", "-v")).status == 0
        rules = "" if cleared else run_program((self._sudo, "-n", "-ll")).out
        for argv in commands:
            answer = run_program((self._sudo, "-n", "-l", "--", *argv))
            if answer.status != 0:
                return f"sudo will not run {argv[0]} for you ({answer.complaint})."
            if not (cleared or needs_no_password(rules, argv)):  # -l says only that it is allowed
                return f"sudo would ask for a password for {argv[0]}, half way through."
        return None


def needs_no_password(rules: str, argv: Sequence[str]) -> bool:
    """By the listing of `sudo -ll`, in which the last rule that matches counts."""
    free = False
    for entry in rules.split("Sudoers entry:")[1:]:
        head, _, listed = entry.partition("Commands:")
        as_root = re.search(r"RunAsUsers:.*\b(ALL|root)\b", head)
        if as_root and any(_matches(line.strip(), argv) for line in listed.splitlines()):
            free = "!authenticate" in head
    return free


def _matches(rule: str, argv: Sequence[str]) -> bool:
    program, _, arguments = re.sub(r"\\(.)", r"\1", rule).partition(" ")
    same = program == "ALL" or fnmatchcase(argv[0], program) or _place(program) == _place(argv[0])
    return same and (not arguments or fnmatchcase(" ".join(argv[1:]), arguments))


def _place(program: str) -> tuple[str, str]:
    """/sbin is often a link to /usr/sbin. The name counts too: rmmod and modprobe are one file."""
    folder, name = os.path.split(program)
    return os.path.realpath(folder), name
