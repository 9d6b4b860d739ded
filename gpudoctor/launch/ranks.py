"""`run --ranks`: which device each rank gets, and what those that share a GPU must be told."""

import os
import re
from dataclasses import replace
from typing import NamedTuple

from gpudoctor.checker import run_check
from gpudoctor.collect.nccl.sharing import Mps, provide_mps, rank_settings
from gpudoctor.diagnosis.driver.visible_devices import uuid_digits
from gpudoctor.diagnosis.nccl.layout import WITHOUT_MPS
from gpudoctor.model.errors import UsageError
from gpudoctor.model.gpu import COMPUTE_EXCLUSIVE
from gpudoctor.model.nccl import MULTI_RANK, Nccl
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report
from gpudoctor.model.request import Request
from gpudoctor.system import rank_env
from gpudoctor.text.units import count_text
from gpudoctor.workers.pool import WorkerPool
from gpudoctor.workers.remote import nccl_host


class Sharing(NamedTuple):
    has_switch: bool  # NCCL's own; otherwise the ranks pose as hosts
    mps: Mps
    notes: list[str]


def own_number(listed: list[str]) -> int:
    """This process's place in the list of --ranks."""
    rank, count = rank_env.local_rank() or 0, rank_env.ranks_on_this_node()
    if count in (None, len(listed)) and rank < len(listed):
        return rank
    given = f"--ranks lists {count_text(len(listed), 'rank')}"
    if rank_env.local_rank() is None:
        raise UsageError(
            f"{given}, and a launcher must start each, as in: torchrun --nproc-per-node "
            f"{len(listed)} --no-python gpudoctor run --ranks {','.join(listed)} -- python train.py"
        )
    started = f"the launcher started {count}" if count else f"this is local rank {rank}"
    raise UsageError(f"{given}, but {started} on this machine. Give one device for each rank")


def find_devices(request: Request) -> Report:
    """A look whose `evidence.nccl.layout` has each rank's UUID, unless no GPU was found."""
    look = run_check(replace(request, level="passive", outwaits_keepers=False, history=None))
    nccl = look.evidence.nccl
    if nccl and nccl.unresolved and look.evidence.targets:
        seen = count_text(len(look.evidence.job_uuids), "GPU")
        raise UsageError(f"--ranks: {nccl.unresolved} names no device. This rank sees {seen}")
    return look


def without_sharing(look: Report, layout: list[str]) -> dict[str, str]:
    """With a GPU for each rank, all stay in sight, so that NCCL can use their links."""
    seen = list(map(uuid_digits, look.evidence.job_uuids))
    is_in_order = seen[: len(layout)] == list(map(uuid_digits, layout))
    return {} if is_in_order else {"CUDA_VISIBLE_DEVICES": ",".join(layout)}


def refuse_other_views(layout: list[str], others: dict[int, list[str]]) -> None:
    if differing := [rank for rank, theirs in others.items() if theirs != layout]:
        raise UsageError(
            f"--ranks: the list means other devices to local rank {min(differing)} than to rank 0. "
            "Let every rank see all of the job's GPUs, as `srun --gpu-bind=none` does"
        )


def prepare_sharing(
    gate: Report | None, layout: list[str], program: str, seconds: float
) -> Sharing:
    """`program` is the command's file, which shows the job's NCCL if it is Python."""
    pool = WorkerPool(seconds)
    try:
        nccl = _nccl_of(pool, program)
        nccl.layout = layout
        is_asked_for = nccl.version is None and MULTI_RANK.items() <= os.environ.items()
        has_switch = nccl.can_share or is_asked_for
        if nccl.spans_mig and not has_switch:
            raise UsageError(
                f"--ranks: NCCL runs between MIG instances only from 2.30 on, and {_owns(nccl)}. "
                'Use init_process_group(backend="gloo"), and in place of --ranks set '
                "CUDA_VISIBLE_DEVICES to its instance in each rank"
            )
        mps = provide_mps(pool, layout) if nccl.shares_devices else Mps()
    finally:
        pool.close()
    notes = []
    if not has_switch:
        notes.append(
            "The ranks pose as separate hosts, which NVIDIA does not support. NCCL has its own "
            f"way from 2.30 on, and {_owns(nccl)}."
        )
    if mps.missing:
        _refuse_exclusive_mode(gate, layout, mps.missing)
        notes.append(f"MPS is not used: {mps.missing}. {WITHOUT_MPS}")
    return Sharing(has_switch, mps, notes)


def _owns(nccl: Nccl) -> str:
    return f"the job has {nccl.version_text}" if nccl.version else "the job's NCCL is not known"


def _nccl_of(pool: WorkerPool, program: str) -> Nccl:
    if not re.fullmatch(r"python[\d.]*t?", os.path.basename(program)):
        return Nccl()
    locating = pool.spawn("locate", python=program).start(nccl_host.locate_for_job)
    locating.wait(pool.within(share=0.5))
    return locating.read_into(Nccl())


def _refuse_exclusive_mode(gate: Report | None, layout: list[str], no_mps: str) -> None:
    for target in gate.evidence.targets if gate else []:
        is_shared = layout.count(target.device.uuid or "") > 1
        if is_shared and got(target.gpu.compute_mode) == COMPUTE_EXCLUSIVE:
            raise UsageError(
                f"--ranks: {target.label} is in exclusive mode, in which ranks can share it only "
                f"through MPS, but {no_mps}"
            )


def rank_variables(layout: list[str], rank: int, has_switch: bool) -> dict[str, str]:
    """CUDA cannot list a GPU twice, so each rank sees only its own, and is told to use number 0."""
    numbering = (*rank_env.LOCAL_RANK_VARIABLES, "SLURM_LOCALID")
    is_whole_job = rank_env.world_size() == len(layout)
    return {
        **rank_settings(layout, has_switch, is_whole_job),
        **{name: "0" for name in numbering if name in os.environ},
        "GPUDOCTOR_LOCAL_RANK": str(rank),
        "CUDA_VISIBLE_DEVICES": layout[rank],
    }
