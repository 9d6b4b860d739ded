"""Raising single commands to root."""

import os
import subprocess
from collections.abc import Iterable, Sequence

from gpudoctor.remediation.programs import find_program, run_program


class Privilege:
    def __init__(self, may_ask: bool) -> None:
        self.needed = os.geteuid() != 0
        self._sudo = find_program("sudo") if self.needed else None
        self._may_ask = may_ask

    def raised(self, argv: Sequence[str]) -> tuple[str, ...]:
        # -n: a password prompt must never come between unloading a module and loading it.
        return (self._sudo or "/usr/bin/sudo", "-n", "--", *argv) if self.needed else tuple(argv)

    def obstacle(self, commands: Iterable[Sequence[str]]) -> str | None:
        """Get the password now, and make sure that every command will be allowed."""
        commands = list(commands)
        if not (self.needed and commands):
            return None
        if self._sudo is None:
            return "This needs root, and sudo is not installed."
        if self._may_ask and run_program((self._sudo, "-n", "-v")).status != 0:
            subprocess.run((self._sudo, "-v"), check=False)
        for argv in commands:
            answer = run_program((self._sudo, "-n", "-l", "--", *argv))
            if answer.status != 0:
                return f"sudo will not run {argv[0]} for you ({answer.complaint})."
        return None
