"""Decide what load each device may get, and run the quick test on it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpudoctor.collect.occupancy import (
    has_newcomer,
    lock_name,
    lock_patience,
    look,
    look_until_settled,
)
from gpudoctor.collect.session import Session, Unanswered
from gpudoctor.collect.startup import start_cuda
from gpudoctor.criteria.load import plan_test
from gpudoctor.criteria.visible_devices import uuid_digits
from gpudoctor.model.codec import assign
from gpudoctor.model.evidence import Driver
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.model.results import ActiveTest, CudaFailure
from gpudoctor.system.gpu_lock import gpu_locks
from gpudoctor.text.units import MIB
from gpudoctor.workers.client import PendingCall, Worker

_LIMITS = {"bounded": 128 * MIB, "tiny": 2 * MIB}
_CROWDED_OUT = (2, 46)  # out of memory; device taken in exclusive mode


def allocation_bounds(target: Target, beside_siblings: bool = False) -> dict[str, int | None]:
    memory = got(target.device.memory)
    # An idle GPU can still have a client, such as Xorg with no screen on it.
    spare = memory.free // 200 if memory and got(target.device.clients) else 0
    shared = beside_siblings and target.instance and target.instance.shares_memory
    return {"limit": _LIMITS.get("bounded" if shared else target.device.test.plan), "spare": spare}


class QuickTest:
    """One worker serves every GPU, so cuInit is paid for once. A failure earns a GPU its own."""

    def __init__(self, session: Session, shared: PendingCall | None) -> None:
        self._session, self._shared = session, shared

    def run(self, target: Target) -> None:
        session = self._session
        with gpu_locks([lock_name(target)], lock_patience(session)) as granted:
            if not granted:
                look(session, target)
                target.device.test = ActiveTest("skip", "being tested")
                return
            if not self._plan(target):
                return
            if not self._try_shared(target) and self._plan(target):
                self._try_alone(target)
            if self._crowded_out(target):
                self._plan(target, keep_if_due=True)
        if got(target.gpu.answered):
            session.ask_nvml("nvml.health.read_changes", target.gpu, target.gpu)

    def finish(self) -> None:
        """cuInit is evidence even where no test was due: it is what the next job will meet."""
        if self._shared is None:
            return
        evidence = self._session.evidence
        if not any(stall.pid == self._shared.worker.pid for stall in evidence.stalls):
            if any(target.device.test.is_due for target in evidence.targets):
                assign(evidence.driver, self._shared.readings)
            else:
                with suppress(Unanswered):
                    self._session.finish(self._shared, evidence.driver)
        self._shared.worker.kill()

    def _plan(self, target: Target, keep_if_due: bool = False) -> bool:
        earlier = target.device.test
        usage = look_until_settled(self._session, target)
        test = plan_test(self._session.evidence, target, usage)
        if not (test.is_due and keep_if_due):
            test.first_failure = earlier.failure
            target.device.test = test
        return test.is_due

    def _try_shared(self, target: Target) -> bool:
        """Whether that settled it."""
        shared, test = self._shared, target.device.test
        if shared is None or target.instance:
            return False
        driver = Driver()
        try:
            self._session.finish(shared, driver, target.gpu)
            ordinals = [device.uuid for device in got(driver.cuda_devices) or []]
            if uuid_digits(target.device.uuid) not in ordinals:
                test.failure = driver.failure
                return False
            self._test(
                shared.worker, driver, ordinals.index(uuid_digits(target.device.uuid)), target
            )
        except Unanswered as unanswered:
            if unanswered.stall.outcome != "crashed":
                raise
            self._session.forget(unanswered.stall)
            self._session.pool.kill(shared.worker)
            return False
        test = target.device.test
        return test.wrong_data or not (test.failure or test.fell_short)

    def _try_alone(self, target: Target) -> None:
        with own_worker(self._session, target) as (worker, driver):
            target.device.test.failure = driver.failure
            if driver.failure is None:
                self._test(worker, driver, 0, target)

    def _test(self, worker: Worker, driver: Driver, ordinal: int, target: Target) -> None:
        session, gpu, test = self._session, target.gpu, target.device.test
        if test.plan == "sweep" and (got(driver.cuda_devices) or [])[ordinal].integrated:
            test.plan, test.why = "bounded", "it shares system memory"
        session.finish(worker.start("cuda.device.open_and_compute", ordinal=ordinal), test, gpu)
        if test.failure is None:
            if test.plan == "sweep" and has_newcomer(session, target):
                test.plan, test.why = "skip", "a job has just started"
                if session.evidence.request.include_busy:
                    test.plan, test.beside_a_job = "bounded", True
            if test.plan != "skip":
                sweep = worker.start(
                    "cuda.device.sweep", ordinal=ordinal, **allocation_bounds(target)
                )
                if got(gpu.answered):
                    session.ask_nvml("nvml.health.read_loaded_link", gpu, gpu)
                session.finish(sweep, test, gpu)
        # After a failure the context may not close cleanly, and that adds nothing.
        session.finish(worker.start("cuda.device.close", ordinal=ordinal), ActiveTest(), gpu)
        if test.why == "a job has just started":
            look(session, target)

    def _crowded_out(self, target: Target) -> bool:
        test = target.device.test
        return test.fell_short or (test.failure is not None and test.failure.code in _CROWDED_OUT)


@contextmanager
def own_worker(session: Session, target: Target) -> Iterator[tuple[Worker, Driver]]:
    """A CUDA worker whose only device, ordinal 0, is this one."""
    started, driver = start_cuda(session.pool, target.device.uuid), Driver()
    try:
        session.finish(started, driver, target.gpu)
        session.evidence.driver.cuda_library = driver.cuda_library
        if driver.failure is None and not got(driver.cuda_devices):
            driver.failure = CudaFailure("cuDeviceGetCount", 100, "CUDA_ERROR_NO_DEVICE")
        yield started.worker, driver
    finally:
        session.pool.kill(started.worker)
