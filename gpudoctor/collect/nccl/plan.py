"""Whether NCCL is due, on which ranks, and what to try if it fails."""

from gpudoctor.collect.inventory import at_ordinal
from gpudoctor.collect.nccl.attempt import AttemptRunner
from gpudoctor.collect.nccl.bisect import Bisection
from gpudoctor.collect.nccl.gloo import try_gloo
from gpudoctor.collect.occupancy import still_idle
from gpudoctor.collect.session import Session
from gpudoctor.diagnosis.driver.visible_devices import find_by_id
from gpudoctor.diagnosis.nccl.attempts import SLOWEST_START, library_misfits, rejected_layout
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.gpu import Target
from gpudoctor.model.nccl import MULTI_RANK, OWN_HOSTS, Nccl
from gpudoctor.model.readings import Unavailable
from gpudoctor.text.units import count_text
from gpudoctor.workers.client import PendingCall
from gpudoctor.workers.remote import nccl_host

_PATIENCE = 3.0  # the first collective also sets up every connection


def may_be_due(evidence: Evidence) -> bool:
    request = evidence.request
    by_default = request.active and request.nccl is None and len(evidence.gpus) > 1
    return request.insists_on_nccl or by_default


def test_nccl(session: Session, locating: PendingCall[Nccl], idle: list[Target]) -> None:
    evidence, request = session.evidence, session.evidence.request
    nccl = evidence.nccl = Nccl(not_run="it did not finish", unfinished=True)
    targets = _planned(evidence, nccl) if request.ranks else [t for t in idle if not t.instance]
    if not targets and not request.ranks and request.nccl:
        targets = idle[:1]  # only MIG instances, which NCCL takes one at a time
    nccl.layout = [target.device.uuid or "" for target in targets]
    located = locating.wait(session.pool.within(share=0.5))
    locating.read_into(nccl)
    if not located or not session.pool.remaining:
        return
    obstacle = _obstacle(evidence, nccl, targets, idle)
    if obstacle is None:
        _run(session, nccl, targets)
        return
    nccl.not_run, nccl.unfinished = obstacle, False
    if request.active and set(targets) <= set(idle) and (nccl.shares_devices or nccl.spans_mig):
        nccl.gloo = try_gloo(session, nccl.layout)


def _obstacle(
    evidence: Evidence, nccl: Nccl, targets: list[Target], idle: list[Target]
) -> str | None:
    if nccl.unresolved:
        return "a rank has no device"
    if not evidence.request.active:
        return "passive level"
    if unfit := [target for target in targets if target not in idle]:
        return f"{unfit[0].label} is busy, faulty or not covered"
    if len(targets) < (1 if evidence.request.insists_on_nccl else 2):
        return f"{count_text(len(targets), 'idle GPU')}"
    return None if nccl.library else "libnccl.so.2 was not found"


def _run(session: Session, nccl: Nccl, targets: list[Target]) -> None:
    pool, everyone = session.pool, list(range(len(targets)))
    measure = session.evidence.request.deep and len(targets) > 1
    # Wait as long as the slowest healthy start takes, and keep any further time for a retry.
    join_by = max(pool.within(SLOWEST_START, share=0.9), pool.within(share=0.3))
    patience = max(_PATIENCE, 0.15 * pool.remaining)
    first = AttemptRunner(session, nccl, everyone, {}).run(join_by, patience, measure)
    if pool.closed:
        return
    nccl.unfinished = False
    if not first.passed and set(still_idle(session, targets)) != set(targets):
        nccl.not_run = "a job has just started"
        return
    nccl.attempts, nccl.not_run = [first], None
    if first.passed:
        return
    request = session.evidence.request
    if library_misfits(nccl) and not (request.insists_on_nccl or request.python):
        # No option named this copy of NCCL, so its failure must not drain the node.
        nccl.attempts, nccl.not_run = [], f"{nccl.library} does not fit this driver or GPU"
        return
    addresses = sorted({target.gpu.pci for target in targets if target.gpu.pci})
    session.try_finish(session.host.start(nccl_host.read_settings, addresses=addresses), nccl)
    if rejected_layout(nccl):
        if nccl.can_share or not nccl.spans_mig:
            _try_sharing(session, nccl)
        nccl.gloo = try_gloo(session, nccl.layout)
    elif not (first.was_disturbed or library_misfits(nccl)):
        Bisection(session, nccl).run()


def _try_sharing(session: Session, nccl: Nccl) -> None:
    """Run the layout as `run --ranks` would."""
    from gpudoctor.collect.nccl.sharing import Mps, provide_mps, rank_settings

    pool, layout = session.pool, nccl.layout
    mps = provide_mps(pool, layout) if nccl.shares_devices else Mps()
    if nccl.shares_devices:
        nccl.mps = Unavailable("unsupported", mps.missing) if mps.missing else True
    try:
        runner = AttemptRunner(
            session,
            nccl,
            list(range(len(layout))),
            MULTI_RANK if nccl.can_share else OWN_HOSTS,
            lambda: rank_settings(layout, nccl.can_share, is_whole_job=True) | mps.variables,
        )
        nccl.attempts.append(runner.run(pool.within(share=0.5), _PATIENCE))
    finally:
        mps.end(pool)


def _planned(evidence: Evidence, nccl: Nccl) -> list[Target]:
    """--ranks, whose numbers are the job's CUDA ordinals."""
    targets = []
    for name in evidence.request.ranks:
        if name.isdecimal():
            target = at_ordinal(evidence, evidence.gpus, int(name))
        else:
            target = find_by_id(name, evidence.gpus)
        # A GPU in MIG mode stands for its first instance, as it does for CUDA.
        if target and not target.instance:
            target = next(iter(target.gpu.targets), None)
        if target is None:
            nccl.unresolved = name
            return []
        targets.append(target)
    return targets
