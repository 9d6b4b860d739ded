"""Rules about compiled extensions, and about what they ask of the GPU."""

import re

from gpudoctor.catalog.messages.entry import CHECK_TORCH
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.messages import showing
from gpudoctor.diagnosis.rule import Claim, Claims, Remedies, Remedy, Rule
from gpudoctor.diagnosis.software.packages import extensions_of, fault_of, kinds_in
from gpudoctor.diagnosis.software.torch_fit import job_torch, pip, with_install
from gpudoctor.model.logs import Message

_REBUILD = "--force-reinstall --no-deps --no-cache-dir --no-build-isolation"
# By the name that it is imported as: what to say, and pip's arguments.
_CURES = {
    "flash_attn": ("Build it again for the torch that is installed:", f"{_REBUILD} flash-attn"),
    "xformers": (
        "Each release fits one torch, so install both at once:",
        "--upgrade xformers torch",
    ),
    "bitsandbytes": ("Newer releases have a library for each CUDA:", "--upgrade bitsandbytes"),
    "torchvision": (
        "It fits one torch, so install both at once:",
        "--force-reinstall torch torchvision",
    ),
    "torchaudio": (
        "It fits one torch, so install both at once:",
        "--force-reinstall torch torchaudio",
    ),
    "vllm": ("It fits one torch, which it brings. In a fresh environment:", "vllm"),
    "mmcv": ("Build it again for the torch that is installed:", f"{_REBUILD} mmcv"),
}
# These two do not name themselves in every message.
_UNNAMED = {
    r"custom c\+\+ ops|image python extension": "torchvision",
    "cuda setup|cuda binary": "bitsandbytes",
}
_ANY_OTHER = (
    "Build the extension again in this environment, with pip's --no-build-isolation and "
    "--no-cache-dir, or install its wheel for this torch and CUDA. To see those:"
)


def _rebuild(_: Context, message: Message) -> Remedy:
    said = f"{message.facts.get('path', '')} {message.quote.text}".lower().replace("-", "_")
    names = re.findall("|".join(_CURES), said)
    names += (name for words, name in _UNNAMED.items() if re.search(words, said))
    for name in names[:1]:
        advice, arguments = _CURES[name]
        summary = f"{name} was built for another torch or CUDA."
        return Remedy(advice, f"python -m pip install {arguments}", summary)
    return Remedy(_ANY_OTHER, CHECK_TORCH.command)


def _change_the_toolkit(_: Context, message: Message) -> Remedy:
    said = message.quote.text
    if "gcc" in said:
        return Remedy(
            "Install a gcc that this toolkit supports, and name it in NVCC_CCBIN or with -ccbin. "
            "To see both:",
            "nvcc --version; gcc --version",
            "The build failed, because gcc is newer than the CUDA toolkit supports.",
        )
    if "gpu architecture" in said:
        return Remedy(
            "Put a toolkit that knows this architecture first on PATH, or take the architecture "
            "out of the build's list, and build from clean. To compare:",
            "nvcc --list-gpu-arch; nvidia-smi --query-gpu=compute_cap --format=csv",
            "The build failed, because the CUDA toolkit does not know an architecture in its list.",
        )
    return Remedy(
        "Use a torch that knows this GPU and the toolkit of its CUDA version, and set CUDA_HOME to "
        "that. The driver is not at fault. To compare them:",
        "nvcc --version; python -c 'import torch; print(torch.version.cuda)'",
    )


_EXTENSION_REMEDIES: Remedies = {
    **dict.fromkeys(("extension-unfit", "extension-skipped", "versions-apart"), _rebuild),
    "compiler-unfit": _change_the_toolkit,
}


@Rule("extension-mismatch", of_the_job=True, remedies=_EXTENSION_REMEDIES)
def extension_mismatch(context: Context) -> Claims:
    """A compiled extension does not fit the installed torch or CUDA.

    What was seen: An undefined symbol or a missing operator in flash-attn, xFormers, bitsandbytes,
    torchvision or their like, or a toolkit that cannot build one. Under `--python`, one of the
    installed ones does not import, or its kernel fails on this GPU.
    Why it matters: The job fails at its import, or silently loses the fast kernels.
    What to do: Build or install the extension again for this torch.
    When this is wrong: The job may never import it. One that fails for a reason that is not its
    build is only a warning.
    Sources: glibc's loader; the extensions' own messages.
    """
    build = job_torch(context)
    if build is None:
        return
    for extension in extensions_of(context):
        if fault_of(context, extension) != "extension-mismatch" or extension.name not in _CURES:
            continue
        advice, arguments = _CURES[extension.name]
        where = " on this GPU" if extension.tried_on else ""
        is_unfit = extension.crashed or extension.tried_on or kinds_in(extension)
        claim = Claim(
            f"{extension.name} does not work with torch {build.version}{where}.",
            seen=extension.complaints,
            advice=advice,
            commands=[f"{pip(build)} {arguments}"],
            severity="error" if is_unfit else "warning",
            confidence="likely",
            subject=extension.name,
        )
        yield with_install(claim, context, build) if "torch" in extension.name else claim


# By a word in the message. The first that matches is used.
_WAYS_AROUND = {
    "out of memory|client key": (
        "A GeForce driver allows only a few NVENC sessions at once: run fewer, or upgrade it. If "
        "there are few, the GPU's memory is full."
    ),
    "nvenc|encode": "Use another codec or a software encoder. A100 and H100 have no NVENC at all.",
    "flash|attention|sm80|xformers|cutlass": (
        'Use another attention: attn_implementation="sdpa" in Transformers, or another '
        "VLLM_ATTENTION_BACKEND."
    ),
    "fp8|8\\.9|scaled_mm": "Use weights that are not fp8, or a GPU from Ada on.",
    "bf16|bfloat16": "Use float16 (--dtype half, fp16=True), or a GPU from Ampere on.",
    "tf32": "Turn TF32 off, or use a GPU from Ampere on.",
    "shared memory": "Give the kernel smaller blocks or fewer stages.",
    "triton": "Run without torch.compile and Triton (TORCHDYNAMO_DISABLE=1), or use a newer GPU.",
    "quantiz": "Use another quantization method, or a newer GPU.",
}


@Rule("gpu-feature-unsupported", of_the_job=True, action="fix-job")
def gpu_feature_unsupported(context: Context) -> Claims:
    """The job asks for a feature that this GPU lacks.

    What was seen: A library refuses the GPU's compute capability: for FlashAttention, bfloat16,
    fp8, TF32 or Triton, or for more shared memory than it has. Under `--python`, where the job may
    never use that library, it is a warning, and for Triton a note.
    Why it matters: The GPU is not faulty, and neither a new driver nor a rebuild will help.
    What to do: Turn that feature off, or use a newer GPU.
    When this is wrong: A library that is older than the GPU may refuse it too. Then upgrade that.
    Sources: The libraries' own messages.
    """
    for message in showing(context, "gpu-feature-unsupported")[:1]:
        summary = "The job asks for a feature that this GPU lacks."
        yield Claim(summary, seen=[cite(message)], advice=_way_around(message.quote.text))
    for extension in extensions_of(context):
        if fault_of(context, extension) == "gpu-feature-unsupported":
            yield Claim(
                f"{extension.label} does not support this GPU.",
                seen=extension.complaints,
                advice=_way_around(extension.name),
                severity="info" if extension.name == "triton" else "warning",  # torch brought it
                subject=extension.name,
            )


def _way_around(said: str) -> str:
    ways = (way for words, way in _WAYS_AROUND.items() if re.search(words, said.lower()))
    return f"Rebuilding will not help. {next(ways, 'Turn it off, or use a newer GPU.')}"
