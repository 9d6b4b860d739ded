"""Rules about NCCL failing on a layout that it should accept."""

import re

from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.jobs.claims import logged_troubles, point_to_the_dumps
from gpudoctor.diagnosis.jobs.ranks import KILLS_A_RANK
from gpudoctor.diagnosis.nccl.distributed import job_claims
from gpudoctor.diagnosis.nccl.failure import NcclFailure, analyse, host_settings
from gpudoctor.diagnosis.rule import Claim, Claims, Remedies, Remedy, Rule
from gpudoctor.model.logs import Message
from gpudoctor.text.units import MIB

_HARDWARE = ("gpu-fell-off-bus", "nvlink-error", "ecc-uncorrectable", "fabric-manager-down")
_CANNOT_START = (
    *("nccl-duplicate-gpu", "mig-nccl-unsupported", "driver-too-old", "driver-library-mismatch"),
    *("torch-arch-unsupported", "exclusive-mode-busy", "container-lost-gpu"),
)
_SMALL_SHM = 512 * MIB
_P2P_ADVICE = "The usual cure is to boot with iommu=pt, or on bare metal to turn ACS off."
_NVLS_ADVICE = (
    "A bare restart of Fabric Manager does this. With no job on any GPU, stop it, reset every GPU "
    "and start it, or reboot."
)


def _fault(failure: NcclFailure) -> str:
    cure, said = failure.cure or {}, failure.first.messages
    if list(cure) == ["NCCL_P2P_DISABLE"] and "/dev/shm" not in said:
        return "nccl-p2p-broken"
    cramped = failure.nccl.shm_free is not None and failure.nccl.shm_free < _SMALL_SHM
    if "/dev/shm" in said or (list(cure) == ["NCCL_SHM_DISABLE"] and cramped):
        return "shm-too-small"
    network = (
        not cure
        and re.search(r"[Ss]ocket|Bootstrap|ibv_", said)
        and not failure.first.having("died", "stopped")
    )
    if list(cure) == ["NCCL_IB_DISABLE"] or network:
        return "nccl-network"
    return "nccl-timeout" if failure.first.hung else "nccl-failed"


def _claims(context: Context, fault: str, summary: str, advice: str) -> Claims:
    failure = analyse(context)
    if failure is None:
        return
    if failure.passed_again:
        if fault == "nccl-timeout" and failure.first.hung and failure.first.start_seconds is None:
            summary = "NCCL was slow to start at first, and passed when it was run again."
            yield Claim(summary, action="none", severity="info", confidence="possible")
        elif fault == ("nccl-timeout" if failure.first.hung else "nccl-failed"):
            yield Claim(
                "NCCL failed once, and passed when it was run again.",
                action="none",
                seen=failure.what_happened,
                advice="Check again. If it keeps happening, run a job with NCCL_DEBUG=INFO.",
                severity="warning",
                confidence="possible",
            )
    elif _fault(failure) == fault:
        claim = Claim(summary, failure.culprits, advice=advice)
        claim.ranks = failure.guilty
        claim.seen = [*failure.what_happened, *failure.what_was_tried, *host_settings(failure.nccl)]
        claim.confidence = "confirmed" if failure.is_certain else "likely"
        if failure.first.was_disturbed:
            claim.seen, claim.action = failure.what_happened, "none"
            claim.advice = (
                "Find out what sent the signal (the OOM killer logs to dmesg), and check again."
            )
        elif failure.cure:
            if list(failure.cure) == ["NCCL_NVLS_ENABLE"]:
                claim.advice = _NVLS_ADVICE
            claim.advice += " Until then, this makes it pass, at some cost in speed:"
            claim.commands = [f"export {name}={value}" for name, value in failure.cure.items()]
        elif failure.nccl.out_of_time:
            claim.advice += " More time would narrow it down:"
            claim.commands = ["gpudoctor check --nccl --timeout 4m"]
        elif failure.culprits:
            claim.action = "inspect-hardware"
            claim.advice = "Keep jobs off that combination, and have its links and slots inspected."
        yield claim


_NCCL_P2P_BROKEN_REMEDIES = {
    "cuda-no-peer": Remedy(command="export NCCL_P2P_DISABLE=1"),
    "iommu-fault": Remedy(
        "Boot with iommu=pt, or on bare metal turn ACS off. Until then:",
        command="export NCCL_P2P_DISABLE=1",
    ),
}


@Rule("nccl-p2p-broken", caused_by=_HARDWARE, blames_gpus=False, remedies=_NCCL_P2P_BROKEN_REMEDIES)
def nccl_p2p_broken(context: Context) -> Claims:
    """Direct traffic between GPUs fails or hangs.

    What was seen: NCCL fails, and passes with `NCCL_P2P_DISABLE=1`; or a peer-to-peer copy hangs,
    fails or arrives changed.
    Why it matters: Distributed jobs hang at their first collective; nvidia-smi sees nothing.
    What to do: Set the variable for now. Then look at the IOMMU, ACS and the named pair's link.
    When this is wrong: GPUs that do not offer peer access at all are no fault.
    Sources: NCCL's troubleshooting guide.
    """
    yield from _claims(
        context, "nccl-p2p-broken", "NCCL fails unless peer-to-peer is turned off.", _P2P_ADVICE
    )
    if broken := [copy for copy in context.evidence.peers if copy.is_broken]:
        ends = [
            (context.by_uuid(c.source), context.by_uuid(c.destination), c.detail) for c in broken
        ]
        yield Claim(
            "Peer-to-peer copies do not work.",
            [ref(end) for source, target, _ in ends for end in (source, target) if end],
            seen=[f"{a.label} to {b.label}: {detail}." for a, b, detail in ends[:8] if a and b],
            advice=f"{_P2P_ADVICE} Until then:",
            commands=["export NCCL_P2P_DISABLE=1"],
        )


_SHM_TOO_SMALL_REMEDIES = {
    "loader-shm": Remedy(
        "Start the container with --shm-size=8g, or in Kubernetes mount an emptyDir with "
        "medium: Memory at /dev/shm. Fewer workers need less."
    ),
    "nccl-shm": Remedy(
        "Start the container with --shm-size=1g --ulimit memlock=-1, or in Kubernetes mount "
        "an emptyDir with medium: Memory at /dev/shm. On a host, clear out /dev/shm."
    ),
}


@Rule("shm-too-small", blames_gpus=False, remedies=_SHM_TOO_SMALL_REMEDIES)
def shm_too_small(context: Context) -> Claims:
    """NCCL cannot get the shared memory that it needs.

    What was seen: NCCL failed on a /dev/shm segment, or passes without it while /dev/shm is small.
    Why it matters: Docker gives a container 64 MiB, and the job dies with "unhandled system error".
    What to do: Give the container more, or clear out /dev/shm.
    When this is wrong: A small /dev/shm on which NCCL passes is not reported; newer NCCL avoids it.
    Sources: NCCL's troubleshooting guide.
    """
    advice = "Clear out or enlarge /dev/shm."
    if context.host.container == "Kubernetes":
        advice = "Mount an emptyDir with medium: Memory at /dev/shm."
    elif context.host.container:
        advice = "Start the container with --shm-size=1g --ulimit memlock=-1."
    yield from _claims(context, "shm-too-small", "NCCL cannot get enough shared memory.", advice)


def _reach_each_other(context: Context, _: Message) -> Remedy:
    advice = (
        "Set NCCL_SOCKET_IFNAME in the job to an interface that the nodes share, not docker0 or a "
        "veth, and open the firewall between them. The interfaces:"
    )
    if context.shows("interface-named"):
        advice = (
            "NCCL_SOCKET_IFNAME is set already. Check that every node has that interface, and that "
            "no firewall lies between its addresses:"
        )
    return Remedy(advice, "ip -brief address")


_NCCL_NETWORK_REMEDIES: Remedies = {
    "nccl-memlock": Remedy(
        "The limit on locked memory is the usual cause. Lift it in the job's script, or "
        "give the container --ulimit memlock=-1:",
        command="ulimit -l unlimited",
    ),
    "nccl-no-route": _reach_each_other,
    "no-rdma": Remedy(
        "Give the job the adapters (in a container, /dev/infiniband), or unset NCCL_NET. To "
        "see whether they are there:",
        command="ibv_devinfo",
    ),
    "adapter-skipped": Remedy(
        "NCCL uses sockets instead, which is slower. In a container, pass /dev/infiniband.",
        command="ibv_devinfo",
    ),
    "port-taken": Remedy(
        "End that run, or give torchrun another --master-port, or --standalone.", action="fix-job"
    ),
}


@Rule(
    "nccl-network",
    caused_by=("rdma-error",),
    follows=KILLS_A_RANK,
    blames_gpus=False,
    remedies=_NCCL_NETWORK_REMEDIES,
)
def nccl_network(context: Context) -> Claims:
    """The ranks cannot use the network between them.

    What was seen: NCCL failed on a socket, it passes with `NCCL_IB_DISABLE=1`, or
    `NCCL_SOCKET_IFNAME` matches no interface that has an address. Under `--distributed` or in a
    log, ranks could not reach each other.
    Why it matters: Ranks find each other over TCP, and cannot start without it.
    What to do: Correct the variable, bring the loopback up, or raise the memlock limit for RDMA.
    When this is wrong: On one machine the test stays on loopback. `--distributed` tests the rest.
    Sources: NCCL's troubleshooting guide.
    """
    yield from job_claims(context, "nccl-network")
    advice = "Check that the loopback interface is up, and for RDMA that `ulimit -l` is unlimited."
    yield from _claims(context, "nccl-network", "NCCL's network transport fails.", advice)
    nccl = context.evidence.nccl
    if nccl and nccl.bad_interfaces and nccl.library and nccl.layout:
        yield Claim(
            f"NCCL_SOCKET_IFNAME={nccl.bad_interfaces!r} matches no interface.",
            action="fix-job",
            advice="No job can start with it. Unset it, or name one of these:",
            commands=["ip -brief address"],
            confidence="likely",
        )


@Rule(
    "nccl-timeout",
    hints=("nccl-p2p-broken",),
    follows=(*KILLS_A_RANK, "collective-mismatch", "rdma-error", "nccl-network", "job-hung"),
    caused_by=(*_HARDWARE, "nccl-p2p-broken"),
    blames_gpus=False,
)
def nccl_timeout(context: Context) -> Claims:
    """An NCCL rank did not finish.

    What was seen: The named rank stuck in the named step, and turning off peer-to-peer alone did
    not cure it. It is only a warning if a plain second run passed. In a log, torch's watchdog
    fired. Under `--distributed`, a rank may also never have arrived.
    Why it matters: A job would hang there until its own timeout, ten minutes by default.
    What to do: Use the setting that made it pass, or keep jobs off the GPU or pair that is named.
    When this is wrong: A large node can take a minute to start. A shorter wait, or a hang that
    there was no time to repeat, makes the verdict unknown instead.
    Sources: nccl.h.
    """
    yield from job_claims(context, "nccl-timeout")
    advice = "Run a job with NCCL_DEBUG=INFO, and look for Xids in the kernel log."
    yield from _claims(context, "nccl-timeout", "NCCL hangs.", advice)
    for message in context.messages_of("nccl-watchdog"):
        yield _watchdog_claim(context, message)


def _watchdog_claim(context: Context, message: Message) -> Claim:
    claim = Claim("A collective timed out: some rank never joined it.", action="fix-job")
    claim.seen, claim.commands = [cite(message)], ["gpudoctor check --nccl"]
    if (bug := context.ending("bug")) and not message.quote.comes_before(bug.quote):
        claim.seen.append(cite(bug.quote))
        claim.advice, claim.commands = "A rank had failed with that error. Correct it.", []
        claim.ranks = [] if bug.rank is None else [bug.rank]
    elif "step" not in message.facts:
        claim.advice = (
            "If the job hangs later than its start, one rank was busy alone, evaluating or saving: "
            "do that on every rank, or raise init_process_group's timeout. If at its start, test "
            "the links:"
        )
    elif message.facts["step"] in ("0", "1", "2"):
        claim.summary = "The ranks timed out before any collective had finished."
        cure = "" if context.shows("p2p-off") else " NCCL_P2P_DISABLE=1 goes around one in a node."
        claim.advice = f"A broken link hangs at once, often because of ACS.{cure} To test them:"
    else:
        claim.advice = (
            "Earlier ones finished, so the links work. Look for a collective that only some ranks "
            "call, such as logging or saving on rank 0, and for uneven batches. A longer timeout "
            "helps only a rank that is busy alone."
        )
        claim.commands = []
        point_to_the_dumps(context, claim)
        if not (claim.commands or context.shows("desync-debug-on")):
            claim.advice += " To have torch name the rank, set this before the job:"
            claim.commands = ["export TORCH_NCCL_DESYNC_DEBUG=1"]
    for trouble, _ in logged_troubles(context):
        if trouble.kind != "straggler":
            claim.ranks = trouble.numbers
    return claim


@Rule(
    "nccl-failed",
    caused_by=(*_HARDWARE, "nccl-p2p-broken"),
    blames_gpus=False,
    follows=(*KILLS_A_RANK, "collective-mismatch", "rdma-error", "nccl-network", *_CANNOT_START),
)
def nccl_failed(context: Context) -> Claims:
    """An NCCL rank failed, died or got a wrong sum.

    What was seen: The named rank's error in the named step, for a reason that no other id covers.
    It is only a warning if a second run passed, unless the sum was wrong.
    Why it matters: A distributed job on these GPUs would fail, or train on wrong gradients.
    What to do: Use the setting that made it pass, or keep jobs off the GPU or pair that is named.
    When this is wrong: A libnccl built for a newer CUDA than the driver's fails on any GPU.
    Sources: nccl.h.
    """
    yield from job_claims(context, "nccl-failed")
    nccl = context.evidence.nccl
    wrong = nccl and nccl.attempts and nccl.attempts[0].having("wrong")
    summary = "NCCL's all-reduce gave a wrong sum." if wrong else "NCCL fails."
    advice = (
        f"Check that {nccl and nccl.library} suits this driver, and run a job with NCCL_DEBUG=INFO."
    )
    yield from _claims(context, "nccl-failed", summary, advice)
