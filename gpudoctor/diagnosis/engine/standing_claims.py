"""Speaking for a rule whose fault an earlier test showed, and which this check has not seen."""

from shlex import quote
from typing import get_args

from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.gpu import Gpu
from gpudoctor.model.report import Action, GpuRef
from gpudoctor.model.standing import FailedTest


def standing_claims(context: Context, rule: Rule, fresh: list[Claim]) -> Claims:
    earlier = context.evidence.earlier_tests
    records = earlier.gpus if earlier else []
    own = [(gpu.uuid, one) for gpu in records for one in gpu.failed if one.fault == rule.id]
    for uuid, failed in own:
        gpu = next((gpu for gpu in context.gpus if gpu.uuid == uuid), None)
        where = gpu and _place(context, gpu, failed)
        if where and not any(_says_as_much(rule, claim, where) for claim in fresh):
            yield Claim(
                failed.summary,
                [where],
                action=next((one for one in get_args(Action) if one == failed.action), None),
                seen=[f"A test showed this at {failed.time}, and has not passed since."],
                advice="It stands until that test passes. To run it again:",
                commands=[_test_again(context, failed)],
                severity="error",
                standing=True,
            )


def _place(context: Context, gpu: Gpu, failed: FailedTest) -> GpuRef | None:
    """None for another MIG instance than those that this check covers."""
    if target := context.by_uuid(failed.mig_uuid or ""):
        return ref(target)
    is_elsewhere = failed.mig_uuid and gpu.partitioned and not context.evidence.whole_node
    return None if is_elsewhere else ref(gpu)


def _says_as_much(rule: Rule, claim: Claim, where: GpuRef) -> bool:
    is_as_grave = (claim.severity or rule.severity, claim.confidence) == ("error", "confirmed")
    return is_as_grave and (not claim.gpus or any(map(where.overlaps, claim.gpus)))


def _test_again(context: Context, failed: FailedTest) -> str:
    """Only who can write the record can clear it."""
    earlier, words = context.evidence.earlier_tests, ["gpudoctor check"]
    if earlier and earlier.needs_root:
        words = ['sudo "$(command -v gpudoctor)" check']
    if failed.level != "quick":
        words.append(f"--level {failed.level}")
    if failed.duration:
        words.append(f"--duration {failed.duration:g}s")
    if "nccl" in failed.checks:
        words.append("--nccl")
    if context.request.history:
        words.append(f"--history {quote(context.request.history)}")
    return " ".join(words)
