"""gpudoctor run --ranks"""

from dataclasses import replace
from typing import Any

from gpudoctor.cli.gate import gate_options, pass_gate
from gpudoctor.cli.output import tell
from gpudoctor.launch import ranks
from gpudoctor.launch.command import keep_open
from gpudoctor.launch.meeting import Meeting, attend
from gpudoctor.model.errors import UsageError
from gpudoctor.model.request import Request
from gpudoctor.report.formats.table import render_table
from gpudoctor.text.terminal import escape_control


def start_as_a_rank(listed: str, program: str, given: dict[str, Any]) -> dict[str, str] | None:
    """The changes to the command's environment, or None if it may not start."""
    if given["count"] or given["gpus"]:
        raise UsageError(
            "--ranks names the GPUs itself. To have them picked, put `gpudoctor run --count N --` "
            "before the launcher"
        )
    request, seconds = gate_options(**given, ranks=listed)
    rank = ranks.own_number(request.ranks)
    look = ranks.find_devices(request)
    nccl = look.evidence.nccl
    if not (nccl and nccl.layout):
        tell(render_table(look))
        return None
    layout, gate = nccl.layout, replace(request, ranks=[], nccl=False, needs_room=True)
    if not (nccl.shares_devices or nccl.spans_mig):
        passed = pass_gate(replace(gate, gpus=[layout[rank]]), seconds)[0]
        return ranks.without_sharing(look, layout) if passed else None
    if rank == 0:
        answer = _lead(replace(gate, gpus=list(dict.fromkeys(layout))), seconds, layout, program)
    elif (answer := attend(rank, layout, request.timeout)) is None:
        tell("gpudoctor: local rank 0 gates the GPUs for all, and did not go on. See its output.")
    if answer is None:
        return None
    plan, lifelines = answer
    keep_open(lifelines)
    return {**ranks.rank_variables(layout, rank, plan["has_switch"]), **plan["mps"]}


def _lead(
    gate: Request, seconds: float, layout: list[str], program: str
) -> tuple[dict[str, Any], list[int]] | None:
    meeting = Meeting(len(layout), gate.timeout)
    ranks.refuse_other_views(layout, meeting.layouts)
    passed, report = pass_gate(gate, seconds)
    if not passed:
        return None
    sharing = ranks.prepare_sharing(report, layout, program, gate.timeout)
    tell(*(f"gpudoctor: {escape_control(note)}" for note in sharing.notes))
    plan = {"has_switch": sharing.has_switch, "mps": sharing.mps.variables}
    lifelines = [sharing.mps.private.lifeline] if sharing.mps.private else []
    meeting.answer(plan, lifelines)
    return plan, lifelines
