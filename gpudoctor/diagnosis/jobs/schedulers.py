"""The rule about a scheduler that has the wrong idea of a node's GPUs."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.rule import Claims, Remedy, Rule
from gpudoctor.model.logs import Message

_DESCRIBE_THE_NODE = Remedy(
    "Make Gres= in slurm.conf and gres.conf agree with the node, counting each MIG instance, and "
    "then restart slurmctld and slurmd and resume the node. AutoDetect=nvml needs a Slurm that was "
    "built with NVML. On the node, to compare:",
    "nvidia-smi -L; sudo slurmd -G",
)


def _compare_the_request(_: Context, message: Message) -> Remedy:
    advice = "Compare the GPUs' type and count in the request with what the nodes declare:"
    is_rays = "node types" in message.quote.text
    return Remedy(
        advice, "ray status" if is_rays else 'sinfo -o "%P %N %G %c %m"', action="fix-job"
    )


@Rule(
    "scheduler-misconfigured",
    blames_gpus=False,
    remedies={"gres-differs": _DESCRIBE_THE_NODE, "request-unmet": _compare_the_request},
)
def scheduler_misconfigured(context: Context) -> Claims:
    """The scheduler's configuration does not fit the GPUs that are there.

    What was seen: In a log, Slurm counts other GPUs than it is configured with, or Slurm or Ray
    knows of no node that can meet a request. The Slurm hook gives this id as a drain's reason where
    every card is present, and the node's Gres counts more GPUs or MIG instances.
    Why it matters: Good nodes are drained, or jobs are refused or wait for ever.
    What to do: Correct the node's description or the request. A MIG instance counts as one GPU.
    When this is wrong: The count also changes when a GPU has really been lost.
    Sources: Slurm's gres.conf and its own messages; Ray's autoscaler.
    """
    yield from ()
