"""Which processes keep the memory of one that has died."""

from gpudoctor.criteria.occupancy import heirs_of
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.gpu import Target
from gpudoctor.model.host import UVM_NODE, Holder
from gpudoctor.model.readings import got


def ghost_keepers(evidence: Evidence, target: Target) -> tuple[list[Holder], list[Holder]]:
    """The processes shown to keep a dead process's memory, and those that only might."""
    holders = evidence.host.all_holders
    owners = [holder for holder in holders if UVM_NODE in holder.mapped]
    living = {
        client.pid
        for sibling in target.gpu.targets
        for client in got(sibling.device.clients) or []
        if client.state == "live" and client.kind != "graphics"
    }
    living |= {owner.pid for owner in owners if f"/dev/nvidia{target.gpu.minor}" in owner.mapped}
    all_compared = living <= {owner.pid for owner in owners}
    certain: list[Holder] = []
    doubtful: list[Holder] = []
    for heir in heirs_of(evidence, target):
        if heir.shares_with or living & set(heir.ancestors):
            continue  # a live job's worker
        unrelated = not living or (heir.shares_with is not None and all_compared)
        runs_a_job = any(heir.pid in owner.ancestors for owner in owners)
        (certain if unrelated and not runs_a_job else doubtful).append(heir)
    return certain, doubtful
