"""An orderly shutdown, after which errors are no failure if it succeeds."""

import re

from gpudoctor.logs.failures.bursts import Bursts

SHUTDOWN_SIGNS = (
    *("shutdown", "shutting down", "SIGTERM", "received SIGINT", "SIGINT received", "gracefully"),
    *("Finished server", "Signal (15) received"),
)
_SHUTDOWN = (
    r"(?i)(?P<done>shutdown (?:is )?(?:complete|finished)|Finished server process"
    r"|(?:exited|stopped|shut ?down) (?:gracefully|cleanly|successfully))"
    r"|shutting down|shutdown (?:triggered|requested|initiated|signal)|graceful shutdown"
    r"|(?:received|caught|got) (?:signal )?SIG(?:TERM|INT)|SIG(?:TERM|INT) received"
    r"|signal \((?:15|2)\) received"
)
_AFTER_TROUBLE = r"(?i)died|dea(?:d|th)|fail|error|crash|unexpected|exception|due to"
_LONGEST_SHUTDOWN = 150  # lines


class Shutdown:
    def __init__(self) -> None:
        self._began: int | None = None

    def is_under_way(self, line: int) -> bool:
        return self._began is not None and line - self._began <= _LONGEST_SHUTDOWN

    def note(self, text: str, line: int, errors: Bursts) -> bool:
        """Drops the open burst where the shutdown excuses it. Returns whether one began here."""
        match, burst = re.search(_SHUTDOWN, text), errors.at(line)
        if match is None:
            return False
        if self.is_under_way(line):
            if match["done"] and not (burst and burst.was_cut_off):
                errors.open = None
            return False
        was_told_to = burst is None or burst.kinds.keys() == {"stopped"}
        if not was_told_to or re.search(_AFTER_TROUBLE, text):
            return False
        errors.open, self._began = None, line
        return True
