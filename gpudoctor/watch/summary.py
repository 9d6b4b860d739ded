"""What a recording and a last check come to."""

from dataclasses import replace
from typing import NamedTuple

from gpudoctor.checker import run_check
from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.jobs import LiveJob
from gpudoctor.model.report import Report
from gpudoctor.model.request import Request
from gpudoctor.model.watch import Watched, WatchEvidence
from gpudoctor.watch.sampler import Sampler


class Recording(NamedTuple):
    sampler: Sampler
    watch: WatchEvidence
    troubled: list[LiveJob]
    said: Evidence | None = None  # on its standard error


def figures_of(sampler: Sampler) -> Watched:
    devices = sampler.stats.devices
    processes = [use for device in devices for use in device.process_uses()]
    processes.sort(key=lambda use: (not use.in_job, use.rank is None, use.rank, use.pid, use.gpu))
    gpus = [device.use() for device in devices]
    return Watched(round(sampler.seconds, 2), sampler.stats.rounds, None, gpus, processes)


def conclude(recording: Recording, request: Request) -> Report:
    """After a failure or a NaN loss, test the job's GPUs. Otherwise look for what it left."""
    sampler, watch, troubled, said = recording
    first, figures = sampler.first_look, watch.figures
    watch.fullest = sampler.stats.fullest
    watch.unanswered = [f"{device}: {why}" for device, why in sampler.unanswered.items()]
    if first and first.evidence.stalls:
        evidence = first.evidence  # the driver has had its time already
    else:
        if watch.nan_loss or (figures.exit_code and not watch.interrupted):
            used = {use.uuid for use in figures.processes if use.in_job and use.uuid}
            everything = watch.unanswered or len(used) == len(figures.gpus)
            gpus = request.gpus if everything else sorted(used)
            request = replace(request, level="quick", gpus=gpus)
        evidence = run_check(request).evidence
    evidence.watch = watch
    evidence.jobs = troubled or evidence.jobs
    # A job that ends well has got over whatever it printed.
    if said and said.text and figures.exit_code and said.text.lines:
        from gpudoctor.logs.merge import merge_into

        merge_into(evidence, said)
    return diagnose(evidence)
