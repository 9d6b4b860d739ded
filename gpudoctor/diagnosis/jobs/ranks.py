"""Rules about one rank of a job that lets the others down."""

from gpudoctor.catalog.layer_steps import step_in
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.jobs.claims import ASK_THE_KERNEL, SUSPECT_THE_MEMORY, stall_claims
from gpudoctor.diagnosis.jobs.endings import dead_rank, lost_a_peer_first
from gpudoctor.diagnosis.messages import showing
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.report import THE_JOB

# One rank's death leaves the others to time out, or to lose their connections.
KILLS_A_RANK = (
    *("gpu-fell-off-bus", "nvlink-error", "ecc-uncorrectable", "fabric-manager-down"),
    *("gsp-timeout", "xid-error", "uvm-bad-state", "app-gpu-fault", "out-of-memory"),
    *("memory-fragmentation", "gpu-occupied", "shm-too-small", "host-oom", "rank-died"),
    *("extension-mismatch", "gpu-feature-unsupported", "cuda-library-conflict"),
)
_STALLS_A_RANK = (
    *("gpu-fell-off-bus", "nvlink-error", "ecc-uncorrectable", "gsp-timeout", "xid-error"),
    *("fabric-manager-down", "uvm-bad-state", "driver-hung"),
)


@Rule(
    "rank-died",
    of_a_process=True,
    caused_by=_STALLS_A_RANK,
    follows=tuple(fault for fault in KILLS_A_RANK if fault != "rank-died"),
    of_the_job=True,
    action="fix-job",
)
def rank_died(context: Context) -> Claims:
    """One rank died, and took the job with it.

    What was seen: The launcher names a rank that got SIGKILL or crashed, with no error before it,
    or a worker is said to have died. NCCL's RAS misses a rank, it alone left no flight-recorder
    dump, or another rank met an error long before the collective's time was up.
    Why it matters: The other ranks report timeouts and lost connections, which look like faults of
    the network.
    What to do: Suspect the host's memory first, and read the kernel log of that rank's node.
    When this is wrong: torchrun and Slurm count ranks within a node, unless they give both numbers.
    A rank that has finished early, or is cut off, is missing too.
    Sources: torchrun's, Open MPI's, vLLM's and Ray's own messages; NCCL's RAS.
    """
    if missed := list(stall_claims(context, "rank-died")):
        yield from missed
        return
    if ending := dead_rank(context):
        who = "A rank" if ending.rank is None else f"Rank {ending.rank}"
        advice, command = SUSPECT_THE_MEMORY, ASK_THE_KERNEL
        if ending.name == "SIGBUS":
            advice, command = step_in("host", ending.name)
        elif ending.kind == "crash":
            advice = (
                "With PYTHONFAULTHANDLER=1, Python prints the line where it crashes. On its node, "
                "this shows whether a GPU was involved:"
            )
        yield Claim(
            f"{who} died of {ending.name}. The other ranks' errors follow from that.",
            seen=[cite(ending.quote)],
            advice=advice,
            commands=[command],
            ranks=[] if ending.rank is None else [ending.rank],
            subject=THE_JOB,
        )
        return
    workers = context.messages_of("worker-died")
    for message in workers or lost_a_peer_first(context):
        rank = message.facts.get("rank", "")
        yield Claim(
            "One of the job's workers died without a word."
            if workers
            else "A rank met an error before any timeout, as it does when one of its peers dies.",
            confidence="confirmed" if workers else "likely",
            seen=[cite(message)],
            advice="Its own log may say why. If not, suspect the host's memory. On its node:",
            commands=[ASK_THE_KERNEL],
            ranks=[int(rank)] if rank.isdecimal() else [],
            subject=THE_JOB,
        )


@Rule(
    "collective-mismatch",
    of_a_process=True,
    follows=("rank-died", "host-oom"),
    of_the_job=True,
    action="fix-job",
)
def collective_mismatch(context: Context) -> Claims:
    """The ranks called different collectives.

    What was seen: torch found that the ranks' calls, shapes or models differ. Or, by NCCL's RAS or
    the flight recorders, each rank that is behind is itself waiting in another collective.
    Why it matters: The job hangs until its timeout, or mixes up tensors. The GPUs and the network
    are fine.
    What to do: Make every rank take the same branches, with the same model and number of batches.
    When this is wrong: A rank that has died or cannot be reached may seem to have no parameters.
    The minority is named, though the majority may be the one that is wrong.
    Sources: PyTorch's ProcessGroupWrapper, DDP and FSDP; NCCL's RAS.
    """
    yield from stall_claims(context, "collective-mismatch")
    if told := showing(context, "collective-mismatch"):
        yield Claim(
            "The ranks disagree on what to exchange.",
            seen=list(map(cite, told)),
            advice="Look for a branch, a model or a tensor's shape that differs between ranks, "
            "such as logging, evaluating or saving on rank 0 alone.",
            subject=THE_JOB,
        )


@Rule(
    "job-hung",
    of_a_process=True,
    caused_by=_STALLS_A_RANK,
    follows=(*KILLS_A_RANK, "collective-mismatch", "rdma-error"),
    of_the_job=True,
    action="fix-job",
)
def job_hung(context: Context) -> Claims:
    """The ranks wait for one that does not come, or a job for a batch that does not.

    What was seen: By NCCL's RAS, torch's timeout log or its flight recorders, a rank has not
    launched the collective that the others are in. In `jobs` it is likely after 2 s, and confirmed
    after 2 minutes if the rank is on this machine and idle. A rank that is at work makes it a
    warning. Without RAS, a GPU that is fully busy and moves no memory makes it possible. A job
    that rests inside its DataLoader, with idle workers, is a warning for the first 2 minutes.
    Why it matters: The GPUs look busy and do nothing, until NCCL's timeout ten minutes later.
    What to do: Look at what the named rank is doing. The others are only waiting.
    When this is wrong: A rank that saves a checkpoint looks the same for a while. RAS counts no
    sends and receives, so a pipeline stage that waits for another seems to be the one at fault.
    Sources: NCCL's RAS, and torch's ProcessGroupNCCL; measured with NCCL 2.28.9.
    """
    if not context.ending("bug"):
        yield from stall_claims(context, "job-hung")


@Rule(
    "straggler",
    "warning",
    of_a_process=True,
    caused_by=("thermal-throttle", "power-brake", "pcie-degraded", "nvlink-error"),
    of_the_job=True,
    action="fix-job",
)
def straggler(context: Context) -> Claims:
    """One rank keeps the others waiting.

    What was seen: The job advances, and the same rank is behind in 70% of ten or more samples of
    NCCL's RAS. In flight recorders, the others wait three times as long and 0.1 s longer than it.
    Why it matters: The whole job runs at the speed of its slowest rank.
    What to do: Compare that rank's data loading, batch and CPU cores with the others', and then
    test its GPU.
    When this is wrong: Some rank is always the last, and this does not say by how much.
    Sources: NCCL's RAS; measured with NCCL 2.28.9.
    """
    yield from stall_claims(context, "straggler")
