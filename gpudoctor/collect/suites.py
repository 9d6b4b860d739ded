"""What follows the quick test, on the devices that passed it and are still idle."""

from gpudoctor.collect.full import test_memory_and_copies
from gpudoctor.collect.nccl.plan import may_be_due, test_nccl
from gpudoctor.collect.occupancy import lock_name, lock_patience, still_idle
from gpudoctor.collect.peers import test_peers
from gpudoctor.collect.session import Session, in_parallel
from gpudoctor.collect.stress import StressTest
from gpudoctor.collect.torch import TorchJob
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.nccl import Nccl
from gpudoctor.model.readings import got
from gpudoctor.model.request import Progress
from gpudoctor.system.gpu_lock import gpu_locks
from gpudoctor.workers.client import PendingCall
from gpudoctor.workers.remote import nccl_host, nvml_health

_LAST_LOOK = 0.5  # seconds needed to read the counters again
_TORCH_SHARE = 1 / 4  # of a stress test's time, where torch works


class Suites:
    def __init__(self, session: Session, progress: Progress) -> None:
        self._session, self._progress = session, progress
        request = session.evidence.request
        self._torch = TorchJob(session) if request.python or request.deep else None
        # A --python that is no Python is a usage error, which must come before any test.
        self._import_path = self._torch.import_path() if self._torch else None
        self._locating: PendingCall[Nccl] | None = None

    def prepare(self) -> None:
        """Look for NCCL while the quick test runs."""
        if may_be_due(self._session.evidence):
            worker = self._session.pool.spawn("locate")
            self._locating = worker.start(nccl_host.locate, import_path=self._import_path)

    def run(self) -> None:
        session = self._session
        fit = [target for target in session.evidence.targets if target.device.test.is_fit]
        if not (self._torch or self._locating):
            return
        tested = {target.gpu for target in fit}
        self._count_errors(tested, after=False)
        with gpu_locks(map(lock_name, fit), lock_patience(session)) as granted:
            if not granted:
                for target in fit:
                    target.device.test.displaced = True
            self._run_locked()
        self._count_errors(tested, after=True)
        in_parallel(
            lambda gpu: session.ask_nvml(nvml_health.read_changes, gpu), self._answering(tested)
        )

    def _answering(self, gpus: set[Gpu]) -> list[Gpu]:
        has_time = self._session.pool.remaining > _LAST_LOOK
        return [gpu for gpu in gpus if has_time and got(gpu.answered)]

    def _count_errors(self, gpus: set[Gpu], after: bool) -> None:
        if self._session.evidence.request.deep:
            in_parallel(
                lambda gpu: self._session.ask_nvml(nvml_health.count_errors, gpu, after),
                self._answering(gpus),
            )

    def _idle(self) -> list[Target]:
        session = self._session
        stalled = {stall.gpu for stall in session.evidence.stalls}
        fit = [
            t
            for t in session.evidence.targets
            if t.device.test.is_fit and t.gpu.index not in stalled
        ]
        return still_idle(session, fit) if session.pool.remaining else []

    def _run_locked(self) -> None:
        session, request, torch = self._session, self._session.evidence.request, self._torch
        if request.deep:
            test_memory_and_copies(session, self._idle())
            test_peers(session, self._idle())
        if self._locating:
            test_nccl(session, self._locating, self._idle())
        if torch is None:
            return
        torch.test(self._idle)
        if request.level == "stress":
            # torch's own contexts are there now, so the devices cannot be looked at afresh.
            targets = [target for target in session.evidence.targets if target.device.test.is_fit]
            stress = StressTest(session, self._progress)
            with_torch = bool(targets) and all(map(torch.load, targets))
            share = _TORCH_SHARE if with_torch else 0
            if with_torch:
                stress.load_through_torch(targets, request.duration * share, torch)
            torch.end()
            stress.load(self._idle(), request.duration * (1 - share))
        torch.end()
