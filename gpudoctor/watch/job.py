"""Running the user's command as a child that notices no difference."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

from gpudoctor.launch.command import execute
from gpudoctor.system.inherited import hand_back
from gpudoctor.watch.witness import Witness

_PASSED_ON = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
)
_STOPPING = _PASSED_ON[:4]


class Job:
    def __init__(
        self,
        path: str,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        streams: Mapping[str, int],
    ) -> None:
        """Call it before any thread starts: the signals must be blocked in all of them."""
        self.interrupted = False
        wanted = (one for one in _PASSED_ON if signal.getsignal(one) != signal.SIG_IGN)
        self._signals = {signal.SIGCHLD, *wanted}
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._signals)

        def as_the_caller_had_it() -> None:
            hand_back()
            self.unblock()

        def start(program: str, words: list[str]) -> "subprocess.Popen[bytes]":
            return subprocess.Popen(
                words,
                executable=program,
                env=environment,
                stdout=streams.get("stdout"),
                stderr=streams.get("stderr"),
                close_fds=False,
                preexec_fn=as_the_caller_had_it,
            )

        self._process = execute(start, path, arguments)
        self.pid, self._witness = self._process.pid, Witness()

    def unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def wait(self) -> int:
        """Its exit code, as a shell gives it."""
        while (status := self._process.poll()) is None:
            self._pass_on(signal.sigtimedwait(self._signals, 1))
        while arrived := signal.sigtimedwait(self._signals, 0):
            self._pass_on(arrived)
        self._witness.dismiss()
        return status if status >= 0 else 128 - status

    def _pass_on(self, arrived: signal.struct_siginfo | None) -> None:
        if arrived and arrived.si_signo != signal.SIGCHLD:
            self.interrupted |= arrived.si_signo in _STOPPING
            if self._process.poll() is None and not self._has_got(arrived):
                self._process.send_signal(arrived.si_signo)

    def _has_got(self, arrived: signal.struct_siginfo) -> bool:
        """Whether it went to the job too, as Ctrl-C does, or came from it."""
        was_for_all = self._witness.also_got(arrived.si_signo, arrived.si_pid)
        return arrived.si_pid == self.pid or (was_for_all and os.getpgid(self.pid) == os.getpgrp())
