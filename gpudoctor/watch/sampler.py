"""Sampling on a thread, through a worker, so that a hung driver holds up nothing but samples."""

import threading
import time
from collections import defaultdict
from dataclasses import replace

from gpudoctor.checker import run_check
from gpudoctor.model.readings import Unavailable, got
from gpudoctor.model.replies import DeviceSample, SampleReply
from gpudoctor.model.report import Report
from gpudoctor.model.request import Request
from gpudoctor.text.units import GIB
from gpudoctor.watch.stats import DeviceStats, Sample, Stats
from gpudoctor.workers.client import PendingCall, Worker
from gpudoctor.workers.pool import WorkerPool
from gpudoctor.workers.remote import nvml_sampling

_SHORTEST_INTERVAL, _INTERVAL_A_DEVICE = 0.2, 0.06
_THOROUGH_EVERY = 5
_PATIENCE = 1.0  # for one round; a slower answer is taken in a later one
_HUNG = 5.0
_MOST_RESTARTS = 3


class Sampler:
    def __init__(self, request: Request, job: int | None, duration: float = float("inf")) -> None:
        """`job` is the PID whose descendants count as the job. With None, every process does."""
        self._request, self._job = request, job
        self.began = time.monotonic()
        self._until, self._ended = self.began + duration, float("inf")
        self.stats = Stats([])
        self.first_look: Report | None = None
        self.unanswered: dict[str, str] = {}  # by device
        self.started = threading.Event()  # there is a first sample, or never will be
        self._stop = threading.Event()
        self._asked: dict[DeviceStats, PendingCall[SampleReply]] = {}
        self._testers: dict[DeviceStats, set[int]] = defaultdict(set)
        self._unlisted: dict[DeviceStats, int] = {}
        self._thread = threading.Thread(target=self._run, name="gpudoctor watch", daemon=True)
        self._thread.start()

    @property
    def seconds(self) -> float:
        return min(time.monotonic(), self._ended, self._until) - self.began

    @property
    def has_ended(self) -> bool:
        return time.monotonic() >= min(self._ended, self._until)

    def stop(self) -> None:
        """After one last sample."""
        self._ended = time.monotonic()
        self._stop.set()
        self._thread.join(self._request.timeout + 2 * _PATIENCE)

    def _run(self) -> None:
        pool = WorkerPool(float("inf"))
        try:
            worker = pool.spawn("watch")
            look = self.first_look = run_check(replace(self._request, second_look=True))
            targets = [one for one in look.evidence.targets if got(one.gpu.answered)]
            self.stats = Stats(targets, self.began)
            if self.stats.devices:
                self._sample(pool, worker, look.evidence.pids_are_ours)
        except Exception as error:  # the job goes on, whatever happens here
            self.unanswered["the GPUs"] = f"gpudoctor itself failed: {error!r}"
        finally:
            self.started.set()
            pool.deadline = pool.now()
            pool.close()

    def _sample(self, pool: WorkerPool, worker: Worker, named: bool) -> None:
        devices, restarts = self.stats.devices, 0
        interval = max(_SHORTEST_INTERVAL, _INTERVAL_A_DEVICE * len(devices))
        while True:
            last = self._stop.is_set() or time.monotonic() >= self._until
            if not worker.alive and restarts < _MOST_RESTARTS:
                worker, restarts = pool.spawn("watch"), restarts + 1
            thorough = last or self.stats.rounds % _THOROUGH_EVERY == 0
            for device in devices:
                if device not in self._asked:
                    instance, index = device.target.instance, device.target.gpu.index
                    slot = instance.slot if instance else None
                    self._asked[device] = worker.start(
                        nvml_sampling.sample, index, slot, named, thorough
                    )
            self._gather()
            self.started.set()
            if last:
                return
            self._stop.wait(interval)

    def _gather(self) -> None:
        for device, pending in list(self._asked.items()):
            patience = _PATIENCE if self.stats.rounds else _HUNG  # the first starts NVML
            if not pending.wait(pending.since + patience):
                if pending.seconds > _HUNG or self._stop.is_set():
                    self.unanswered[device.target.label] = f"{pending.call} did not return"
                continue
            del self._asked[device]
            sample = pending.read_into(SampleReply()).sample
            if not isinstance(sample, Unavailable):
                self._keep(device, sample)
            elif pending.state == "done":
                self.unanswered[device.target.label] = sample.why
            else:
                self.unanswered[device.target.label] = f"{pending.detail} in {pending.call}"
        self.stats.end_round()

    def _keep(self, device: DeviceStats, sample: DeviceSample) -> None:
        held, testers = {one.pid: one.value for one in sample.held}, self._testers[device]
        was_tested = bool(testers)
        testers.intersection_update(held)
        for client in sample.new:
            if client.is_gpudoctor:
                testers.add(client.pid)
            else:
                device.meet(client, self._job in (None, client.pid, *client.ancestors))
        # Leave out samples of our own memory test, whose memory outlasts its entry in the list.
        unlisted = (sample.memory.used if sample.memory else 0) - sum(held.values())
        has_leapt = unlisted > self._unlisted.get(device, unlisted) + GIB
        self._unlisted[device] = unlisted
        if testers or was_tested or (has_leapt and not self.has_ended):
            return
        loads = None if sample.loads is None else {one.pid: one.value for one in sample.loads}
        seconds = time.monotonic() - self.began
        device.add(Sample(seconds, sample.memory, held, sample.utilisation, loads, sample.ecc))
