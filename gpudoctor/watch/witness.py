"""Telling a signal that was sent to `watch` alone from one that the job has got as well.

The kernel does not say whether a signal went to a process or to its group, and a scheduler signals
each process in turn. So a second process waits in our group, and is asked whether it got it too.
"""

import select
import subprocess
import sys
from contextlib import suppress

# For each signal that we ask about, it answers with the PID of the sender, or -1.
_PROGRAM = """\
import signal, sys
for line in sys.stdin:
    arrived = signal.sigtimedwait([int(line)], 0.05)
    print(arrived.si_pid if arrived else -1, flush=True)
"""
_PATIENCE = 2.0


class Witness:
    def __init__(self) -> None:
        """It inherits the blocked signals, which then wait until it is asked."""
        self._process: subprocess.Popen[bytes] | None = None
        with suppress(OSError):  # the job has started, and must go on whatever happens here
            # Its command line has no "gpudoctor" in it, so that `pkill -f gpudoctor` misses it.
            self._process = subprocess.Popen(
                ["/proc/self/exe", "-I", "-S", "-c", _PROGRAM],
                executable=sys.executable,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd="/",
            )

    def also_got(self, number: int, sender: int) -> bool:
        process = self._process
        if process and process.stdin and process.stdout:
            with suppress(OSError, ValueError):
                process.stdin.write(b"%d\n" % number)
                if select.select([process.stdout], [], [], _PATIENCE)[0]:
                    return int(process.stdout.readline()) == sender
        self.dismiss()  # a late answer would be taken for the next one
        return False

    def dismiss(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
        self._process = None
