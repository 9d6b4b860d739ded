"""Our side of a test that fills the card: it runs only while no job is starting there."""

import time
from collections.abc import Callable

from gpudoctor.collect.device_tests import allocation_limit
from gpudoctor.collect.occupancy import newcomer
from gpudoctor.collect.session import Session
from gpudoctor.diagnosis.occupancy.load import CALLER_HAS_STARTED, HAS_AN_MPS_SERVER
from gpudoctor.model.gpu import Target
from gpudoctor.model.results import ActiveTest
from gpudoctor.workers.client import Worker
from gpudoctor.workers.remote import cuda_memory

_MOST_TRIES = 3
_CONTEXT_SECONDS = 0.5  # after which a job's context is made, and NVML shows it
_INTERVAL = 0.03
# Our own context makes an MPS daemon start its server.
_LEAVES_A_LITTLE = {"caller": CALLER_HAS_STARTED, "mps": HAS_AN_MPS_SERVER}


class Filling:
    def __init__(
        self, session: Session, target: Target, worker: Worker, ordinal: int, deep: bool
    ) -> None:
        """`deep` is for the tests after the quick one."""
        self._session, self._target, self._deep = session, target, deep
        self._worker, self._ordinal, self._tries = worker, ordinal, 0

    @property
    def limit(self) -> int | None:
        return allocation_limit(self._target, beside_siblings=self._deep)

    def run(self, attempt: Callable[[int | None], object]) -> bool:
        """Try the test with its limit, until it ends without giving way. False if a job came."""
        while self.may_begin():
            attempt(self.limit)
            if not self._target.device.test.gave_way:
                return True
        return False

    def may_begin(self, contexts: int = 1) -> bool:
        """Call it before each try. `contexts` counts our own there. False if a job has come."""
        session, test = self._session, self._target.device.test
        if test.gave_way:
            test.gave_way, self._tries = False, self._tries + 1
            if self._job_comes(contexts, _CONTEXT_SECONDS):
                return False
            if self._tries >= _MOST_TRIES and self.limit is None:
                test.plan, test.why = "bounded", "its free memory keeps changing"
        if self.limit is not None:
            return True
        # Note the free memory before looking, so that a job shows in NVML's list or as a fall.
        noting = self._worker.start(cuda_memory.note_free_memory, self._ordinal)
        session.finish(noting, ActiveTest(), self._target.gpu)
        return not self._job_comes(contexts, 0)

    def _job_comes(self, contexts: int, patience: float) -> bool:
        pool, test = self._session.pool, self._target.device.test
        until = pool.within(patience, share=0.2)
        while not (who := newcomer(self._session, self._target, contexts)) and pool.now() < until:
            time.sleep(_INTERVAL)
        if who and who != "job":
            test.plan, test.why = "bounded", _LEAVES_A_LITTLE[who]
        return who == "job"
