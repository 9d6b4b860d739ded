"""gpudoctor check --distributed"""

from dataclasses import replace

from gpudoctor.cli.output import Output, complain
from gpudoctor.distributed.coordinator import Coordinator
from gpudoctor.distributed.rank_env import read_rank_env
from gpudoctor.model.errors import UsageError
from gpudoctor.model.fleet import FleetReport
from gpudoctor.model.request import Request

_TIMES_LONGER = 4  # than the check alone, which is one part of it


def take_part(
    request: Request, has_timeout: bool, form: str, reports: list[str], redact: bool
) -> int:
    if request.gpus or request.ranks or request.level in ("passive", "stress"):
        raise UsageError("--distributed takes the quick or the full level, and no --gpu or --ranks")
    env = read_rank_env()
    if env.rank == 0:  # the path need not exist on other hosts
        Output(form, reports, redact).spare_the_files_of(request)

    def show(report: FleetReport) -> None:
        try:
            output = Output(form, reports, redact)
            output.spare_the_files_of(request)
            output.deliver(report)
        except UsageError as error:
            complain(error)  # the other ranks are still waiting for the verdict

    timeout = request.timeout * (1 if has_timeout else _TIMES_LONGER)
    return Coordinator(replace(request, timeout=timeout), env, show).take_part()
