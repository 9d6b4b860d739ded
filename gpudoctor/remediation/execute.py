"""Carrying out a plan. Nothing else in `fix` changes the machine."""

import os
import shlex
import signal
import syslog
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gpudoctor.remediation import modules, nodes
from gpudoctor.remediation.plan import (
    KILL_GRACE,
    RELEASE_GRACE,
    TERM_GRACE,
    UNLOAD_TRIES,
    UVM_DRIVER,
    Command,
    EndProcess,
    MakeNodes,
    Plan,
    Step,
    Unload,
)
from gpudoctor.remediation.privilege import Privilege
from gpudoctor.remediation.programs import find_program, run_program
from gpudoctor.system.pidfd import open_pidfd, send_signal
from gpudoctor.system.procfs import process
from gpudoctor.text.terminal import escape_control
from gpudoctor.text.units import list_text

_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)
_COMMAND_TIMEOUT = 120  # longer than systemd waits for a service to stop


class StepFailed(Exception):
    pass


class Problem(NamedTuple):
    sentences: list[str]
    commands: Sequence[str] = ()


class Executor:
    def __init__(self, privilege: Privilege, progress: Callable[[str], None]) -> None:
        self._privilege, self._progress = privilege, progress
        self._restores: list[Command] = []
        self.done: list[str] = []
        self.commands_done: list[Command] = []
        self.problems: list[Problem] = []
        self.notices: list[str] = []
        self.finished: list[Plan] = []
        self.interrupted = False

    def raised_commands(self, plans: list[Plan]) -> Iterator[Sequence[str]]:
        """What will need sudo, so that none of it is refused half way."""
        for step in (step for plan in plans for step in plan.steps):
            if isinstance(step, Command):
                yield from (command.argv for command in (step, step.restore) if command)
            elif isinstance(step, Unload):
                yield from ((step.rmmod, name) for name in step.modules)
            elif isinstance(step, EndProcess) and not _may_signal(step.pid):
                yield from (_kill_command(step, one) for one in (signal.SIGTERM, signal.SIGKILL))

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Hold interrupts back, and start stopped services again however the block ends."""

        def note(number: int, frame: object) -> None:
            self.interrupted = True

        handlers = {number: signal.signal(number, note) for number in _INTERRUPTS}
        syslog.openlog("gpudoctor", syslog.LOG_PID)
        try:
            yield
        finally:
            for command in reversed(self._restores):
                if command not in self.commands_done:
                    self._attempt([command])
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def carry_out(self, plans: list[Plan]) -> None:
        for plan in plans:
            ends: list[Step] = [step for step in plan.steps if isinstance(step, EndProcess)]
            # Processes go together, so that the grace period is waited for once.
            batches = [ends] if ends else []
            batches += [[step] for step in plan.steps if step not in ends]
            for position, batch in enumerate(batches):
                if self.interrupted and not (position and _must_follow(batch[0])):
                    self.problems.append(Problem([f"Interrupted before: {batch[0].title}."]))
                    return
                if not self._attempt(batch):
                    return
            self.finished.append(plan)

    def _attempt(self, batch: list[Step]) -> bool:
        step = batch[0]
        for each in batch:
            self._progress(f"{each.title}...")
        try:
            if isinstance(step, Command):
                self._command(step)
            elif isinstance(step, MakeNodes):
                self._make_nodes(step)
            elif isinstance(step, Unload):
                self._unload(step)
            else:
                self._end([each for each in batch if isinstance(each, EndProcess)])
        except StepFailed as failure:
            problem = Problem([f"Failed: {step.title}: {failure}"])
            if isinstance(step, Command) and step.recovery:
                problem = Problem([*problem.sentences, step.recovery], step.recovery_commands)
            elif isinstance(step, Unload) and not all(map(modules.state, step.modules)):
                how = "Reboot. Or end what holds the rest, unload it, and finish with these:"
                problem = Problem([*problem.sentences, how], step.recovery_commands)
            self.problems.append(problem)
            return False
        return True

    def _command(self, command: Command) -> None:
        if command in self.commands_done:
            return  # two repairs may need the same service stopped
        if command.restore:
            self._restores.append(command.restore)
        self._run(command.argv, command.stdin)
        self.commands_done.append(command)
        self.done.append(command.title)

    def _run(self, argv: Sequence[str], stdin: str | None = None) -> None:
        result = run_program(self._privilege.raised(argv), _COMMAND_TIMEOUT, stdin)
        _log(f"{shlex.join(argv)}: {'done' if result.status == 0 else result.complaint}")
        if result.status != 0:
            raise StepFailed(result.complaint)

    def _unload(self, step: Unload) -> None:
        until = time.monotonic() + RELEASE_GRACE
        while held := [name for name in step.modules if modules.users(name)]:
            if time.monotonic() > until:
                raise StepFailed(f"something still holds {list_text(held)}, so none was unloaded.")
            time.sleep(0.05)
        for tries_left in reversed(range(UNLOAD_TRIES)):
            try:
                for name in filter(modules.state, step.modules):
                    self._unload_one(step.rmmod, name)
                return
            except StepFailed:
                if not tries_left:
                    raise
                time.sleep(1)

    def _unload_one(self, rmmod: str, name: str) -> None:
        try:
            self._run((rmmod, name))
        except StepFailed:
            if modules.state(name):  # udev may have got there first
                raise
        if f"Unload {name}" not in self.done:
            self.done.append(f"Unload {name}")

    def _make_nodes(self, step: MakeNodes) -> None:
        major = nodes.major_of(step.driver)
        if major is None and step.driver != UVM_DRIVER:
            return  # the new driver does without them
        if major is None:
            raise StepFailed("/proc/devices does not list nvidia-uvm")
        stale = [node for node in step.nodes if not nodes.is_right(node, major)]
        moved = any(os.path.lexists(node.path) for node in stale)
        # Only now is the major known. A node must not be removed that may not be made again.
        commands = (argv for node in stale for argv in step.commands(node, str(major)))
        if obstacle := self._privilege.obstacle(commands, may_ask=False):
            raise StepFailed(obstacle)
        for node in stale:
            try:
                for argv in step.commands(node, str(major)):
                    self._run(argv)
            except StepFailed:
                if not nodes.is_right(node, major):  # udev may have got there first
                    raise
            self.done.append(f"Make {node.path} as device {major}:{node.minor}")
        if step.driver != UVM_DRIVER:
            return
        containers = nodes.containers_with_stale_nodes(major)
        if containers:
            self.notices.append(
                f"Restart these containers, which have the old node: {list_text(containers, 64)}."
            )
        if moved:
            unseen = "Restart any container that uses a GPU. " if self._privilege.needed else ""
            self.notices.append(
                f"The major number is now {major}. {unseen}Regenerate saved CDI specs."
            )

    def _end(self, steps: list[EndProcess]) -> None:
        living = steps
        for number, grace in ((signal.SIGTERM, TERM_GRACE), (signal.SIGKILL, KILL_GRACE)):
            signalled = [step for step in living if self._signal(step, number)]
            until = time.monotonic() + grace
            while (living := list(filter(_is_running, living))) and time.monotonic() < until:
                time.sleep(0.01)
            self.done += [f"{s.title}, with {number.name}" for s in signalled if s not in living]
        if living:
            raise StepFailed(f"PID {list_text(step.pid for step in living)} outlived SIGKILL")

    def _signal(self, step: EndProcess, number: signal.Signals) -> bool:
        """Take a handle first and check the identity second, so a reused PID is never hit."""
        pidfd = open_pidfd(step.pid)
        try:
            if not _is_running(step):
                return False
            if pidfd is None:  # the PID would have to be reused between that look and this call
                os.kill(step.pid, number)
            else:
                send_signal(pidfd, number)
        except ProcessLookupError:
            return False
        except PermissionError:
            self._run(_kill_command(step, number))
        else:
            _log(f"{step.title}: sent {number.name}")
        finally:
            if pidfd is not None:
                os.close(pidfd)
        return True


def _is_running(step: EndProcess) -> bool:
    task = process(step.pid)
    return task is not None and task.started == step.started and task.life() != "gone"


def _may_signal(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


def _kill_command(step: EndProcess, number: signal.Signals) -> tuple[str, ...]:
    return (find_program("kill") or "/bin/kill", "-s", number.name[3:], str(step.pid))


def _must_follow(step: Step) -> bool:
    return isinstance(step, MakeNodes) or (isinstance(step, Command) and step.must_follow)


def _log(text: str) -> None:
    user = os.environ.get("SUDO_UID", os.getuid())
    syslog.syslog(syslog.LOG_NOTICE, escape_control(f"fix by uid {user}: {text}"))
