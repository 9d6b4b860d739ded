"""Start the slow things first. Nothing here makes a CUDA context."""

from typing import NamedTuple

from gpudoctor.isolation.abandoned import find_abandoned
from gpudoctor.isolation.crew import Crew
from gpudoctor.isolation.worker import Pending
from gpudoctor.model.request import Request

FAST_CONTEXT = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}  # halves the time that a context takes


class Launched(NamedTuple):
    abandoned: list[dict[str, object]]
    cuda: Pending | None
    nvml: Pending | None
    host: Pending


def launch(crew: Crew, request: Request) -> Launched:
    abandoned = find_abandoned(crew.remaining / 2)
    cuda = nvml = None
    if not abandoned:  # more workers would only get stuck beside them
        # cuInit touches every visible GPU, and --gpu may be there to keep clear of one.
        if request.active and not request.gpus:
            cuda = start_cuda(crew)
        nvml = crew.hire("nvml").start("nvml.start")
    return Launched(abandoned, cuda, nvml, crew.hire("host").start("host.read_surroundings"))


def start_cuda(crew: Crew, visible: str | None = None) -> Pending:
    """A CUDA worker that sees the given devices, or else what the caller sees."""
    changes = {**FAST_CONTEXT, "CUDA_DISABLE_PTX_JIT": None}
    if visible is not None:
        changes["CUDA_VISIBLE_DEVICES"] = visible
    return crew.hire("cuda", changes).start("cuda.start")
