"""The user's own workload, tried on each candidate in a process that sees only that device."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, NoReturn

from gpudoctor.launch.chooser import Candidate
from gpudoctor.model.errors import UsageError
from gpudoctor.system.leases import HOLDER_VARIABLE, identity
from gpudoctor.system.procfs import list_numbers, process

_PR_SET_PDEATHSIG = 1
_CANNOT_RUN = (126, 127)
_LONGEST_EXIT = 5.0
_ENDING = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_FITS = "fits"  # what the fork writes in place of a reason
_libc = ctypes.CDLL(None)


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
    """All at once. Returns why it failed, by UUID."""
    misfits, until = {}, time.monotonic() + seconds
    with _cleaning_up_first(), ExitStack() as stack:
        trials = []
        for gpu in gpus:
            output = stack.enter_context(tempfile.TemporaryFile())
            trial = subprocess.Popen(
                ["/bin/sh", "-c", command],
                env=os.environ | {"CUDA_VISIBLE_DEVICES": gpu.uuid, HOLDER_VARIABLE: identity()},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=_detach,
            )
            stack.callback(trial.poll)
            stack.callback(_end_session, trial.pid)
            trials.append((gpu, trial, output))
        for gpu, trial, output in trials:
            status = _wait(trial.pid, until)
            if status in _CANNOT_RUN:
                raise UsageError(f"--trial cannot be run: {_last_line(output) or command}")
            if status != 0:
                misfits[gpu.uuid] = f"the trial {_failure(status, seconds, output)}"
    return misfits


def try_function(
    fits: Callable[[Candidate], object], seconds: float, gpus: Sequence[Candidate]
) -> dict[str, str]:
    """In a fork, so that CUDA starts there and not in the caller, and closures still work."""
    misfits = {}
    for gpu in gpus:
        with _cleaning_up_first(), tempfile.TemporaryFile() as verdict:
            _flush()
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # the caller may have threads
                pid = os.fork()
            if pid == 0:
                _call(fits, gpu, verdict)
            try:
                status = _wait(pid, time.monotonic() + seconds)
            except ChildProcessError:  # the caller ignores SIGCHLD, or reaps every child itself
                status = 0
            finally:
                _end_session(pid)
                with suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)
            said = _last_line(verdict)
            if said != _FITS:
                why = said or ("ended early" if status == 0 else _failure(status, seconds, verdict))
                misfits[gpu.uuid] = f"fits() {why}"
    return misfits


def _call(fits: Callable[[Candidate], object], gpu: Candidate, verdict: IO[bytes]) -> NoReturn:
    said = "ended"
    try:
        _detach()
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


def _detach() -> None:
    for number in _ENDING:
        if signal.getsignal(number) is _note:
            signal.signal(number, signal.SIG_DFL)
    os.setsid()
    _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _wait(pid: int, until: float) -> int | None:
    """Its status, negative for a signal; None if it is still running. It is left unreaped."""
    while True:
        if ended := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
        if _arrived or time.monotonic() >= until:
            return None
        time.sleep(0.01)


def _end_session(leader: int) -> None:
    """End all that the trial started, and wait: until they have gone, they keep its memory."""
    until = time.monotonic() + _LONGEST_EXIT
    doomed = {leader}
    while time.monotonic() < until:
        tasks = [task for pid in list_numbers("/proc") if (task := process(pid))]
        # torchrun gives its ranks sessions of their own.
        for _ in range(3):
            doomed |= {t.pid for t in tasks if t.parent in doomed or t.session in doomed}
        alive = [task.pid for task in tasks if task.pid in doomed and task.life() != "gone"]
        if not alive:
            return
        for pid in alive:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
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
    return (errors or lines)[-1].strip()[:200]
