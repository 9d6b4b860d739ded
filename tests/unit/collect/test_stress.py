from types import SimpleNamespace

import pytest

from gpudoctor.collect.stress import StressTest
from gpudoctor.workers.pool import WorkerPool
from tests.support.evidence import healthy


@pytest.mark.parametrize(("interrupted", "reason"), [(False, "time ran out"), (True, None)])
def test_ctrl_c_between_two_rounds_is_no_lack_of_time(interrupted, reason):
    pool, evidence = WorkerPool(0.5), healthy()
    (target,) = evidence.targets
    if interrupted:
        pool.close()
    torch = SimpleNamespace(load=lambda _: pytest.fail)
    StressTest(SimpleNamespace(pool=pool, evidence=evidence), print).load_through_torch(
        [target], 60, torch
    )
    pool.close()
    assert target.device.test.stress.stopped == reason
