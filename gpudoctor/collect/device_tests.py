"""What the quick, full and stress levels share in running a test on one device."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpudoctor.collect.occupancy import newcomer
from gpudoctor.collect.session import Session
from gpudoctor.collect.startup import start_cuda
from gpudoctor.model.evidence import Driver
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.model.results import ActiveTest, CudaFailure
from gpudoctor.text.units import MIB
from gpudoctor.workers.client import PendingCall, Worker
from gpudoctor.workers.remote import cuda_device

_LIMITS = {"bounded": 128 * MIB, "tiny": 2 * MIB}


def allocation_limit(target: Target, beside_siblings: bool = False) -> int | None:
    """The most that a test may allocate, or None if it may fill the card."""
    shared = beside_siblings and target.instance and target.instance.shares_memory
    return _LIMITS.get("bounded" if shared else target.device.test.plan)


@contextmanager
def own_worker(
    session: Session, target: Target, streams: int = 1
) -> Iterator[tuple[Worker, Driver]]:
    """A CUDA worker whose only device, ordinal 0, is this one."""
    started, driver = start_cuda(session.pool, target.device.uuid, streams), Driver()
    try:
        session.finish(started, driver, target.gpu)
        session.evidence.driver.cuda_library = driver.cuda_library
        if driver.failure is None and not got(driver.cuda_devices):
            driver.failure = CudaFailure("cuDeviceGetCount", 100, "CUDA_ERROR_NO_DEVICE")
        yield started.worker, driver
    finally:
        session.pool.kill(started.worker)


def finish_test(session: Session, pending: PendingCall[ActiveTest], target: Target) -> None:
    test, earlier = target.device.test, target.device.test.results
    try:
        session.finish(pending, test, target.gpu)
    finally:
        test.results = earlier | test.results  # each probe sends only its own


def finish_full(session: Session, pending: PendingCall[ActiveTest], target: Target) -> bool:
    """For a test after the quick one. Returns whether the device is fit for the next."""
    test, quick_failure = target.device.test, target.device.test.failure
    try:
        finish_test(session, pending, target)
    finally:
        test.late_failure, test.failure = test.late_failure or test.failure, quick_failure
    return test.passed and not (test.late_failure or test.displaced)


@contextmanager
def opened(session: Session, target: Target, streams: int = 1) -> Iterator[Worker | None]:
    """A worker with a context on the device; None if that failed, or a job got there first."""
    test = target.device.test
    with own_worker(session, target, streams) as (worker, driver):
        test.late_failure = test.late_failure or driver.failure
        ready = not driver.failure and finish_full(
            session, worker.start(cuda_device.open_context, 0), target
        )
        if ready and newcomer(session, target) == "job":
            test.displaced, ready = True, False
        yield worker if ready else None
