"""NCCL's rules, and the checks of NCCL and of copies between peers."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.gpu.checks import no_later_result
from gpudoctor.diagnosis.nccl import layout, transport
from gpudoctor.diagnosis.nccl.attempts import rejected_layout
from gpudoctor.diagnosis.nccl.failure import analyse
from gpudoctor.diagnosis.subject import CheckResult, Checks, Gap, Gaps, Subject, judged
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.text.units import duration_text


def _checks(context: Context, target: Target) -> Checks:
    checks, nccl = {}, context.evidence.nccl
    if context.request.deep:
        checks["p2p"] = _peers_result(context, target)
    if nccl and target.device.uuid in nccl.layout:
        checks["nccl"] = _nccl_result(context)._replace(runs_the_job=True, is_shared=True)
    return checks


def _nccl_result(context: Context) -> CheckResult:
    nccl, request = context.evidence.nccl, context.request
    if nccl is None and request.insists_on_nccl:
        return CheckResult("unknown", "it did not run")
    if nccl is None:
        return CheckResult("skipped")
    if not nccl.attempts:
        due = (request.insists_on_nccl and request.active) or nccl.unfinished
        return CheckResult("unknown" if due else "skipped", nccl.not_run or "")
    first, failure = nccl.attempts[0], analyse(context)
    if failure is None and not (first.passed or rejected_layout(nccl)):
        how = f"did not finish in {duration_text(first.seconds)}" if first.hung else "failed"
        return CheckResult("unknown", f"it {how}, with no time to tell why; try --timeout 4m")
    return judged(not first.passed and not (failure and failure.passed_again))


def _peers_result(context: Context, target: Target) -> CheckResult:
    uuid = target.device.uuid
    copies = [one for one in context.evidence.peers if uuid in (one.source, one.destination)]
    if not copies and got(target.device.test.march) is not None:
        return CheckResult("skipped", "MIG" if target.instance else "no other idle GPU")
    if not copies:
        return no_later_result(context, target)
    if all(copy.outcome == "no-access" for copy in copies):
        return CheckResult("skipped", "no peer access")
    untried = any(copy.outcome == "untried" for copy in copies)
    broken = any(copy.is_broken for copy in copies)
    return judged(broken, "not every pair was tried" if untried else None)


def _gaps(context: Context) -> Gaps:
    nccl, request, result = context.evidence.nccl, context.request, _nccl_result(context)
    if result.why:
        yield Gap("NCCL", result.why, result.outcome == "unknown")
    elif nccl and len(nccl.layout) == 1 and result.outcome == "passed":
        yield Gap("NCCL links", "one rank: initialised, no link exercised")
    elif nccl is None and request.deep and context.gpus:
        yield Gap("NCCL", "--no-nccl" if request.nccl is False else "no other idle GPU")


NCCL = Subject("NCCL", [layout, transport], gaps=_gaps, device_checks=_checks)
