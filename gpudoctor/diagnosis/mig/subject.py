"""MIG's rules, and instances that could not be listed."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.mig import instances
from gpudoctor.diagnosis.subject import Gap, Gaps, Subject
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import Unavailable


def _gaps(context: Context) -> Gaps:
    for gpu in context.gpus:
        if gpu.partitioned and isinstance(gpu.mig_count, Unavailable):
            yield Gap("MIG instances", gpu.mig_count.why, True, Target(gpu, gpu))


MIG = Subject("MIG", [instances], gaps=_gaps)
