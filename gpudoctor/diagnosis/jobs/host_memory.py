"""The rule about the host's memory running out."""

from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.jobs.endings import dead_rank, sudden_death
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.report import Confidence

_NEED_LESS = "To need less, use fewer DataLoader workers, and load weights straight to the GPU."
_ASK_THE_KERNEL = "sudo dmesg | grep -i 'out of memory'"


@Rule("host-oom", blames_gpus=False, action="fix-job")
def host_oom(context: Context) -> Claims:
    """The host's memory ran out, not the GPU's.

    What was seen: Slurm, Kubernetes, Ray or an allocator says so, or the kernel's killer does and a
    job failed. A SIGKILL (exit 137 or -9) that nothing led up to makes it likely. The killer's line
    alone is only a note.
    Why it matters: The job dies without a traceback, and its other ranks report network errors.
    What to do: Give the job more of the host's memory, or make it need less.
    When this is wrong: A person, `docker stop` or a watchdog may have sent the SIGKILL.
    Sources: The kernel's oom_kill.c; Slurm's, Kubernetes' and Ray's own messages.
    """
    told, killer = context.messages_of("host-memory"), context.messages_of("oom-killer")
    killed = sudden_death(context, "killed")
    failure = context.evidence.text and context.evidence.text.failure
    says_more = told or context.shows("too-large", "cuda-memory")
    if failure and failure.first.name == "MemoryError" and not says_more:
        yield _ran_out(context, [cite(failure.first.quote)], "likely")
    if not (told or killer or killed):
        return
    claim = _ran_out(context, list(map(cite, told + killer)), "confirmed")
    if killed:
        claim.seen.append(cite(killed.quote))
    if killed and not (told or killer):
        claim.summary = "A process got SIGKILL, which usually means that the host's memory ran out."
        claim.confidence = "possible" if dead_rank(context) else "likely"
        claim.advice += " To be sure, on that node:"
        claim.commands = [_ASK_THE_KERNEL]
    elif not (told or killed or context.ending("killed", "exit") or context.shows("worker-died")):
        claim.summary = "The kernel ended a process, because the host's memory had run out."
        claim.severity = "info"
    yield claim


def _ran_out(context: Context, seen: list[str], confidence: Confidence) -> Claim:
    return Claim(
        "The host's memory ran out, not the GPU's.",
        seen=seen,
        advice=f"{_how_to_get_more(context)} {_NEED_LESS}",
        confidence=confidence,
        subject="the host's memory",
    )


def _how_to_get_more(context: Context) -> str:
    said = " ".join(one.quote.text for one in context.messages_of("host-memory"))
    if context.host.slurm_job:
        return "Ask Slurm for more with --mem or --mem-per-gpu."
    if context.host.container == "Kubernetes":
        return "Raise the container's memory request and limit."
    if "OOMKilled" in said or context.host.container:
        return "Raise the container's memory limit."
    if context.host.wsl:
        return "WSL gets half of the machine's memory: raise memory= in .wslconfig."
    if context.shows("in-ray"):
        return "Run fewer Ray tasks on each node, for example by raising their num_cpus."
    return "Give the job more memory or swap, or run fewer processes on the node."
