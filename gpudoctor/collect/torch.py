"""The job's torch: its build, a real tensor on each idle device, and tensor-core products."""

import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal

from gpudoctor.collect.occupancy import without_a_job
from gpudoctor.collect.packages import Packages
from gpudoctor.collect.session import Session, Unanswered, in_parallel
from gpudoctor.model.errors import UsageError
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.model.replies import Interpreter
from gpudoctor.model.results import ActiveTest, TorchResult
from gpudoctor.model.software import EXTENSIONS, FRAMEWORKS
from gpudoctor.model.torch_build import TorchBuild
from gpudoctor.text.secrets import mask_secrets
from gpudoctor.workers.client import PendingCall, Worker
from gpudoctor.workers.remote import torch_job, torch_layers, torch_tensor_cores, torch_toolkit

_BURST = 0.1  # seconds of products at the full level, after the heavier load of our own kernel


class TorchJob:
    def __init__(self, session: Session) -> None:
        """Starts importing torch, which takes seconds and can overlap with everything else."""
        self._session, self._named = session, session.evidence.request.python
        self._python = self._named or sys.executable
        self.build = session.evidence.torch = TorchBuild(self._python)
        self._workers = [session.pool.spawn("torch", python=self._python)]
        self._greeting = self._workers[0].start(
            torch_job.greet, ["torch", *FRAMEWORKS, *EXTENSIONS]
        )
        self._description = self._workers[0].start(torch_job.describe)
        self._places: dict[Target, tuple[Worker, int]] = {}
        self._packages: Packages | None = None

    def import_path(self) -> list[str] | None:
        """The import path of the interpreter in --python. Asking shows whether it is Python."""
        if self._named is None:
            return None
        pool = self._session.pool
        answered = self._greeting.wait(pool.within(share=0.8))
        if self._greeting.state == "done":
            interpreter = self._greeting.read_into(Interpreter())
            self._packages = Packages(self._session, self.build, interpreter.packages)
            return interpreter.import_path
        if answered or pool.remaining > 1:
            why = self._greeting.detail or "it gave no answer"
            name = shutil.which(self._named) or self._named
            raise UsageError(f"--python: {name} is not Python 3.8 or later ({why})")
        return None

    def test(self, find_idle: Callable[[], list[Target]]) -> None:
        """A tensor on each device and, from the full level on, a burst of checked products.

        A named interpreter also runs two layers, and its other packages beside them.
        """
        if self._packages:
            idle = find_idle()
            # torch may take long to import, so its devices are looked at once more.
            still_free = partial(without_a_job, self._session, idle)
            self._packages.test(idle, partial(self._test_all, still_free))
        else:
            self._test_all(find_idle)

    def _test_all(self, find_idle: Callable[[], list[Target]]) -> None:
        if crash := self._session.crash_of(self._description, self.build):
            self.build.error = crash
        if self.build.can_try:
            self._place(find_idle())
            in_parallel(self._test, self._places)
        if self._packages:
            for step in ("convolution", "attention"):
                in_parallel(partial(self._run_layer, step), self._places)
            self._list_libraries()

    def _place(self, targets: list[Target]) -> None:
        whole = [target for target in targets if not target.instance]
        # CUDA shows a process only one MIG instance.
        groups = filter(None, [whole, *([t] for t in targets if t.instance)])
        for number, group in enumerate(groups):
            if number:
                self._workers.append(self._session.pool.spawn("torch", python=self._python))
            visible = ",".join(target.device.uuid or "" for target in group)
            with suppress(Unanswered):
                self._session.finish(
                    self._workers[-1].start(torch_job.select, visible=visible), self.build
                )
                self._places |= {target: (self._workers[-1], n) for n, target in enumerate(group)}

    def load(self, target: Target) -> Callable[[float], PendingCall[ActiveTest]] | None:
        """What starts a round of products on the device, if torch works there."""
        result = got(target.device.test.torch)
        if target not in self._places or result is None or result.error:
            return None
        worker, ordinal = self._places[target]
        small = target.device.test.plan != "sweep"
        return lambda seconds: worker.start(torch_tensor_cores.products, ordinal, small, seconds)

    def end(self) -> None:
        self._session.pool.kill(*self._workers)

    def _test(self, target: Target) -> None:
        worker, ordinal = self._places[target]
        tensor = worker.start(torch_job.tensor, ordinal=ordinal)
        self._session.finish(tensor, target.device.test, target.gpu)
        if self._session.evidence.request.deep:
            self._burst(target)

    def _burst(self, target: Target) -> None:
        if start := self.load(target):
            self._session.finish(start(_BURST), target.device.test, target.gpu)

    def _run_layer(self, step: Literal["convolution", "attention"], target: Target) -> None:
        (worker, ordinal), test = self._places[target], target.device.test
        if not (worker.alive and self.load(target)):
            return
        running = worker.start(torch_layers.layer, ordinal, step)
        # cuDNN aborts where one of its parts does not load.
        if crash := self._session.crash_of(running, test, target.gpu):
            said = mask_secrets(" ".join(worker.output().split()))[-300:]
            test.torch = TorchResult(f"{crash} {said}".strip(), wrong=False, step=step)

    def _list_libraries(self) -> None:
        if self.build.can_try and self._workers[0].alive and self._session.pool.remaining:
            self._session.try_finish(self._workers[0].start(torch_toolkit.loaded), self.build)
