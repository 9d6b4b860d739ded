from dataclasses import replace

import pytest

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.model.gpu import Client
from gpudoctor.remediation.choose import make_plans
from gpudoctor.remediation.repair import Consent
from gpudoctor.remediation.survey import HostState
from gpudoctor.text.units import GIB
from tests.support.evidence import saved_evidence


def plan_for(evidence, own_ancestors=()):
    state = HostState(diagnose(evidence), None)
    state.own_ancestors = list(own_ancestors)
    (plan,) = make_plans(state, {"kill-ghosts": ()}, Consent())
    return plan


@pytest.mark.parametrize(
    "doubt", ["unseen job", "no kcmp", "parent of a job", "stuck", "our own parent"]
)
def test_in_doubt_the_candidates_are_named_and_none_is_ended(doubt):
    evidence = saved_evidence("ghost-memory")
    (keeper,) = holders = evidence.host.holders.holders
    assert plan_for(evidence).runs
    owner = replace(keeper, pid=77, mapped=[*keeper.mapped, "/dev/nvidia-uvm"])
    if doubt in ("unseen job", "no kcmp", "parent of a job"):
        evidence.gpus[0].clients.append(Client(77, "compute", GIB, "live"))
    if doubt in ("no kcmp", "parent of a job"):
        holders.append(owner)
    keeper.shares_with = None if doubt == "no kcmp" else []
    owner.ancestors = [keeper.pid] if doubt == "parent of a job" else []
    keeper.stuck = doubt == "stuck"
    plan = plan_for(evidence, [keeper.pid] if doubt == "our own parent" else [])
    assert not plan.runs
    assert f"PID {keeper.pid} " in plan.refusals[0]


def test_the_certain_keepers_are_ended_beside_a_doubtful_one():
    evidence = saved_evidence("ghost-memory")
    (keeper,) = holders = evidence.host.holders.holders
    owner = replace(keeper, pid=77, ancestors=[76], mapped=[*keeper.mapped, "/dev/nvidia-uvm"])
    holders += [replace(keeper, pid=76), owner]
    evidence.gpus[0].clients.append(Client(77, "compute", GIB, "live"))
    plan = plan_for(evidence)
    assert (plan.runs, [step.pid for step in plan.steps]) == (True, [keeper.pid])
    assert "PID 76 " in plan.notes[-1]
