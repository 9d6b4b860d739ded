"""Rules about the CUDA toolkit's libraries, which come with the job and not with the driver."""

import re
import shlex
from typing import NamedTuple

from gpudoctor.catalog.matching import messages_in
from gpudoctor.catalog.messages.entry import CHECK_TORCH
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.environment import framework, may_be_torch
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.diagnosis.software.installs import mixed_wheels, with_framework
from gpudoctor.diagnosis.software.packages import fault_of, framework_claims, frameworks_of
from gpudoctor.diagnosis.software.torch_fit import job_torch, misfits_the_driver, pip, with_install
from gpudoctor.model.logs import Message
from gpudoctor.model.readings import got
from gpudoctor.text.units import list_text

_WHEELS_ON_THE_PATH = (
    'export LD_LIBRARY_PATH=$(python -c "import glob, nvidia; '
    "print(*glob.glob(nvidia.__path__[0] + '/*/lib'), sep=':')\"):$LD_LIBRARY_PATH"
)
_BY_FRAMEWORK = {
    "tensorflow": ("Install 'tensorflow[and-cuda]'. If it is there already:", _WHEELS_ON_THE_PATH),
    "jax": ("JAX can bring its own:", "python -m pip install --upgrade 'jax[cuda12]'"),
    "cupy": (
        "CuPy's wheel, such as cupy-cuda12x, needs a toolkit of that version. To see both:",
        "python -m pip list | grep cupy; ldconfig -p | grep libnvrtc",
    ),
    "torch": ("torch's wheels bring their own. For the install command:", CHECK_TORCH.command),
}
# These carry CUDA's major version in their names.
_VERSIONED = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc|cupti|nvJitLink)\.so\.(9|1\d)\b")
_FAMILIES = re.compile(r"cudnn|cublas|nccl|nvjitlink|cusparse|nvrtc|cudart")


class Breakage(NamedTuple):
    fault: str
    error: str
    rivals: list[str]  # other copies, on the library path, of the library that the error is about


def breakage(context: Context) -> Breakage | None:
    build = job_torch(context)
    if build is None or misfits_the_driver(context, build):
        return None
    results = filter(None, (got(target.device.test.torch) for target in context.targets))
    errors = [(build.error, ""), *((result.error, result.step) for result in results)]
    for error, step in errors:
        if not error:
            continue
        families = _FAMILIES.findall(error.lower())
        if step == "convolution":
            families.append("cudnn")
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


def _supply_it(context: Context, message: Message) -> Remedy:
    library = message.facts.get("library", "")
    advice, command = _BY_FRAMEWORK.get(framework(context) or "") or (
        "Install that very version, or use a build of the job for the one that you have. If pip's "
        "nvidia-* wheels have it:",
        _WHEELS_ON_THE_PATH,
    )
    if version := _VERSIONED.match(library):
        advice = f"The job was built for CUDA {version[1]}, and no other will do. {advice}"
    summary = f"{library or 'A library of the CUDA toolkit'} cannot be found."
    return Remedy(f"The driver is not at fault. {advice}", command, summary)


def _supply_the_compiler(_: Context, __: Message) -> Remedy:
    advice = (
        "The driver has no compiler. Install the toolkit of the job's CUDA version, or use a devel "
        "image, and set CUDA_HOME to it."
    )
    return Remedy(f"{advice} To find one:", "ls -d /usr/local/cuda*; command -v nvcc")


def _show_the_linker(_: Context, message: Message) -> Remedy:
    library = message.facts.get("library", "libcudart.so")
    where = (
        "pip's wheels have only numbered names, so link one to that name or install the toolkit."
    )
    if library.startswith(("libcuda.so", "libnvidia-ml")):
        where = (
            "The toolkit has one for linking in lib64/stubs, or link the driver's own to that name."
        )
    advice = f"The linker needs that very name, in a folder on LIBRARY_PATH. {where} To find it:"
    folders = "/usr/local/cuda* /usr/lib* $CONDA_PREFIX $VIRTUAL_ENV"
    command = f"find {folders} -name {shlex.quote(library + '*')}"
    return Remedy(advice, command, f"The linker cannot find {library}.")


@Rule(
    "toolkit-library-missing",
    follows=("extension-mismatch", "cuda-library-conflict"),
    of_the_job=True,
    remedies={
        "toolkit-missing": _supply_it,
        "compiler-missing": _supply_the_compiler,
        "unlinked": _show_the_linker,
    },
)
def toolkit_library_missing(context: Context) -> Claims:
    """A part of the CUDA toolkit, such as cuBLAS, cuDNN, NVRTC or nvcc, cannot be found.

    What was seen: The loader or the framework says so, in a log or under `--python`.
    Why it matters: The job fails or falls back to the CPU. nvidia-smi shows none of this.
    What to do: Install the version that the job was built for, and put it on the library path.
    When this is wrong: TensorFlow also says this on a machine that is not meant to have a GPU.
    Sources: glibc's loader; the frameworks' own messages.
    """
    yield from framework_claims(context, "toolkit-library-missing", "cannot load a CUDA library.")
    broken = breakage(context)
    if broken and broken.fault == "toolkit-library-missing":
        claim = Claim("A CUDA library that torch needs cannot be found.")
        claim.seen = [broken.error]
        yield with_install(claim, context, job_torch(context))


def _unmix(context: Context, _: Message) -> Remedy:
    advice = "Take other CUDA and cuDNN versions out of LD_LIBRARY_PATH, and unload their modules."
    if may_be_torch(context) and not context.shows("uses-jax", "uses-tensorflow"):
        return Remedy(f"{advice} This shows which are loaded:", CHECK_TORCH.command)
    advice += (
        " torch pins its own nvidia-* wheels, so keep it in another environment, or upgrade the "
        "library that is named. To see the wheels:"
    )
    return Remedy(advice, "python -m pip list | grep -i -e nvidia -e torch")


@Rule("cuda-library-conflict", of_the_job=True, remedies={"mixed-libraries": _unmix})
def cuda_library_conflict(context: Context) -> Claims:
    """The job loads another version of a CUDA library than it was built for.

    What was seen: An undefined symbol of cuDNN, cuBLAS, NCCL or their like, or the framework's own
    comparison of versions. Under `--python`, torch fails in a library of which the library path
    has another copy; or the environment has the same wheel for two versions of CUDA, which is a
    note as long as all works.
    Why it matters: The job fails at its import or its first convolution, on a GPU that works.
    What to do: Take the other copy off the library path, or reinstall the framework's own.
    When this is wrong: Another copy is no fault as long as torch works, and is then not reported.
    Sources: glibc's loader; the frameworks' own messages.
    """
    broken = breakage(context)
    if not (broken and broken.rivals):  # or else the same files have broken torch too
        yield from framework_claims(context, "cuda-library-conflict", "loads unfit CUDA libraries.")
    if mixed := mixed_wheels(context):
        yield _mixed_claim(context, mixed, broken)
    if not broken or broken.fault != "cuda-library-conflict" or (mixed and not broken.rivals):
        return
    claim = Claim("torch loads CUDA libraries that do not fit it.")
    claim.seen = [broken.error]
    if not broken.rivals:
        claim.advice = "Another package has probably replaced one of torch's own. To put it back:"
        yield with_install(claim, context, job_torch(context))
        return
    python = shlex.quote(context.request.python or "python")
    folders = dict.fromkeys(path.rpartition("/")[0] for path in broken.rivals)
    claim.seen.append(f"The library path has {list_text(broken.rivals, most=3)}.")
    claim.advice = f"Take {list_text(folders)} out of LD_LIBRARY_PATH and LD_PRELOAD. To try it:"
    claim.commands = [f"env -u LD_LIBRARY_PATH -u LD_PRELOAD gpudoctor check --python {python}"]
    claim.confidence = "likely"
    yield claim


def _mixed_claim(context: Context, mixed: list[str], broken: Breakage | None) -> Claim:
    build = job_torch(context)
    failed = [
        one
        for one in frameworks_of(context)
        if one.tried_on
        and fault_of(context, one) in ("framework-failed", "toolkit-library-missing")
    ]
    claim = Claim(
        "Wheels for two versions of CUDA are installed over each other.",
        seen=[f"They are {list_text(mixed)}.", *([broken.error] if broken else [])],
        advice="Remove both, and then install the framework again, which brings its own:",
        severity="error" if failed or broken else "info",
        confidence="likely",
    )
    if build and build.cuda and any(name.startswith("nvidia-") for name in mixed):
        with_install(claim, context, build)
    claim.commands.insert(0, f"{pip(build, 'uninstall')} {' '.join(mixed)}")
    for package in frameworks_of(context):
        if package in failed or any(name.startswith(package.name) for name in mixed):
            claim.commands += with_framework(Claim(""), context, package.name).commands[-1:]
    return claim
