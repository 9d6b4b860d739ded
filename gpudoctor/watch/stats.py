"""Samples to peaks, means and a history, in memory that does not grow. No I/O and no clock."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpudoctor.diagnosis.driver.visible_devices import uuid_digits
from gpudoctor.diagnosis.occupancy.usage import is_only_a_server
from gpudoctor.model.gpu import Client, Gpu, Memory, Target
from gpudoctor.model.watch import GpuUse, ProcessUse

MOST_POINTS, MOST_PROCESSES = 1024, 128  # for each device
_LAST_SAMPLES = 64  # of each process; a large job takes seconds to end


class Sample(NamedTuple):
    time: float
    memory: Memory | None
    held: dict[int, int]
    utilisation: int | None = None
    loads: dict[int, int] | None = None
    ecc: int | None = None

    @property
    def used(self) -> int:
        return self.memory.used if self.memory else sum(self.held.values())


@dataclass
class Figure:
    peak: int | None = None
    total: int = 0
    count: int = 0

    def add(self, value: int | None) -> None:
        if value is not None:
            self.peak = max(self.peak or 0, value)
            self.total, self.count = self.total + value, self.count + 1

    @property
    def mean(self) -> float | None:
        return round(self.total / self.count, 1) if self.count else None


@dataclass
class ProcessStats:
    client: Client
    in_job: bool
    memory: Figure = field(default_factory=Figure)
    load: Figure = field(default_factory=Figure)
    first_steady: int | None = None  # a sample may catch a context half made
    last: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=_LAST_SAMPLES))


class DeviceStats:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.processes: dict[int, ProcessStats] = {}
        self.history: list[Sample] = []
        self.latest: Sample | None = None
        self._fullest: Sample | None = None
        self._memory, self._load = Figure(), Figure()
        self._ecc: list[int] = []  # the first count and the highest
        self._span = 0.0  # seconds for which one point of the history stands

    def meet(self, client: Client, in_job: bool) -> None:
        known = self.processes.get(client.pid)
        if known is None or known.client.started != client.started:  # a PID can be used again
            self.processes[client.pid] = ProcessStats(client, in_job)
        else:
            known.client.name = client.name

    def add(self, sample: Sample) -> None:
        before = self.latest.held if self.latest else {}
        known = (self.processes[pid].client for pid in sample.held if pid in self.processes)
        # The driver charges the load of an MPS server's clients to the server.
        unlisted_load = None if any(client.is_mps_server for client in known) else 0
        for pid, size in sample.held.items():
            if stats := self.processes.get(pid):
                stats.memory.add(size)
                stats.last.append((sample.time, size))
                stats.load.add(
                    None if sample.loads is None else sample.loads.get(pid, unlisted_load)
                )
                if stats.first_steady is None and size == before.get(pid):
                    stats.first_steady = size
        self._memory.add(sample.used if sample.memory or sample.held else None)
        self._load.add(sample.utilisation)
        if sample.ecc is not None:
            self._ecc = [*(self._ecc or [sample.ecc])[:1], max([sample.ecc, *self._ecc])]
        if self._fullest is None or sample.used > self._fullest.used:
            self._fullest = sample
        self.latest = sample
        self._remember(sample)
        if len(self.processes) > MOST_PROCESSES:
            self._forget_the_smallest()

    def use(self) -> GpuUse:
        fullest, mean, device = self._fullest, self._memory.mean, self.target.device
        known = (pid for pid, stats in self.processes.items() if stats.client.name)
        return GpuUse(
            index=self.target.gpu.index,
            uuid=device.uuid,
            name=device.name,
            total_bytes=fullest.memory.total if fullest and fullest.memory else None,
            peak_bytes=self._memory.peak,
            mean_bytes=None if mean is None else round(mean),
            peak_utilisation=self._load.peak,
            mean_utilisation=self._load.mean,
            unattributed_bytes=max(0, fullest.used - sum(fullest.held.get(pid, 0) for pid in known))
            if fullest
            else 0,
            new_ecc_errors=self._ecc[1] - self._ecc[0] if self._ecc else 0,
        )

    def process_uses(self) -> list[ProcessUse]:
        return [
            ProcessUse(
                pid=pid,
                name=stats.client.name,
                rank=stats.client.rank if stats.in_job else None,
                gpu=self.target.gpu.index,
                uuid=self.target.device.uuid,
                in_job=stats.in_job,
                peak_bytes=stats.memory.peak or 0,
                mean_bytes=round(stats.memory.mean or 0),
                peak_utilisation=stats.load.peak,
                mean_utilisation=stats.load.mean,
            )
            for pid, stats in list(self.processes.items())
            if not is_only_a_server(stats.client, stats.memory.peak)
        ]

    def job_clients(self) -> list[Client]:
        """As of the latest sample."""
        held = self.latest.held if self.latest else {}
        found = ((self.processes.get(pid), size) for pid, size in held.items())
        return [replace(one.client, memory=size) for one, size in found if one and one.in_job]

    def _remember(self, sample: Sample) -> None:
        """Each span of time keeps its fullest sample, so that thinning loses no peak."""
        self.history.append(sample)
        self._thin(len(self.history) - 1)
        while len(self.history) > MOST_POINTS:
            self._span = max(
                2 * self._span, 2 * (sample.time - self.history[0].time) / MOST_POINTS, 1e-3
            )
            self._thin(1)

    def _thin(self, start: int) -> None:
        later, self.history[start:] = self.history[start:], []
        for sample in later:
            last = self.history[-1] if self.history and self._span else None
            if last is None or last.time // self._span != sample.time // self._span:
                self.history.append(sample)
            elif sample.used > last.used:
                self.history[-1] = sample

    def _forget_the_smallest(self) -> None:
        """Drop the smallest processes that have ended, or a long run would keep thousands."""
        running = {pid for one in (self.latest, self._fullest) if one for pid in one.held}
        ended = [pid for pid in self.processes if pid not in running]
        ended.sort(key=lambda pid: self.processes[pid].memory.peak or 0)
        for pid in ended[: len(self.processes) - MOST_PROCESSES * 3 // 4]:
            del self.processes[pid]


class Stats:
    def __init__(self, targets: list[Target], began: float = 0.0) -> None:
        self.began = began  # on the monotonic clock, from which the samples count their time
        self.devices = [DeviceStats(target) for target in targets]
        self.rounds = 0
        self.fullest: list[Gpu] = []
        self._most = 0

    def by_uuid(self, digits: str) -> DeviceStats | None:
        return next((d for d in self.devices if uuid_digits(d.target.device.uuid) == digits), None)

    def end_round(self) -> None:
        """Keep the moment at which the job held most, for the rules about its balance."""
        self.rounds += 1
        clients = [device.job_clients() for device in self.devices]
        held = sum(one.memory or 0 for listed in clients for one in listed)
        if held and held >= self._most:  # the latest such moment has the workers' final names
            self._most, self.fullest = held, []
            for device, listed in zip(self.devices, clients, strict=True):
                gpu, memory = device.target.gpu, device.latest and device.latest.memory
                if not device.target.instance:
                    self.fullest.append(Gpu(gpu.uuid, gpu.name, index=gpu.index, pci=gpu.pci))
                    self.fullest[-1].clients = listed
                    self.fullest[-1].memory = memory or self.fullest[-1].memory
