"""The order of a check: host, inventory, each GPU, then what the tests left in the log."""

import os
from contextlib import suppress
from dataclasses import replace

from gpudoctor.collect.inventory import take_inventory
from gpudoctor.collect.node import NodeLook
from gpudoctor.collect.occupancy import look_until_settled
from gpudoctor.collect.quick import QuickTest
from gpudoctor.collect.session import Session, Unanswered, in_parallel, let_steps_end
from gpudoctor.collect.startup import Started
from gpudoctor.diagnosis.gpu.active_tests import GPU_TESTS
from gpudoctor.diagnosis.occupancy.usage import usage_of
from gpudoctor.model.evidence import Driver, Evidence
from gpudoctor.model.gpu import Gpu
from gpudoctor.model.host import Host
from gpudoctor.model.readings import got
from gpudoctor.model.replies import LinkCount
from gpudoctor.model.request import Progress, Request
from gpudoctor.model.software import Media
from gpudoctor.system.clock import now_text
from gpudoctor.version import __version__
from gpudoctor.workers.abandoned import describe
from gpudoctor.workers.client import PendingCall, Worker
from gpudoctor.workers.pool import WorkerPool
from gpudoctor.workers.remote import (
    kernel_devices,
    kernel_sleep,
    nvml_health,
    nvml_inventory,
    nvml_links,
    software_media,
)

_LAST_WORDS = 0.2  # past the deadline, for the log line that explains a hang


def run_stages(
    pool: WorkerPool, request: Request, started: Started, progress: Progress
) -> Evidence:
    evidence = Evidence(request, now_text(), os.uname().nodename, __version__)
    evidence.began = round(pool.began, 3)
    evidence.known_tests = [gpu_test.name for gpu_test in GPU_TESTS]
    evidence.abandoned = list(map(describe, started.abandoned))
    session = Session(pool, evidence, started.host)
    session.try_finish(started.host_probes["surroundings"], evidence.host)
    evidence.host.node_agent = request.node_agent
    log = session.start_log()
    session.begin_holder_scan()
    node = NodeLook(session)
    try:
        if started.nvml:
            _examine(session, started.nvml, started, progress, log)
            if request.media:
                _load_media(session)
        for name, pending in started.host_probes.items():
            if name != "surroundings":
                session.try_finish(pending, evidence.host)
        session.read_holders(thorough=request.find_all_holders)
        _finish_log(session, log)
        node.finish()
    except KeyboardInterrupt:
        if request.level != "stress":
            raise
        evidence.interrupted = True  # minutes of load are worth a report
        pool.close()
        let_steps_end()
    pool.begin_closing()
    if evidence.stalls:
        stuck = {worker.pid for worker in pool.close()}
        for stall in evidence.stalls:
            stall.abandoned = stall.pid in stuck
    evidence.seconds = round(pool.now() - pool.began, 3)
    return evidence


def _examine(
    session: Session,
    nvml: PendingCall[Driver],
    started: Started,
    progress: Progress,
    log: PendingCall[Host],
) -> None:
    evidence, suites = session.evidence, None
    if evidence.request.active or evidence.request.insists_on_nccl or evidence.request.python:
        from gpudoctor.collect.suites import Suites  # a tenth of a passive check's imports

        suites = Suites(session, progress)
    host_reads = [
        session.host.start(kernel_devices.read_devices),
        session.host.start(kernel_sleep.read),
    ]
    session.nvml = nvml.worker
    with suppress(Unanswered):
        cuda = take_inventory(session, nvml, started.cuda, started.host_probes["pci"])
        if evidence.request.passive_unless not in (None, len(evidence.targets)):
            evidence.request, cuda, suites = replace(evidence.request, level="passive"), None, None
        if suites:
            suites.prepare()
        quick = QuickTest(session, cuda)
        in_parallel(lambda gpu: _examine_gpu(session, gpu, quick), evidence.gpus)
        quick.finish()
    in_parallel(lambda pending: session.finish(pending, evidence.host), host_reads)
    if evidence.request.jobs:
        from gpudoctor.collect.claimants import find_claimants

        evidence.claimants = find_claimants(session)
    _look_at_jobs(session, nvml.worker)
    if evidence.request.level == "stress":  # which watches for lines that are new
        session.finish_optional(log, "kernel_log", session.pool.within(30))
    if suites:
        suites.run()
    if _cuda_is_in_doubt(evidence) and not evidence.stalls:
        # The libraries load modules and make nodes on demand, and a latent fault shows only now.
        session.try_finish(session.host.start(kernel_devices.read_devices), evidence.host)
        session.try_finish(session.host.start(kernel_devices.read_module_files), evidence.host)
        session.read_holders(thorough=True)


def _examine_gpu(session: Session, gpu: Gpu, quick: QuickTest) -> None:
    if got(gpu.answered):
        session.ask_nvml(nvml_health.read_health, gpu)
        _compare_links(session, gpu)
    if session.evidence.request.topology and got(gpu.answered):
        others = [
            one.index
            for one in session.evidence.gpus
            if one.index > gpu.index and got(one.answered)
        ]
        session.ask_nvml(nvml_inventory.read_distances, gpu, others=others)
    if not session.evidence.request.active:
        in_parallel(lambda target: look_until_settled(session, target), gpu.targets)
    else:
        in_parallel(quick.run, gpu.targets)


def _look_at_jobs(session: Session, nvml: Worker) -> None:
    evidence, request = session.evidence, session.evidence.request
    asks_ras = request.jobs or request.finds_survivors
    clients = [
        (target.gpu.index, client)
        for target in evidence.targets
        for client in usage_of(evidence, target).jobs
        if client.job
    ]
    if not any(asks_ras or client.neglected for _, client in clients):
        return
    from gpudoctor.collect.jobs import Held, JobLook

    held: Held = {}
    for gpu, client in clients:
        sizes = held.setdefault(client.pid, {})
        sizes[gpu] = sizes.get(gpu, 0) + (client.memory or 0)
    look = JobLook(session.pool, session.host, nvml, asks_ras)
    look.find(held)
    look.look(request.look_for)
    evidence.jobs = [job for job in look.jobs if job.holders]


def _load_media(session: Session) -> None:
    media = session.evidence.media = Media()
    loading = session.pool.spawn("media").start(software_media.read)
    if crash := session.crash_of(loading, media):
        media.crash = f"{crash} It was {loading.call}."


def _compare_links(session: Session, gpu: Gpu) -> None:
    """Count the links of the GPUs out of scope, which may show that more should be up."""
    links = got(gpu.nvlinks)
    if not (links and links.down and session.nvml):
        return
    asked = [
        session.nvml.start(nvml_links.count_links, index=other.index)
        for other in session.all_gpus
        if other not in session.evidence.gpus and other.name == gpu.name and got(other.answered)
    ]
    until = session.pool.within(share=0.2)
    counts = (pending.read_into(LinkCount()).up for pending in asked if pending.wait(until))
    links.most_elsewhere = max(counts, default=0)


def _cuda_is_in_doubt(evidence: Evidence) -> bool:
    return (
        not evidence.gpus
        or evidence.driver.failure is not None
        or got(evidence.host.uvm_open) not in ("ok", None)
        or any(target.device.test.failure for target in evidence.targets)
    )


def _finish_log(session: Session, first: PendingCall[Host]) -> None:
    def patience() -> float:
        return session.pool.within() + _LAST_WORDS / 2

    evidence = session.evidence
    if got(evidence.host.kernel_log) is None:
        session.finish_optional(first, "kernel_log", patience())
    if got(evidence.host.kernel_log) is not None and (
        evidence.request.active or evidence.stalls or evidence.request.look_for
    ):
        again = session.start_log()
        session.finish_optional(again, "kernel_log", patience())
