"""The order of a check: host, inventory, each GPU, then what the tests left in the log."""

import os
from contextlib import suppress

from gpudoctor import __version__
from gpudoctor.collect.inventory import take_inventory
from gpudoctor.collect.occupancy import look_until_settled
from gpudoctor.collect.quick import QuickTest
from gpudoctor.collect.session import Session, Unanswered, in_parallel, let_steps_end
from gpudoctor.collect.startup import Started
from gpudoctor.collect.suites import Suites
from gpudoctor.model.codec import assign
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.gpu import Gpu
from gpudoctor.model.readings import got
from gpudoctor.model.request import Progress, Request
from gpudoctor.system.clock import now_text
from gpudoctor.workers.client import PendingCall
from gpudoctor.workers.pool import WorkerPool

_LAST_WORDS = 0.2  # past the deadline, for the log line that explains a hang


def run_stages(
    pool: WorkerPool, request: Request, started: Started, progress: Progress
) -> Evidence:
    evidence = Evidence(request, now_text(), os.uname().nodename, __version__)
    assign(evidence, {"abandoned": started.abandoned})
    session = Session(pool, evidence, started.host.worker)
    with suppress(Unanswered):
        session.finish(started.host, evidence.host)
    log = session.host.start("kernel.log.read_log", began=pool.began)
    session.begin_holder_scan()
    try:
        if started.nvml:
            _examine(session, started.nvml, started.cuda, Suites(session, progress), log)
        else:
            session.ask_host(
                "kernel.devices.read_pci"
            )  # how many GPUs an earlier worker may be waking
        session.read_holders(thorough=request.find_all_holders)
        _finish_log(session, log)
    except KeyboardInterrupt:
        if request.level != "stress":
            raise
        evidence.interrupted = True  # minutes of load are worth a report
        pool.close()
        let_steps_end()
    stuck = {worker.pid for worker in pool.close()}
    for stall in evidence.stalls:
        stall.abandoned = stall.pid in stuck
    evidence.seconds = round(pool.now() - pool.began, 3)
    return evidence


def _examine(
    session: Session, nvml: PendingCall, cuda: PendingCall | None, suites: Suites, log: PendingCall
) -> None:
    evidence = session.evidence
    host_reads = [
        session.host.start(name)
        for name in ("kernel.devices.read_devices", "host.surroundings.read_sleep_setup")
    ]
    session.nvml = nvml.worker
    with suppress(Unanswered):
        cuda = take_inventory(session, nvml, cuda, devices=host_reads[0])
        suites.prepare()
        quick = QuickTest(session, cuda)
        in_parallel(lambda gpu: _examine_gpu(session, gpu, quick), evidence.gpus)
        quick.finish()
    in_parallel(lambda pending: session.finish(pending, evidence.host), host_reads)
    if evidence.request.level == "stress":  # which watches for lines that are new
        session.finish_optional(log, "kernel_log", session.pool.within(30))
    suites.run()
    if _cuda_is_in_doubt(evidence) and not evidence.stalls:
        # The libraries load modules and make nodes on demand, and a latent fault shows only now.
        session.ask_host("kernel.devices.read_devices")
        session.ask_host("kernel.devices.read_module_files")
        session.read_holders(thorough=True)


def _examine_gpu(session: Session, gpu: Gpu, quick: QuickTest) -> None:
    if got(gpu.answered):
        session.ask_nvml("nvml.health.read_health", gpu, gpu)
        _compare_links(session, gpu)
    if session.evidence.request.topology and got(gpu.answered):
        others = [
            one.index
            for one in session.evidence.gpus
            if one.index > gpu.index and got(one.answered)
        ]
        session.ask_nvml("nvml.inventory.read_distances", gpu, gpu, others=others)
    if not session.evidence.request.active:
        in_parallel(lambda target: look_until_settled(session, target), gpu.targets)
    else:
        in_parallel(quick.run, gpu.targets)


def _compare_links(session: Session, gpu: Gpu) -> None:
    """Whether links that are down should be up may show only on a GPU that is out of scope."""
    links = got(gpu.nvlinks)
    if not (links and links.down and session.nvml):
        return
    asked = [
        session.nvml.start("nvml.links.count_links", index=other.index)
        for other in session.all_gpus
        if other not in session.evidence.gpus and other.name == gpu.name and got(other.answered)
    ]
    until = session.pool.within(share=0.2)
    counts = (pending.readings.get("up", 0) for pending in asked if pending.wait(until))
    links.most_elsewhere = max(counts, default=0)


def _cuda_is_in_doubt(evidence: Evidence) -> bool:
    return (
        not evidence.gpus
        or evidence.driver.failure is not None
        or got(evidence.host.uvm_open) not in ("ok", None)
        or any(target.device.test.failure for target in evidence.targets)
    )


def _finish_log(session: Session, first: PendingCall) -> None:
    def patience() -> float:
        return session.pool.within() + _LAST_WORDS / 2

    evidence = session.evidence
    if got(evidence.host.kernel_log) is None:
        session.finish_optional(first, "kernel_log", patience())
    if got(evidence.host.kernel_log) is not None and (evidence.request.active or evidence.stalls):
        again = session.host.start("kernel.log.read_log", began=session.pool.began)
        session.finish_optional(again, "kernel_log", patience())
