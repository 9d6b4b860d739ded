"""List the GPUs, and narrow them to those that this check covers."""

import uuid

from gpudoctor.collect.session import Session, in_parallel
from gpudoctor.collect.startup import start_cuda
from gpudoctor.diagnosis.driver.visible_devices import find_by_id, select_visible, uuid_digits
from gpudoctor.model.errors import UsageError
from gpudoctor.model.evidence import CudaDevice, Driver, Evidence, Visibility
from gpudoctor.model.gpu import NVML_NO_PERMISSION, Gpu, Target
from gpudoctor.model.host import Host
from gpudoctor.model.readings import Unavailable, error_code, got
from gpudoctor.text.units import list_text
from gpudoctor.workers.client import PendingCall
from gpudoctor.workers.remote import kernel_devices, nvml_inventory

_NVML_LIBRARY_NOT_FOUND = 12
_TO_TEST = 3.0  # seconds


def take_inventory(
    session: Session,
    nvml: PendingCall[Driver],
    cuda: PendingCall[Driver] | None,
    pci: PendingCall[Host],
) -> PendingCall[Driver] | None:
    """Fill in the GPUs in scope. Returns the CUDA worker that they can share, if there is one."""
    evidence = session.evidence
    session.finish(nvml, evidence.driver)
    count = got(evidence.driver.gpu_count)
    if count is None:
        if error_code(evidence.driver.gpu_count) != _NVML_LIBRARY_NOT_FOUND:
            return None
        return _ask_cuda_alone(session, cuda or start_cuda(session.pool))
    gpus = [Gpu(index=index) for index in range(count)]
    _identify(session, gpus)
    _reconcile_with_kernel(session, gpus, pci)
    evidence.driver.lost_gpus = sum(gpu.lost for gpu in gpus)
    if cuda and any(gpu.lost or _stalled(evidence, gpu) for gpu in gpus):
        cuda.worker.kill()  # its cuInit includes the sick GPU
        cuda = None
    evidence.driver.ordinals_are_indices = not _order_is_uncertain(evidence, gpus) and all(
        got(gpu.answered) and not gpu.partitioned for gpu in gpus
    )
    if evidence.host.confined:
        gpus = [gpu for gpu in gpus if error_code(gpu.answered) != NVML_NO_PERMISSION]
    evidence.driver.uuids, session.all_gpus = [gpu.uuid for gpu in gpus], gpus
    visible = _visible(session, gpus, cuda) if gpus else []
    evidence.gpus = _chosen(evidence, gpus, visible) if visible else []
    return cuda


def _ask_cuda_alone(session: Session, cuda: PendingCall[Driver]) -> PendingCall[Driver]:
    evidence = session.evidence
    session.finish(cuda, evidence.driver)
    listed = got(evidence.driver.cuda_devices) or []
    if gpus := [_known_to_cuda_alone(ordinal, device) for ordinal, device in enumerate(listed)]:
        evidence.gpus = _chosen(evidence, gpus, gpus)
    return cuda


def _identify(session: Session, gpus: list[Gpu]) -> None:
    """A GPU that never answers may not use up all the time, but one that is waking may."""
    pool, driver = session.pool, session.evidence.driver
    half_time, reserve = pool.within(share=0.5), max(_TO_TEST, pool.remaining / 10)
    until = max(half_time, pool.deadline - reserve)

    def gives_up() -> bool:
        return pool.now() >= half_time and any(gpu.persistent for gpu in gpus)

    def identify(gpu: Gpu) -> None:
        session.call_nvml(
            lambda nvml: nvml.start(nvml_inventory.identify, gpu.index), gpu, gpu, until, gives_up
        )
        if not gpu.persistent:
            pool.restart_call_clocks()  # until now, they may have been waiting for it to wake

    in_parallel(identify, gpus)
    if modes := [gpu.persistent for gpu in gpus if gpu.persistent is not None]:
        driver.persistent = all(modes)
    if not any(stall.outcome == "timed-out" for stall in session.evidence.stalls):
        driver.wake_seconds = round(pool.now() - pool.began, 2)


def job_ordinals(evidence: Evidence) -> list[str]:
    return list(map(uuid_digits, evidence.job_uuids))


def at_ordinal(evidence: Evidence, gpus: list[Gpu], ordinal: int) -> Target | None:
    wanted = job_ordinals(evidence)[ordinal : ordinal + 1]
    devices = (Target(gpu, device) for gpu in gpus for device in (gpu, *gpu.mig))
    return next((one for one in devices if uuid_digits(one.device.uuid) in wanted), None)


def _order_is_uncertain(evidence: Evidence, gpus: list[Gpu]) -> bool:
    """CUDA counts the fastest GPU first, which only it can tell among different models."""
    return not evidence.host.pci_ordered and len({gpu.name for gpu in gpus} - {None}) > 1


def _stalled(evidence: Evidence, gpu: Gpu) -> bool:
    return any(stall.gpu == gpu.index for stall in evidence.stalls)


def _known_to_cuda_alone(ordinal: int, device: CudaDevice) -> Gpu:
    return Gpu(
        index=ordinal,
        uuid=f"GPU-{uuid.UUID(device.uuid)}",
        name=device.name,
        pci=device.pci,
        shares_system_memory=device.integrated,
        answered=Unavailable("unsupported", "libnvidia-ml.so.1 was not found"),
    )


def _reconcile_with_kernel(session: Session, gpus: list[Gpu], pci: PendingCall[Host]) -> None:
    """Add the kernel's address for each GPU that NVML cannot open, and so cannot name."""
    host = session.evidence.host
    pci.wait(session.pool.within(1, share=0.1))
    pci.read_into(host)
    bound = [card.address for card in got(host.pci) or [] if card.driver == "nvidia"]
    if set(bound) <= {gpu.pci for gpu in gpus}:
        return
    if not session.evidence.stalls:
        listing = session.host.start(kernel_devices.read_driver_gpus)
        session.finish_optional(listing, "driver_gpus", session.pool.within(2, share=0.2))
    uuids = {card.address: card.uuid for card in got(host.driver_gpus) or []}
    # NVML counts in bus order, so the two lists line up whenever they agree on the rest.
    if len(bound) == len(gpus) and all(gpu.pci in (None, bound[gpu.index]) for gpu in gpus):
        for gpu in gpus:
            gpu.pci = bound[gpu.index]
            gpu.uuid = gpu.uuid or uuids.get(gpu.pci)


def _visible(session: Session, gpus: list[Gpu], cuda: PendingCall[Driver] | None) -> list[Gpu]:
    """What CUDA_VISIBLE_DEVICES lets a job see: predicted, then confirmed where CUDA can."""
    evidence = session.evidence
    value = evidence.host.visible_devices
    uncertain, request = _order_is_uncertain(evidence, gpus), evidence.request
    if value is None:
        if uncertain and (request.local_rank is not None or (request.ranks and cuda is None)):
            session.try_finish(cuda or start_cuda(session.pool), evidence.driver)
        return gpus
    openable = [gpu for gpu in gpus if error_code(gpu.answered) != NVML_NO_PERMISSION]
    selection = select_visible(value, openable)
    targets = selection.targets
    if cuda is None and selection.by_ordinal and targets and uncertain:
        cuda = start_cuda(session.pool)
    cuda_decides = selection.by_ordinal or not targets
    if cuda and cuda_decides and (seen := _seen_by_cuda(session, gpus, cuda)):
        selection.problem = selection.problem if targets else None
        targets = seen
    evidence.visibility = Visibility([target.device.uuid for target in targets], selection.problem)
    return _narrow(gpus, targets)


def _seen_by_cuda(session: Session, gpus: list[Gpu], cuda: PendingCall[Driver]) -> list[Target]:
    """Empty unless NVML knows every device that CUDA lists."""
    driver = session.evidence.driver
    session.try_finish(cuda, driver, until=session.pool.within(share=0.8))
    devices = [Target(gpu, device) for gpu in gpus for device in (gpu, *gpu.mig)]
    by_digits = {uuid_digits(target.device.uuid): target for target in devices}
    seen = [by_digits.get(device.uuid) for device in got(driver.cuda_devices) or []]
    return [] if None in seen else list(filter(None, seen))


def _chosen(evidence: Evidence, gpus: list[Gpu], visible: list[Gpu]) -> list[Gpu]:
    chosen = visible
    if evidence.request.gpus:
        targets = [_resolve(name, gpus, visible) for name in evidence.request.gpus]
        chosen = _narrow(visible, targets)
    elif (rank := evidence.request.local_rank) is not None:
        # Slurm may show each rank just its own GPU, whatever the rank's number.
        own = at_ordinal(evidence, visible, rank % max(1, len(job_ordinals(evidence))))
        chosen = _narrow(visible, [own]) if own else visible
    in_scope = {None, *(gpu.index for gpu in chosen)}
    evidence.stalls[:] = [stall for stall in evidence.stalls if stall.gpu in in_scope]
    return chosen


def _resolve(name: str, gpus: list[Gpu], visible: list[Gpu]) -> Target:
    numbered = (Target(gpu, gpu) for gpu in gpus if name.isdecimal() and gpu.index == int(name))
    target = next(numbered, None) or find_by_id(name, gpus)
    choices = list_text(gpu.index for gpu in visible)
    if target is None:
        raise UsageError(f"--gpu: {name} does not name one visible device; GPUs here: {choices}")
    if target.gpu not in visible:
        raise UsageError(f"--gpu: CUDA_VISIBLE_DEVICES hides GPU {name}; it leaves {choices}")
    return target


def _narrow(gpus: list[Gpu], targets: list[Target]) -> list[Gpu]:
    kept = [gpu for gpu in gpus if any(target.gpu is gpu for target in targets)]
    for gpu in kept:
        if Target(gpu, gpu) not in targets:
            gpu.mig = [instance for instance in gpu.mig if Target(gpu, instance) in targets]
    return kept
