"""Which of the toolkit's libraries is to blame where the job's torch fails."""

import re
from typing import NamedTuple

from gpudoctor.catalog.matching import messages_in
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.software.torch_fit import job_torch, mismatched_library, too_new
from gpudoctor.model.readings import got

_FAMILIES = re.compile(r"cudnn|cublas|nccl|nvjitlink|cusparse|nvrtc|cudart")


class Breakage(NamedTuple):
    fault: str
    error: str
    rivals: list[str]  # other copies, on the library path, of the library that the error is about


def breakage(context: Context) -> Breakage | None:
    build = job_torch(context)
    if build is None or too_new(context, build) or mismatched_library(context, build):
        return None
    results = filter(None, (got(target.device.test.torch) for target in context.targets))
    errors = [(build.error, ""), *((result.error, result.step) for result in results)]
    for error, step in errors:
        if not error:
            continue
        families = _FAMILIES.findall(error.lower()) + ["cudnn"] * (step == "convolution")
        rivals = [path for path in build.rivals if _family(path) in families]
        kinds = {message.kind for message in messages_in(error)}
        if "mixed-libraries" in kinds or (rivals and not kinds & {"too-large", "cuda-memory"}):
            return Breakage("cuda-library-conflict", error, rivals)
        if "toolkit-missing" in kinds:
            return Breakage("toolkit-library-missing", error, [])
    return None


def _family(path: str) -> str | None:
    match = _FAMILIES.search(path.rpartition("/")[2].lower())
    return match and match[0]
