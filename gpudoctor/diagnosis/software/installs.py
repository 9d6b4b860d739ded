"""The commands that install a framework for this driver and these GPUs."""

import re
from collections import defaultdict

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.rule import Claim
from gpudoctor.diagnosis.software.torch_fit import flavour_for, job_torch, pip

# By CUDA's major version. ONNX Runtime went over to CUDA 13 in 1.27.
_BUILDS = {
    "jax": {13: "'jax[cuda13]'", 12: "'jax[cuda12]'"},
    "tensorflow": dict.fromkeys((13, 12), "'tensorflow[and-cuda]'"),
    "cupy": {13: "'cupy-cuda13x[ctk]'", 12: "'cupy-cuda12x[ctk]'", 11: "cupy-cuda11x"},
    "onnxruntime": {13: "'onnxruntime-gpu[cuda,cudnn]'", 12: "'onnxruntime-gpu[cuda,cudnn]<1.27'"},
}
# The wheels that write the same files as those builds, or would be chosen before them.
_IN_THE_WAY = {
    "jax": r"jax-cuda\d+-.*",
    "tensorflow": r"tensorflow(-cpu|-gpu)?",
    "cupy": r"cupy(-cuda\d+x?)?",
    "onnxruntime": r"onnxruntime(-gpu|-openvino)?",
}
# The builds of these for two versions of CUDA have files of the same names.
_COLLIDING = re.compile(r"(nvidia-(?:cudnn|nccl|cusparselt|nvshmem)|jax|cupy)-cu(?:da)?(\d\d).*")


def wheels_of(context: Context) -> list[str]:
    return context.evidence.software.wheels if context.evidence.software else []


def with_framework(claim: Claim, context: Context, name: str) -> Claim:
    """Adds the commands that replace the framework with a build that fits."""
    torch, cuda = job_torch(context), _cuda_to_install(context)
    if (build := _BUILDS[name].get(cuda)) is None:
        claim.advice = "Its current builds need CUDA 12, so upgrade the driver to 525 or later."
        return claim
    if name == "tensorflow" and torch and (torch.cuda or "").startswith("13"):
        claim.advice = "Its libraries would overwrite torch's, so in an environment of its own:"
        claim.commands = [f"python -m pip install {build}"]
        return claim
    if old := [one for one in wheels_of(context) if re.fullmatch(_IN_THE_WAY[name], one)]:
        claim.commands.append(f"{pip(torch, 'uninstall')} {' '.join(old)}")
    claim.commands.append(f"{pip(torch)} --upgrade {build}")
    return claim


def _cuda_to_install(context: Context) -> int:
    """torch's own where that fits, so that the two share NVIDIA's wheels."""
    torch, newest = job_torch(context), int(flavour_for(context)[2:4])
    return min(newest, 12) if torch and (torch.cuda or "").startswith("12") else newest


def mixed_wheels(context: Context) -> list[str]:
    """Wheels for two versions of CUDA, of which one has overwritten or hides the other."""
    families: dict[str, dict[str, str]] = defaultdict(dict)
    for match in filter(None, map(_COLLIDING.fullmatch, wheels_of(context))):
        families[match[1]][match[0]] = match[2]
    return [name for kin in families.values() if len(set(kin.values())) > 1 for name in kin]
