"""Rules about where a planned job puts its ranks."""

import re
from collections import defaultdict

from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.messages import showing
from gpudoctor.diagnosis.nccl.attempts import rejected_layout
from gpudoctor.diagnosis.nccl.failure import NcclFailure
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.nccl import MULTI_RANK, OWN_HOSTS, Gloo, Nccl
from gpudoctor.model.readings import NOT_COLLECTED, Reading, Unavailable, got
from gpudoctor.text.units import list_text

_SETTING = next(f"{name}={value}" for name, value in MULTI_RANK.items())
WITHOUT_MPS = (
    "Without MPS the ranks take turns on the GPU, and NCCL is no faster than one rank. gloo is "
    'then faster: init_process_group(backend="gloo").'
)


def _is_objectionable(nccl: Nccl) -> bool:
    """A real run decides. Without one, the layout is judged by itself."""
    return rejected_layout(nccl) or not nccl.attempts


def _claim(
    context: Context, nccl: Nccl, summary: str, uuids: list[str], first_choice: str, is_mig: bool
) -> Claim:
    gpus = [ref(target) for uuid in uuids if (target := context.by_uuid(uuid))]
    claim = Claim(summary, gpus, action="fix-job", advice=first_choice)
    if nccl.attempts:
        claim.seen += NcclFailure(context, nccl, nccl.attempts[0]).what_happened[:1]
    if nccl.multi_rank_enabled and nccl.can_share and not nccl.attempts:
        claim.severity = "info"
        claim.seen.append(f"{_SETTING} is set, so {nccl.version_text} may accept it.")
    worked = _tell_of_sharing(claim, nccl)
    _offer_gloo(claim, nccl.gloo)
    if is_mig and not nccl.can_share:
        have = f"; this is {nccl.version_text}" if nccl.version else ""
        claim.advice += f" NCCL 2.30 and later can run between instances, experimentally{have}."
    elif not (listed := context.request.ranks):
        claim.advice += " To share on purpose, start each rank through `gpudoctor run --ranks`."
    elif worked is not False:
        if not is_mig:
            claim.advice += " One rank with a larger batch does as well as several, if that suits."
        claim.advice += " To keep this layout with NCCL, start the job like this:"
        claim.commands = [
            f"torchrun --nproc-per-node {len(listed)} --no-python "
            f"gpudoctor run --ranks {','.join(listed)} -- python train.py"
        ]
    return claim


def _tell_of_sharing(claim: Claim, nccl: Nccl) -> bool | None:
    """Returns whether the way of `run --ranks` worked, or None if it was not tried."""
    tried = next((one for one in nccl.attempts if one.settings in (MULTI_RANK, OWN_HOSTS)), None)
    if tried is None:
        return None
    way = _SETTING if tried.settings == MULTI_RANK else "each rank posing as a host"
    under = " under MPS" if got(nccl.mps) else ""
    claim.seen.append(f"With {way}, it {'worked' if tried.passed else 'failed too'} here{under}.")
    if tried.passed and isinstance(nccl.mps, Unavailable) and nccl.mps != NOT_COLLECTED:
        claim.seen.append(f"MPS was not used: {nccl.mps.why}. {WITHOUT_MPS}")
    return tried.passed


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
        claim = _claim(context, nccl, summary, [], advice, fault == "mig-nccl-unsupported")
        claim.seen = list(map(cite, told))
        yield claim


@Rule("nccl-duplicate-gpu", of_the_job=True)
def nccl_duplicate_gpu(context: Context) -> Claims:
    """Two ranks are planned for one GPU, which NCCL refuses.

    What was seen: `--ranks` names a device twice. Above the passive level, NCCL really refused it.
    Why it matters: The job dies with "invalid usage", and the reason shows only under NCCL_DEBUG.
    What to do: Give each rank its own GPU, use gloo, or start each rank through
    `gpudoctor run --ranks`. The finding says which of them worked here.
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
    claim = _claim(context, nccl, summary, list(shared), advice, nccl.spans_mig)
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
    What to do: Use whole GPUs, or gloo. From NCCL 2.30, `gpudoctor run --ranks` may work.
    When this is wrong: Unsupported is not impossible. A layout that really passes is not reported.
    Sources: NVIDIA's MIG user guide.
    """
    nccl = context.evidence.nccl
    summary, advice = "NCCL is not supported between MIG instances.", "Give the job whole GPUs."
    yield from _logged(context, "mig-nccl-unsupported", summary, advice)
    if nccl and nccl.spans_mig and _is_objectionable(nccl):
        instances = [uuid for uuid in nccl.layout if uuid.startswith("MIG-")]
        claim = _claim(context, nccl, summary, instances, advice, is_mig=True)
        claim.confidence = "confirmed" if nccl.attempts else "likely"
        yield claim
