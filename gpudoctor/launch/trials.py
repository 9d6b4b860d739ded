"""The user's own workload, tried on each candidate in a process that sees only that device."""

import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, NoReturn

from gpudoctor.launch.chooser import Candidate
from gpudoctor.model.errors import UsageError
from gpudoctor.system.leases import HOLDER_VARIABLE, identity
from gpudoctor.system.warden import fork_under_warden
from gpudoctor.text.secrets import mask_secrets

_CANNOT_RUN = (126, 127)
_LONGEST_EXIT = 5.0
_ENDING = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_FITS = "fits"  # what the fork writes in place of a reason


_arrived: list[int] = []


def _note(number: int, _: object) -> None:
    _arrived.append(number)


@contextmanager
def _cleaning_up_first() -> Iterator[None]:
    """A signal that would end this process still does, but after the trials have been ended."""
    ours = [number for number in _ENDING if signal.getsignal(number) == signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():
        ours = []
    for number in ours:
        signal.signal(number, _note)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, signal.SIG_DFL)
        if ours and _arrived:
            os.kill(os.getpid(), _arrived[0])
            raise SystemExit(128 + _arrived[0])  # PID 1 is not ended by it


def try_command(command: str, seconds: float, gpus: Sequence[Candidate]) -> dict[str, str]:
    """Run it on all the GPUs at once. Returns why it failed, by UUID."""
    misfits, until = {}, time.monotonic() + seconds
    with _cleaning_up_first(), ExitStack() as stack:
        trials = []
        for gpu in gpus:
            output = stack.enter_context(tempfile.TemporaryFile())
            changes = {"CUDA_VISIBLE_DEVICES": gpu.uuid, HOLDER_VARIABLE: identity()}
            environment = os.environ | changes
            if (warden := fork_under_warden()) == 0:
                _become_shell(command, environment, output)
            stack.callback(_end, warden)
            trials.append((gpu, warden, output))
        for gpu, warden, output in trials:
            status = _wait(warden, until)
            if status in _CANNOT_RUN:
                raise UsageError(f"--trial cannot be run: {_last_line(output) or command}")
            if status != 0:
                misfits[gpu.uuid] = f"the trial {_failure(status, seconds, output)}"
    return misfits


def _become_shell(command: str, environment: dict[str, str], output: IO[bytes]) -> NoReturn:
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execve("/bin/sh", ["/bin/sh", "-c", command], environment)
    finally:
        os._exit(_CANNOT_RUN[0])


def try_function(
    fits: Callable[[Candidate], object], seconds: float, gpus: Sequence[Candidate]
) -> dict[str, str]:
    """In a fork, so that CUDA starts there and not in the caller, and closures still work."""
    misfits = {}
    for gpu in gpus:
        with _cleaning_up_first(), tempfile.TemporaryFile() as verdict:
            _flush()
            if (warden := fork_under_warden()) == 0:
                _call(fits, gpu, verdict)
            try:
                status = _wait(warden, time.monotonic() + seconds)
            except ChildProcessError:  # the caller ignores SIGCHLD, or reaps every child itself
                status = 0
            finally:
                _end(warden)
            said = _last_line(verdict)
            if said != _FITS:
                why = said or ("ended early" if status == 0 else _failure(status, seconds, verdict))
                misfits[gpu.uuid] = f"fits() {why}"
    return misfits


def _call(fits: Callable[[Candidate], object], gpu: Candidate, verdict: IO[bytes]) -> NoReturn:
    said = "ended"
    try:
        for number in _ENDING:
            if signal.getsignal(number) is _note:
                signal.signal(number, signal.SIG_DFL)
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu.uuid
        answer = fits(gpu)
        said = _FITS if answer is None or answer else f"returned {answer!r}"
    except BaseException as error:
        said = f"raised {type(error).__name__}: {error}"
    finally:
        with suppress(OSError):
            os.write(verdict.fileno(), " ".join(said.split())[:200].encode(errors="replace"))
        _flush()
        os._exit(0)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


def _wait(pid: int, until: float) -> int | None:
    """Its status, negative for a signal; None if it is still running. It is left unreaped."""
    while True:
        if ended := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
        if _arrived or time.monotonic() >= until:
            return None
        time.sleep(0.01)


def _end(warden: int) -> None:
    """End all that the trial started, and wait: until they have gone, they keep its memory."""
    until = time.monotonic() + _LONGEST_EXIT
    with suppress(ChildProcessError):
        while not os.waitpid(warden, os.WNOHANG)[0] and time.monotonic() < until:
            os.kill(warden, signal.SIGTERM)
            time.sleep(0.01)


def _failure(status: int | None, seconds: float, output: IO[bytes]) -> str:
    if status is None:
        return f"did not end within {seconds:g} s; --timeout sets that"
    how = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
    return ": ".join(filter(None, (how, _last_line(output))))


def _last_line(output: IO[bytes]) -> str:
    size = os.fstat(output.fileno()).st_size
    tail = os.pread(output.fileno(), 4096, max(0, size - 4096)).decode(errors="replace")
    lines = tail.strip().splitlines() or [""]
    # torch follows its error with lines of advice.
    errors = [line for line in lines if "Error" in line.partition(":")[0]]
    return mask_secrets((errors or lines)[-1].strip())[:200]
