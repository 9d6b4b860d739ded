"""Rules about where a planned job puts its ranks."""

import re
from collections import defaultdict

from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.messages import showing
from gpudoctor.diagnosis.nccl.attempts import rejected_layout
from gpudoctor.diagnosis.nccl.failure import NcclFailure
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.nccl import MULTI_RANK, Gloo, Nccl
from gpudoctor.model.readings import Reading, Unavailable
from gpudoctor.text.units import list_text

_SETTING = next(f"{name}={value}" for name, value in MULTI_RANK.items())


def _is_objectionable(nccl: Nccl) -> bool:
    """A real run decides. Without one, the layout is judged by itself."""
    return rejected_layout(nccl) or not nccl.attempts


def _claim(
    context: Context, nccl: Nccl, summary: str, uuids: list[str], first_choice: str
) -> Claim:
    gpus = [ref(target) for uuid in uuids if (target := context.by_uuid(uuid))]
    claim = Claim(summary, gpus, action="fix-job", advice=first_choice)
    if nccl.attempts:
        claim.seen += NcclFailure(context, nccl, nccl.attempts[0]).what_happened[:1]
    shared = next((a for a in nccl.attempts if a.settings == MULTI_RANK), None)
    if shared:
        claim.seen.append(
            f"With {_SETTING}, it {'worked' if shared.passed else 'failed too'} here."
        )
    _offer_gloo(claim, nccl.gloo)
    if not nccl.can_share:
        have = f"; this is {nccl.version_text}" if nccl.version else ""
        claim.advice += f" NCCL 2.30 and later can share a GPU, experimentally{have}."
    elif not nccl.multi_rank_enabled and (shared is None or shared.passed):
        claim.advice += f" Or use {nccl.version_text}'s experimental sharing:"
        claim.commands = [f"export {_SETTING}"]
    elif nccl.multi_rank_enabled and not nccl.attempts:
        claim.severity = "info"
        claim.seen.append(f"{_SETTING} is set, so {nccl.version_text} may accept it.")
    return claim


def _offer_gloo(claim: Claim, gloo: Reading[Gloo]) -> None:
    if isinstance(gloo, Unavailable):
        if gloo.unavailable != "not-collected":
            claim.seen.append(f"gloo was not tried: {gloo.why}.")
    elif gloo.passed:
        claim.seen.append(f"gloo worked here, with {'GPU' if gloo.on_gpu else 'CPU'} tensors.")
    else:
        claim.seen.append(f"gloo failed too: {gloo.error.rstrip('. ')}.")
        return
    claim.advice += ' Or use gloo, which is slower: init_process_group(backend="gloo").'


def _logged(context: Context, fault: str, summary: str, advice: str) -> Claims:
    if told := showing(context, fault):
        said = "".join(
            message.facts.get("version", "") for message in context.messages_of("nccl-version")
        )
        parts = re.fullmatch(r"2\.(\d\d?)\.(\d)", said, re.A)
        nccl = Nccl(version=20000 + 100 * int(parts[1]) + int(parts[2]) if parts else None)
        advice += " `gpudoctor check --ranks 0,1` tries a layout, given each rank's device."
        claim = _claim(context, nccl, summary, [], advice)
        claim.seen = list(map(cite, told))
        yield claim


@Rule("nccl-duplicate-gpu", of_the_job=True)
def nccl_duplicate_gpu(context: Context) -> Claims:
    """Two ranks are planned for one GPU, which NCCL refuses.

    What was seen: `--ranks` names a device twice. Above the passive level, NCCL really refused it.
    Why it matters: The job dies with "invalid usage", and the reason shows only under NCCL_DEBUG.
    What to do: Give each rank its own GPU, or use gloo. From 2.30, NCCL has an experimental setting
    for sharing. The finding says which of them worked here.
    When this is wrong: A job that does not use NCCL may share a GPU freely.
    Sources: nccl.h; measured with NCCL 2.28.
    """
    nccl = context.evidence.nccl
    summary = "NCCL does not let two ranks share a GPU."
    advice = "Start one rank for each GPU, and call torch.cuda.set_device(LOCAL_RANK) in each."
    yield from _logged(context, "nccl-duplicate-gpu", summary, advice)
    if not (nccl and nccl.shares_devices and _is_objectionable(nccl)):
        return
    ranks = defaultdict(list)
    for number, uuid in enumerate(nccl.layout):
        ranks[uuid].append(number)
    shared = {uuid: numbers for uuid, numbers in ranks.items() if len(numbers) > 1}
    claim = _claim(context, nccl, summary, list(shared), advice)
    places = ((context.by_uuid(uuid), numbers) for uuid, numbers in shared.items())
    claim.seen[:0] = [
        f"Ranks {list_text(n)} are on {target.label}." for target, n in places if target
    ]
    yield claim


@Rule("mig-nccl-unsupported", caused_by=("nccl-duplicate-gpu",), of_the_job=True)
def mig_nccl_unsupported(context: Context) -> Claims:
    """Ranks are planned for MIG instances, on which NVIDIA does not support NCCL.

    What was seen: `--ranks` has two or more ranks, and a MIG instance among them. Above the
    passive level, NCCL really failed.
    Why it matters: Through 2.29, NCCL takes two instances of one GPU for duplicates.
    What to do: Use whole GPUs, or gloo. From 2.30 it may work with the experimental setting.
    When this is wrong: Unsupported is not impossible. A layout that really passes is not reported.
    Sources: NVIDIA's MIG user guide.
    """
    nccl = context.evidence.nccl
    summary, advice = "NCCL is not supported between MIG instances.", "Give the job whole GPUs."
    yield from _logged(context, "mig-nccl-unsupported", summary, advice)
    if nccl and nccl.spans_mig and _is_objectionable(nccl):
        instances = [uuid for uuid in nccl.layout if uuid.startswith("MIG-")]
        claim = _claim(context, nccl, summary, instances, advice)
        claim.confidence = "confirmed" if nccl.attempts else "likely"
        yield claim
