"""What the command's caller left in place, which we cannot work with and a job must get back."""

import os
import signal
import sys

_sigchld_was_ignored = False


def take_over() -> None:
    global _sigchld_was_ignored
    # While SIGCHLD is ignored the kernel discards exit statuses, and every child seems to succeed.
    _sigchld_was_ignored = signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN
    # A lease or a pipe must not get the number of a closed stream. These close again at exec.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    for name, number in (("stdout", 1), ("stderr", 2)):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(number, "w"))


def hand_back() -> None:
    """Just before exec."""
    if _sigchld_was_ignored:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
