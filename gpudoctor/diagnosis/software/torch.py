"""Rules about the job's torch. A check blames only an interpreter named with --python."""

from gpudoctor.catalog.messages.entry import CHECK_TORCH
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.environment import may_be_torch
from gpudoctor.diagnosis.messages import showing
from gpudoctor.diagnosis.nccl.distributed import job_claims
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.diagnosis.software.packages import frameworks_of, some_framework_works
from gpudoctor.diagnosis.software.torch_fit import (
    job_torch,
    lacks_kernels,
    logged_capability,
    misfits_the_driver,
    with_install,
)
from gpudoctor.model.readings import got
from gpudoctor.text.units import list_text

_MAXWELL = [5, 0]


@Rule("torch-cpu-only", of_the_job=True)
def torch_cpu_only(context: Context) -> Claims:
    """The job's torch was built without CUDA.

    What was seen: In the interpreter given with `--python`, `torch.version.cuda` is None. In a log,
    torch says so itself.
    Why it matters: `torch.cuda.is_available()` is False, whatever the GPU and the driver.
    What to do: Run the install command in the finding. It bypasses pip's cache, which may hold the
    same CPU build.
    When this is wrong: In an environment that conda manages, install with conda instead. Beside
    another framework that works, torch may only load the data, so this is a note.
    Sources: PyTorch's release notes.
    """
    yield from job_claims(context, "torch-cpu-only")
    build = job_torch(context)
    if told := context.messages_of("cpu-build"):
        claim = Claim("torch was built without CUDA.", seen=list(map(cite, told)))
        claim.advice = "In the job's environment:"
        yield with_install(claim, context)
    elif build and build.version and build.cuda is None:
        claim = Claim(f"torch {build.version} was built without CUDA.")
        claim.seen = [f"The interpreter is {build.python}."]
        claim.severity = "info" if some_framework_works(context) else None
        yield with_install(claim, context, build)


@Rule(
    "torch-arch-unsupported",
    reads=("gpu.capability",),
    follows=("gpu-feature-unsupported",),
    of_the_job=True,
)
def torch_arch_unsupported(context: Context) -> Claims:
    """The job's torch has no kernels for this GPU.

    What was seen: Its architecture list has nothing that runs on this compute capability, and no
    real tensor showed otherwise.
    Why it matters: CUDA looks available, and the first operation gives "no kernel image".
    What to do: Run the install command in the finding. For an old GPU that is an older CUDA build.
    When this is wrong: A GPU newer than every published build needs a nightly one.
    Sources: PyTorch's release notes.
    """
    build = job_torch(context)
    if told := context.messages_of("cuda-no-kernels"):
        yield _logged_lack(context, list(map(cite, told)))
    if build is None:
        return
    for target in lacks_kernels(context, build):
        capability = ".".join(map(str, got(target.gpu.capability) or []))
        result = got(target.device.test.torch)
        claim = Claim(
            f"torch {build.version} has no kernels for compute capability {capability}.",
            [ref(target)],
            seen=[f"It was built for {list_text(build.architectures, 16)}."],
            confidence="confirmed" if result else "likely",
        )
        if result and result.error:
            claim.seen.append(result.error)
        yield with_install(claim, context, build)


def _logged_lack(context: Context, seen: list[str]) -> Claim:
    capability = logged_capability(context)
    chip = "compute capability {}.{}".format(*capability) if capability else "this GPU"
    claim = Claim(f"The job's build has no kernels for {chip}.", seen=seen)
    if not may_be_torch(context):
        claim.advice = (
            "Use a build that lists this GPU, or build it with the GPU's compute capability, as in "
            "CMAKE_CUDA_ARCHITECTURES. That is:"
        )
        claim.commands = ["nvidia-smi --query-gpu=name,compute_cap --format=csv"]
    elif capability is None:
        claim.advice = (
            "A new GPU needs a newer build and an old one an older; an extension must be rebuilt "
            "for it. For the install command, in the job's environment:"
        )
        claim.commands = ["gpudoctor check --python python"]
    elif capability < _MAXWELL:
        claim.advice = "No current torch supports this GPU. Use another, or torch 1.x from source."
    else:
        claim.advice = "In the job's environment:"
        with_install(claim, context)
    return claim


@Rule("cuda-fork", of_the_job=True)
def cuda_fork(context: Context) -> Claims:
    """The job used CUDA in a process that was forked after CUDA had started.

    What was seen: In a log, torch's own refusal, or an initialisation error in a forked worker.
    Why it matters: CUDA's state does not survive a fork. The GPU is fine.
    What to do: Keep CUDA out of the workers, or start them with `spawn`.
    When this is wrong: A worker that inherits CUDA tensors fails on merely freeing them.
    Sources: PyTorch's notes on multiprocessing.
    """
    if told := showing(context, "cuda-fork"):
        yield Claim(
            "A forked process used CUDA, which its parent had already started.",
            action="fix-job",
            seen=list(map(cite, told)),
            advice="Move tensors to the GPU in the training loop, not in the Dataset. Or pass "
            'multiprocessing_context="spawn" to the DataLoader; for other pools, call '
            'multiprocessing.set_start_method("spawn") first under `if __name__ == "__main__":`. '
            "For vLLM, set VLLM_WORKER_MULTIPROC_METHOD=spawn.",
            confidence="confirmed" if context.messages_of("forked") else "likely",
        )


@Rule(
    "torch-failed",
    caused_by=(
        *("ecc-uncorrectable", "xid-error", "gpu-fell-off-bus"),
        *("cuda-library-conflict", "toolkit-library-missing"),
    ),
    of_the_job=True,
    remedies={
        "torch-broken": Remedy(
            "Take other copies of torch and MKL out of LD_LIBRARY_PATH, and do not mix "
            "conda's packages with pip's. For the install command:",
            command=CHECK_TORCH.command,
        )
    },
)
def torch_failed(context: Context) -> Claims:
    """The job's torch is missing, does not import, or fails on a GPU that works.

    What was seen: The error in the finding, which no other id explains, or an interpreter with no
    framework at all. Without `--python`, an
    error on the GPU from the torch beside gpudoctor is only a warning.
    Why it matters: The GPU passed without torch, so the fault is in this environment.
    What to do: Run the install command in the finding, and clear LD_LIBRARY_PATH of other CUDAs.
    When this is wrong: The job may activate modules or set variables that this shell lacks.
    Sources: The test itself.
    """
    build = context.evidence.torch
    if build is None:
        return
    named = job_torch(context) is not None
    if named and build.installed is False and not frameworks_of(context):
        summary = f"{build.python} has no torch, JAX, TensorFlow, CuPy or ONNX Runtime."
        yield with_install(Claim(summary, advice="To install torch:"), context, build)
    elif named and build.error:
        claim = Claim("torch cannot be imported.", seen=[build.error])
        yield with_install(claim, context, build)
    if misfits_the_driver(context, build):
        return
    for target in context.targets:
        result = got(target.device.test.torch)
        if result and result.error and target not in lacks_kernels(context, build):
            what = "" if result.step == "tensor" else f" in {result.step}"
            claim = Claim(
                f"torch {build.version} fails{what} on a GPU that works without it.",
                [ref(target)],
                seen=[result.error],
                advice="Take other CUDA versions out of LD_LIBRARY_PATH. If it still fails:",
                severity="error" if named else "warning",
            )
            yield with_install(claim, context, build)
