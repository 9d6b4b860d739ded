"""A fork that leaves nothing behind, however it ends and however we do.

A warden stands between us and the fork. It adopts every orphan below it, so it can end them all,
even those in sessions of their own, as torchrun's ranks are.
"""

import ctypes
import os
import resource
import signal
import warnings
from contextlib import suppress
from typing import NoReturn

from gpudoctor.system.procfs import list_numbers, process

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_AWAITED = {signal.SIGCHLD, signal.SIGTERM}
_libc = ctypes.CDLL(None)


def fork_under_warden() -> int:
    """Returns 0 in the fork, and here the warden's PID.

    The warden ends as the fork did, once all that the fork started has gone. SIGTERM or our own
    death makes it end them now.
    """
    parent = os.getpid()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # the caller may have threads
        if warden := os.fork():
            return warden
        try:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()
            _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
            _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
            if os.getppid() == parent:
                if child := os.fork():
                    _end_as(_oversee(child))
                os.setpgid(0, 0)  # so that its `kill 0` spares the warden
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                return 0
        except BaseException:  # the warden must never return into the caller's code
            pass
        os._exit(1)


def _oversee(child: int) -> int:
    """Returns the child's exit code, which is negative for a signal."""
    code = None
    while code is None and signal.sigwait(_AWAITED) == signal.SIGCHLD:
        while code is None and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(ended[1]) if ended[0] == child else None
    with suppress(ChildProcessError):  # none is left
        while True:
            os.waitpid(-1, os.WNOHANG)
            for pid in list_numbers("/proc"):
                if (task := process(pid)) and task.parent == os.getpid():
                    with suppress(OSError):
                        os.kill(pid, signal.SIGKILL)
            signal.sigtimedwait([signal.SIGCHLD], 0.02)
    return -signal.SIGKILL if code is None else code


def _end_as(code: int) -> NoReturn:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    os._exit(code & 0xFF)
