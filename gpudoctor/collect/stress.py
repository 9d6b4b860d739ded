"""Verified load for a set time, watched closely enough to stop it before harm is done."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from gpudoctor.catalog.kernel_events import parse_events
from gpudoctor.catalog.xids import UNLISTED, XIDS
from gpudoctor.collect.device_tests import allocation_bounds, finish_full, opened
from gpudoctor.collect.occupancy import has_newcomer
from gpudoctor.collect.session import Session, Unanswered, in_parallel
from gpudoctor.collect.torch import TorchJob
from gpudoctor.model.gpu import POWER_BRAKE, Gpu, Target
from gpudoctor.model.readings import got
from gpudoctor.model.request import Progress
from gpudoctor.model.results import ActiveTest, Stress
from gpudoctor.workers.client import PendingCall
from gpudoctor.workers.remote import RemoteModule

if TYPE_CHECKING:
    from gpudoctor.probes.cuda import stress as cuda_stress
    from gpudoctor.probes.nvml import health as nvml_health
else:
    cuda_stress = RemoteModule("cuda.stress")
    nvml_health = RemoteModule("nvml.health")

_ROUND = 0.5
_LOG_INTERVAL = 1.0
_SHUTDOWN_MARGIN = 5  # degrees


class StressTest:
    def __init__(self, session: Session, progress: Progress) -> None:
        self._session, self._progress = session, progress
        self._halt: str | None = None
        self._log_read = 0.0
        self._last_reasons: dict[Gpu, int] = {}

    def load_memory(self, targets: list[Target], seconds: float) -> None:
        """March C- and known-answer arithmetic, which need no torch."""

        def load(target: Target) -> None:
            limit, spare = allocation_bounds(target, beside_siblings=True)
            with opened(self._session, target) as worker:
                if worker is not None:
                    self._keep_up(
                        target,
                        seconds,
                        lambda length: worker.start(cuda_stress.run, 0, limit, spare, length),
                    )

        in_parallel(load, targets if self._halt is None else [])

    def load_tensor_cores(self, targets: list[Target], seconds: float, torch: TorchJob) -> None:
        loads = {target: start for target in targets if (start := torch.load(target))}
        in_parallel(lambda target: self._keep_up(target, seconds, loads[target]), loads)

    def _keep_up(
        self, target: Target, seconds: float, start: Callable[[float], PendingCall[ActiveTest]]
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
                pending = start(min(_ROUND, left))
                pending.wait(session.pool.within(_ROUND / 2))  # so that the sample is under load
                self._watch(target, stress)
                fit = finish_full(session, pending, target)
                stress.seconds = round(before + session.pool.now() - began, 2)
                self._show_progress()
                torch_error = got(pending.read_into(ActiveTest()).torch)
                if not fit or torch_error:
                    self._halt = self._halt or f"{target.label} failed a test"
                elif has_newcomer(session, target):
                    stress.stopped, test.displaced = "a job has just started", True
                    return
            stress.stopped = self._halt
            return
        if not session.pool.closed:
            stress.stopped = self._halt = self._halt or f"{target.label} stopped answering"

    def _watch(self, target: Target, stress: Stress) -> None:
        session, gpu = self._session, target.gpu
        if not got(gpu.answered):
            return
        session.ask_nvml(nvml_health.read_changes, gpu)
        reasons, heat, ecc = got(gpu.clock_reasons) or 0, got(gpu.temperature), got(gpu.ecc)
        stress.clock_reasons |= reasons & self._last_reasons.get(gpu, 0)  # twice in a row
        self._last_reasons[gpu] = reasons
        if heat:
            stress.peak_temperature = max(stress.peak_temperature or 0, heat.current)
            limit = heat.shutdown - _SHUTDOWN_MARGIN if heat.shutdown else heat.slowdown
            stress.overheated |= bool(limit and heat.current >= limit)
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
