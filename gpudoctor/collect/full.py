"""The full level's tests on each device, and once more on any that was slow."""

import threading
import time
from functools import partial

from gpudoctor.collect.device_tests import finish_full, opened
from gpudoctor.collect.filling import Filling
from gpudoctor.collect.session import Session, in_parallel
from gpudoctor.diagnosis.gpu.active_tests import GpuTest, in_running_order
from gpudoctor.diagnosis.gpu.speed import shortfalls
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.workers.client import Worker
from gpudoctor.workers.remote import nvml_health

_WIPE_RATE = 250e9  # bytes a second; an H200 does about 400e9


def test_memory_and_copies(session: Session, targets: list[Target]) -> None:
    bus = threading.Lock()  # GPUs share PCIe switches, so their copies are timed one at a time
    in_parallel(lambda target: _measure(session, target, bus), targets)
    slow = {shortfall.target for shortfall in shortfalls(session.evidence)}
    for target in targets:
        link = got(target.gpu.pcie_loaded)
        lagging = link and (link.generation, link.width) < (link.max_generation, link.max_width)
        if (target in slow or lagging) and target.device.test.is_fit:
            in_parallel(lambda again: _measure(session, again, bus), [target])


def _measure(session: Session, target: Target, bus: threading.Lock) -> None:
    # The driver wipes freed memory with the copy engines, and copies crawl until it is done.
    swept = got(target.device.test.memory)
    wiped_at = session.pool.now() + (swept.verified if swept else 0) / _WIPE_RATE
    with opened(session, target) as worker:
        if worker is None:
            return
        test, filling = target.device.test, Filling(session, target, worker, 0, deep=True)
        for gpu_test in in_running_order("full"):
            attempt = partial(_attempt, session, target, worker, bus, gpu_test)
            if gpu_test.times_the_bus:
                time.sleep(min(max(0.0, wiped_at - session.pool.now()), session.pool.remaining))
            if not gpu_test.fills_memory:
                attempt(filling.limit)
            elif not filling.run(attempt):
                test.displaced = True
            if not (test.is_fit and session.pool.remaining):
                return


def _attempt(
    session: Session,
    target: Target,
    worker: Worker,
    bus: threading.Lock,
    gpu_test: GpuTest,
    limit: int | None,
) -> None:
    if gpu_test.times_the_bus and not bus.acquire(timeout=session.pool.remaining):
        return
    pending = worker.start(gpu_test.probe, 0, limit)
    if gpu_test.times_the_bus:
        pending.wait(session.pool.within(10, share=0.5))  # a hung GPU gives up the bus
        bus.release()
    finish_full(session, pending, target)
    if gpu_test.times_the_bus and got(target.gpu.answered):
        session.ask_nvml(nvml_health.read_loaded_link, target.gpu)
