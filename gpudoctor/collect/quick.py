"""Decide what load each device may get, and run the quick test on it."""

from functools import partial

from gpudoctor.collect.device_tests import finish_test, own_worker
from gpudoctor.collect.filling import Filling
from gpudoctor.collect.occupancy import lock_name, lock_patience, look, look_until_settled
from gpudoctor.collect.session import Session, Unanswered
from gpudoctor.diagnosis.driver.visible_devices import uuid_digits
from gpudoctor.diagnosis.gpu.active_tests import GpuTest, in_running_order
from gpudoctor.diagnosis.occupancy.load import JOB_HAS_STARTED, plan_test
from gpudoctor.model.evidence import Driver
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.model.results import ActiveTest
from gpudoctor.system.gpu_lock import gpu_locks
from gpudoctor.workers.client import PendingCall, Worker
from gpudoctor.workers.remote import cuda_compute, cuda_device, cuda_memory, nvml_health

_CROWDED_OUT = (2, 46)  # out of memory; device taken in exclusive mode


class QuickTest:
    """The GPUs share a worker, so that cuInit runs once. One that fails is tried again alone."""

    def __init__(self, session: Session, shared: PendingCall[Driver] | None) -> None:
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
            session.ask_nvml(nvml_health.read_changes, target.gpu)

    def finish(self) -> None:
        """Keep cuInit's result even where no test was due, since the next job will meet it too."""
        if self._shared is None:
            return
        evidence = self._session.evidence
        if not any(stall.pid == self._shared.worker.pid for stall in evidence.stalls):
            if any(target.device.test.is_due for target in evidence.targets):
                self._shared.read_into(evidence.driver)
            else:
                self._session.try_finish(self._shared, evidence.driver)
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
        """Returns whether the result stands, or the device must be tried in its own worker."""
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
        opening = worker.start(cuda_device.open_context, ordinal)
        preparing = worker.start(cuda_compute.prepare, ordinal)
        finish_test(session, opening, target)
        session.finish(preparing, ActiveTest(), gpu)

        def attempt(gpu_test: GpuTest, limit: int | None) -> None:
            pending = worker.start(gpu_test.probe, ordinal, limit)
            if gpu_test.fills_memory and got(gpu.answered):
                session.ask_nvml(nvml_health.read_loaded_link, gpu)
            finish_test(session, pending, target)

        filling, overtaken = Filling(session, target, worker, ordinal, deep=False), False
        # The sweep must see the free memory stay still for a while. The units run meanwhile.
        for step in (cuda_compute.set_up, cuda_memory.note_free_memory):
            if filling.limit is None and not test.failure:
                finish_test(session, worker.start(step, ordinal), target)
        for gpu_test in in_running_order("quick"):
            if test.failure:
                break
            if not gpu_test.fills_memory:
                attempt(gpu_test, filling.limit)
            elif not filling.run(partial(attempt, gpu_test)):
                test.plan = "bounded" if session.evidence.request.include_busy else "tiny"
                test.why, test.beside_a_job, overtaken = JOB_HAS_STARTED, True, True
                attempt(gpu_test, filling.limit)
        # After a failure the context may not close cleanly, and that adds nothing.
        session.finish(worker.start(cuda_device.close, ordinal), ActiveTest(), gpu)
        if overtaken:
            look(session, target)

    def _crowded_out(self, target: Target) -> bool:
        test = target.device.test
        return test.fell_short or (test.failure is not None and test.failure.code in _CROWDED_OUT)
