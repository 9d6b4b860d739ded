"""Verified load for a set time, watched closely enough to stop it before harm is done."""

from collections.abc import Callable
from contextlib import ExitStack, suppress

from gpudoctor.catalog.kernel_events import parse_events
from gpudoctor.catalog.xids import UNLISTED, XIDS
from gpudoctor.collect.device_tests import finish_full, opened
from gpudoctor.collect.filling import Filling
from gpudoctor.collect.occupancy import newcomer
from gpudoctor.collect.peers import PeerTraffic
from gpudoctor.collect.session import Session, Unanswered, in_parallel
from gpudoctor.collect.torch import TorchJob
from gpudoctor.diagnosis.occupancy.load import JOB_HAS_STARTED
from gpudoctor.model.gpu import POWER_BRAKE, Gpu, Target
from gpudoctor.model.readings import got
from gpudoctor.model.request import Progress
from gpudoctor.model.results import ActiveTest, Stress
from gpudoctor.workers.client import PendingCall, Worker
from gpudoctor.workers.remote import cuda_load, cuda_stress, nvml_health

Round = Callable[[float], PendingCall[ActiveTest]]  # starts one, of that many seconds
_ROUND = 0.5
_TENSOR_SHARE, _FP8_SHARE = 0.3, 0.15
_STREAMS = 8
_LOG_INTERVAL = 1.0
_SHUTDOWN_MARGIN = 5  # degrees


class StressTest:
    def __init__(self, session: Session, progress: Progress) -> None:
        self._session, self._progress = session, progress
        self._halt: str | None = None
        self._log_read = 0.0
        self._peers = PeerTraffic(session, [])
        self._last_reasons: dict[Gpu, int] = {}

    def load_through_torch(self, targets: list[Target], seconds: float, torch: TorchJob) -> None:
        loads = {target: start for target in targets if (start := torch.load(target))}
        in_parallel(lambda target: self._keep_up(target, seconds, loads[target]), loads)

    def load(self, targets: list[Target], seconds: float) -> None:
        """Tensor cores alone, for their rate. Then with memory traffic and copies, all at once."""
        if self._halt:
            return
        with ExitStack() as stack:

            def open_one(target: Target) -> Worker | None:
                return stack.enter_context(opened(self._session, target, _STREAMS))

            pairs = zip(targets, in_parallel(open_one, targets), strict=True)
            workers = {target: worker for target, worker in pairs if worker}
            self._peers = stack.enter_context(PeerTraffic(self._session, list(workers)))
            in_parallel(lambda target: self._load(target, workers[target], seconds), workers)

    def _load(self, target: Target, worker: Worker, seconds: float) -> None:
        test, load = target.device.test, got(target.device.test.load)
        has_fp8 = any(unit.name == "tensor-fp8" and not unit.not_run for unit in test.units)
        alone = _TENSOR_SHARE if load and not load.unit.not_run else 0
        fp8 = _FP8_SHARE if alone and has_fp8 else 0
        phases: list[tuple[float, Round]] = [
            (alone, lambda length: worker.start(cuda_load.run, 0, False, length)),
            (fp8, lambda length: worker.start(cuda_load.run, 0, True, length)),
        ]
        for share, start in phases:
            if share and not test.displaced:
                self._keep_up(target, share * seconds, start)
        if not test.displaced:
            self._mix(target, worker, (1 - alone - fp8) * seconds)
        if test.displaced:
            self._peers.stop()
        self._session.pool.kill(worker)

    def _mix(self, target: Target, worker: Worker, seconds: float) -> None:
        filling = Filling(self._session, target, worker, 0, deep=True)

        def start(length: float) -> PendingCall[ActiveTest]:
            self._peers.begin()
            return worker.start(cuda_stress.mixed, 0, filling.limit, length)

        with suppress(Unanswered):  # the first round meets the same trouble, and reports it
            self._session.finish(worker.start(cuda_stress.prepare, 0), ActiveTest(), target.gpu)
        self._keep_up(target, seconds, start, filling)

    def _has_a_job(self, target: Target, filling: Filling | None) -> bool:
        contexts = 1 + self._peers.reaches(target)
        if filling and filling.limit is None:
            return not filling.may_begin(contexts)
        return newcomer(self._session, target, contexts) == "job"

    def _keep_up(
        self, target: Target, seconds: float, start: Round, filling: Filling | None = None
    ) -> None:
        session, test = self._session, target.device.test
        stress = test.stress = got(test.stress) or Stress()
        began, before = session.pool.now(), stress.seconds
        with suppress(Unanswered):
            while self._halt is None and (left := began + seconds - session.pool.now()) > 0:
                if session.pool.remaining < 2 * _ROUND:
                    if not session.pool.closed:  # by Ctrl-C, which leaves no time either
                        self._halt = "time ran out"
                    break
                if self._has_a_job(target, filling):
                    stress.stopped, test.displaced = JOB_HAS_STARTED, True
                    return
                pending = start(min(_ROUND, left))
                pending.wait(session.pool.within(_ROUND / 2))  # so that the sample is under load
                self._watch(target, stress)
                fit = finish_full(session, pending, target)
                stress.seconds = round(before + session.pool.now() - began, 2)
                self._show_progress()
                torch_error = got(pending.read_into(ActiveTest()).torch)
                if not fit or torch_error:
                    self._halt = self._halt or f"{target.label} failed a test"
                elif self._peers.broken:
                    self._halt = self._halt or "a copy between two GPUs failed"
            stress.stopped = self._halt
            return
        if not session.pool.closed:
            stress.stopped = self._halt = self._halt or f"{target.label} stopped answering"

    def _watch(self, target: Target, stress: Stress) -> None:
        session, gpu = self._session, target.gpu
        if not got(gpu.answered):
            return
        session.ask_nvml(nvml_health.read_under_load, gpu)
        reasons, heat, ecc = got(gpu.clock_reasons) or 0, got(gpu.temperature), got(gpu.ecc)
        stress.clock_reasons |= reasons & self._last_reasons.get(gpu, 0)  # twice in a row
        self._last_reasons[gpu] = reasons
        if heat:
            stress.peak_temperature = max(stress.peak_temperature or 0, heat.current)
            limit = max((heat.shutdown or 0) - _SHUTDOWN_MARGIN, heat.slowdown or 0)
            stress.overheated |= 0 < limit <= heat.current
        if power := got(gpu.power):
            stress.peak_power = max(stress.peak_power or 0, power.draw)
        if stress.overheated:
            self._halt = f"{target.label} came near its shutdown temperature"
        elif gpu.lost or (ecc and ecc.uncorrected) or reasons & POWER_BRAKE or self._has_new_xid():
            self._halt = self._halt or "a hardware fault"

    def _has_new_xid(self) -> bool:
        session = self._session
        if got(session.evidence.host.kernel_log) is None:
            return False
        if session.pool.now() - self._log_read >= _LOG_INTERVAL:
            self._log_read = session.pool.now()
            log = session.start_log()
            session.finish_optional(log, "kernel_log", session.pool.within(_ROUND))
        ours = {gpu.pci for gpu in session.evidence.gpus}
        lines = [line for line in got(session.evidence.host.kernel_log) or [] if line.age < 0]
        return any(
            event.kind == "xid"
            and event.pci in ours
            and not event.nonfatal
            and XIDS.get(event.code or 0, UNLISTED).is_serious
            for event in parse_events(lines)
        )

    def _show_progress(self) -> None:
        targets = self._session.evidence.targets
        loads = [stress for target in targets if (stress := got(target.device.test.stress))]
        heats = [heat.current for target in targets if (heat := got(target.gpu.temperature))]
        self._progress(max(stress.seconds for stress in loads), max(heats, default=None))
