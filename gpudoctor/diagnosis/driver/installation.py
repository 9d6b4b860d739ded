"""Rules about whether there is a GPU and a driver that runs it."""

import shlex

from gpudoctor.catalog.kernel_events import refusal_of_a_supported_gpu
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.driver.distributions import family_of, install_driver
from gpudoctor.diagnosis.driver.modules import (
    Cause,
    install_of,
    two_installs,
    until_loaded,
    why_no_module,
)
from gpudoctor.diagnosis.environment import RESTART_WSL, WSL_DRIVER
from gpudoctor.diagnosis.gpu.commands import READ_THE_LOG
from gpudoctor.diagnosis.rule import Claim, Claims, Remedies, Remedy, Rule
from gpudoctor.model.logs import Message
from gpudoctor.model.readings import got
from gpudoctor.text.units import list_text

_DRIVER_NOT_LOADED, _LIBRARY_NOT_FOUND = 9, 12


def _has_no_driver(context: Context) -> bool:
    return context.nvml_failure.code in (_DRIVER_NOT_LOADED, _LIBRARY_NOT_FOUND)


def _sees_nothing(context: Context) -> bool:
    none_listed = got(context.driver.gpu_count) is not None and not context.gpus
    return _has_no_driver(context) or (none_listed and context.evidence.visibility is None)


def _container_lacks_gpu(context: Context) -> bool:
    may_have_one = bool(context.cards) or context.host.wsl or got(context.host.pci) is None
    return _sees_nothing(context) and context.host.container is not None and may_have_one


def _host_lacks_driver(context: Context) -> bool:
    return (
        _has_no_driver(context)
        and bool(context.cards or context.nvml_failure.is_logged)
        and not context.host.container
    )


def lacks_the_module(context: Context) -> bool:
    """Whether the driver is not loaded, and the running kernel has no module to load."""
    install = install_of(context)
    is_unloaded = _host_lacks_driver(context) and not context.host.module("nvidia")
    return bool(is_unloaded and install and install.running.has_module is False)


def _unenrolled_key(context: Context) -> str | None:
    install = install_of(context)
    if install and install.running.is_built_here and _host_lacks_driver(context):
        return install.unenrolled_key
    return None


def _was_rejected(context: Context) -> bool:
    installed = got(context.host.module_installed) is not False
    if refusal_of_a_supported_gpu(context.pasted_events("rejected")):
        return False
    return bool(context.events_of("rejected")) and installed and not context.host.module("nvidia")


def _log_ends_rejected(context: Context) -> bool:
    """Whether a pasted log's last word on NVIDIA's module is a refusal."""
    kinds = [
        event.kind
        for event in context.events
        if event.age is None
        and event.kind in ("loaded", "rejected")
        and "nv" in event.text.lower()[:4]
    ]
    return not context.gpus and kinds[-1:] == ["rejected"]


@Rule("no-gpu", reads=("host.pci",), caused_by=("gpu-fell-off-bus", "gpu-init-failed"))
def no_gpu(context: Context) -> Claims:
    """There is no NVIDIA GPU here.

    What was seen: NVML lists none or cannot start, and the PCI bus has none that this system owns.
    Why it matters: A GPU job cannot start. On a cluster this is usually a login node.
    What to do: Ask the scheduler for a GPU, or run on a machine that has one.
    When this is wrong: A card that is switched off or badly seated is not on the bus either.
    Sources: nvml.h.
    """
    if not _sees_nothing(context) or _container_lacks_gpu(context) or _host_lacks_driver(context):
        return
    claim = Claim("No NVIDIA GPU was found.", seen=list(context.nvml_failure.seen))
    if context.host.slurm_job:
        claim.action, claim.advice = "fix-job", "Ask Slurm for one, for example with --gpus=1."
    elif context.cards:
        claim.seen.append(f"The PCI bus has one at {list_text(c.address for c in context.cards)}.")
        claim.advice, claim.commands = "See why the driver passed it over:", [READ_THE_LOG]
    else:
        pci = got(context.host.pci)
        if pci is not None:
            given_away = "Those on the PCI bus are reserved for virtual machines."
            claim.seen.append(given_away if pci else "The PCI bus has no NVIDIA GPU.")
        claim.advice = "Run this on the machine that has the GPU; a login node often has none."
    yield claim


_THROUGH_THE_RUNTIME = (
    "Run the pod under NVIDIA's runtime, with runtimeClassName: nvidia or as the node's default. A "
    "job's container also needs an nvidia.com/gpu resource limit."
)


def _hand_over_a_gpu(context: Context, _: Message) -> Remedy:
    in_a_pod = context.host.container == "Kubernetes"
    docker = "Start it again with --gpus all, or its runtime's own GPU option."
    return Remedy(_THROUGH_THE_RUNTIME if in_a_pod else docker)


_CONTAINER_NO_GPU_REMEDIES: Remedies = {
    "no-runtime": Remedy(
        "Install the NVIDIA Container Toolkit on the host. For Docker, then:",
        command="sudo nvidia-ctk runtime configure --runtime=docker && sudo systemctl restart "
        "docker",
        action="fix-setup",
    ),
    **dict.fromkeys(
        ("started-without-gpu", "no-driver", "no-libcuda", "cuda-no-device", "nvml-other"),
        _hand_over_a_gpu,
    ),
}


@Rule(
    "container-no-gpu",
    remedies=_CONTAINER_NO_GPU_REMEDIES,
    caused_by=("container-runtime-broken",),
    action="restart-container",
    consults=("host.pci",),
)
def container_no_gpu(context: Context) -> Claims:
    """The container was started without a GPU, or without CUDA.

    What was seen: In a container, the driver's libraries or devices are absent.
    Why it matters: The runtime adds them only when asked; the image cannot supply them.
    What to do: Start the container again with its runtime's GPU option.
    When this is wrong: The host itself may lack a driver. Run `gpudoctor check` there.
    Sources: nvml.h.
    """
    advice = {
        "Kubernetes": "Give the container an nvidia.com/gpu resource limit.",
        "Podman": "Start it again with --device nvidia.com/gpu=all.",
        "Apptainer": "Start it again with --nv.",
    }.get(context.host.container or "", "Start it again with --gpus all.")
    if _container_lacks_gpu(context):
        seen = list(context.nvml_failure.seen)
        is_logged = context.nvml_failure.is_logged
        if is_logged and context.host.container == "Kubernetes":
            advice = _THROUGH_THE_RUNTIME
        yield Claim(
            "This container has no GPU.",
            seen=seen,
            advice=advice,
            confidence="likely" if is_logged else "confirmed",
        )


_NOT_LOADED_REMEDIES = {
    "rival-driver": Remedy(
        "Blacklist nouveau in modprobe.d, rebuild the initramfs, and reboot. To see who has it:",
        command="lspci -k -d 10de:",
    )
}


@Rule(
    "driver-not-loaded",
    reads=("host.modules",),
    caused_by=("gpu-fell-off-bus", "driver-build-failed", "kernel-module-rejected"),
    follows=("driver-library-mismatch", "gpu-init-failed", "no-gpu"),
    remedies=_NOT_LOADED_REMEDIES,
    consults=("host.module_installed",),
)
def driver_not_loaded(context: Context) -> Claims:
    """A GPU is on the bus, but NVIDIA's driver is not running it.

    What was seen: NVML says that the module or its own library is missing.
    Why it matters: Nothing can use the GPU. A kernel update often leaves the module unbuilt.
    What to do: Load the module, build it for this kernel, or install the driver.
    When this is wrong: The GPU may be meant for nouveau, or for a virtual machine.
    Sources: nvml.h.
    """
    if not _host_lacks_driver(context) or (
        _was_rejected(context) and not context.nvml_failure.is_logged
    ):
        return
    host = context.host
    seen = list(context.nvml_failure.seen)
    if context.cards:
        seen.append(f"GPUs on the PCI bus: {list_text(card.address for card in context.cards)}.")
    claim = Claim("The NVIDIA driver is not loaded.", seen=seen)
    rivals = sorted({card.driver for card in context.cards if card.driver} - {"nvidia"})
    if rivals:
        seen.append(f"The {list_text(rivals)} driver has the GPU.")
    if host.wsl:
        claim.advice, claim.commands = WSL_DRIVER, [RESTART_WSL]
    elif host.module("nvidia") and context.nvml_failure.code == _LIBRARY_NOT_FOUND:
        claim.summary = "The kernel module is loaded, but the driver's libraries are missing."
        claim.advice = "Install the package that holds libnvidia-ml.so.1, at the module's version."
    elif host.module("nvidia"):
        claim.summary = "The kernel module is loaded, but NVML cannot reach it."
        claim.advice, claim.commands = "As root this makes the device nodes:", ["sudo nvidia-smi"]
    elif cause := _cause_in_the_install(context):
        seen += cause.seen
        claim.advice, claim.commands = cause.advice, cause.commands
    elif rivals:
        claim.advice = f"Install NVIDIA's driver, blacklist {rivals[0]} in modprobe.d, and reboot."
    elif context.nvml_failure.code == _LIBRARY_NOT_FOUND and context.nvml_failure.is_logged:
        claim.summary, claim.confidence = "The driver's library was not found.", "likely"
        claim.advice = (
            "A container gets it only when started with a GPU, and a login node often has none. "
            "Docker from snap or Docker Desktop cannot see the host's. On the host, this tells "
            "whether the driver needs installing:"
        )
        claim.commands = ["gpudoctor check"]
    elif context.nvml_failure.code == _LIBRARY_NOT_FOUND:
        claim.advice = "Install your distribution's NVIDIA driver package, and reboot."
        claim.commands = install_driver(family_of(context))
    elif got(host.module_installed) is False:
        seen.append(f"No nvidia module is installed for kernel {host.kernel}.")
        claim.advice = "Install this kernel's headers, then build the module and load it:"
        claim.commands = ["sudo dkms autoinstall", "sudo modprobe nvidia"]
    else:
        claim.advice = "Load it. If that fails, its error says why:"
        claim.commands = ["sudo modprobe nvidia"]
    yield claim


def _cause_in_the_install(context: Context) -> Cause | None:
    install = install_of(context)
    if install is None or context.nvml_failure.is_logged:
        return None
    if mixed := two_installs(context):
        return mixed
    if install.running.has_module:
        return None
    seen = [f"No nvidia module is installed for kernel {install.running.release}."]
    can_be_built = install.builder and install.running.has_module is False
    if install.next and install.next.has_module and not can_be_built:
        return Cause(seen, f"Reboot into kernel {install.next.release}, which has one.", [])
    is_known = install.builder or install.from_the_installer or install.family != "other"
    if not (is_known and lacks_the_module(context)):
        return None
    cause = until_loaded(context, why_no_module(install, install.running))
    return cause._replace(seen=seen if cause.stops_the_build else seen + cause.seen)


_KERNEL_MODULE_REJECTED_REMEDIES = {
    "module-unsigned": Remedy(
        "Under Secure Boot, install a signed module or enrol the key with mokutil --import.",
        command="mokutil --sb-state",
    ),
    "module-unbuilt": Remedy(
        "Install this kernel's headers, then build the module and load it:",
        command="sudo dkms autoinstall && sudo modprobe nvidia",
    ),
}


@Rule(
    "kernel-module-rejected",
    reads=("host.kernel_log",),
    follows=("driver-build-failed",),
    remedies=_KERNEL_MODULE_REJECTED_REMEDIES,
    consults=("host.module_installed",),
)
def kernel_module_rejected(context: Context) -> Claims:
    """The kernel refused NVIDIA's module, or the module refused the GPU.

    What was seen: The module is not loaded, and the log has a signature, version or support error;
    or Secure Boot is on, and the key that signs the modules built here is not enrolled.
    Why it matters: Loading it again will fail in the same way.
    What to do: Enrol the signing key, rebuild the module, or install the branch for this GPU.
    When this is wrong: A signature error does not name its module, and may be another's.
    Sources: NVIDIA's open kernel modules.
    """
    is_by_the_driver = any(one.text.startswith("NVRM") for one in context.events_of("rejected"))
    if (key := _unenrolled_key(context)) and not is_by_the_driver:
        logged = list(map(cite, context.events_of("rejected")[-1:]))
        yield Claim(
            "Secure Boot is on, and the key that signs NVIDIA's module is not enrolled.",
            seen=[f"{key} is not among the firmware's keys.", *logged],
            advice="Enrol it, reboot, and confirm that on the machine's console:",
            commands=[f"sudo mokutil --import {shlex.quote(key)}"],
            confidence="confirmed" if logged else "likely",
        )
        return
    if not (
        _was_rejected(context) and (_host_lacks_driver(context) or _log_ends_rejected(context))
    ):
        return
    event = context.events_of("rejected")[-1]
    commands: list[str] = []
    if "use of the NVIDIA open" in event.text:
        advice = "Install the open kernel modules, which alone support this GPU."
    elif event.text.startswith("NVRM"):
        advice = (
            "Install the driver branch and flavour that support this GPU. A vGPU needs the cloud's "
            "guest driver."
        )
    elif event.text.startswith("nvidia"):
        advice, commands = "Rebuild it for the running kernel:", ["sudo dkms autoinstall"]
    else:
        advice = (
            "Under Secure Boot, install a signed module or enrol the key with mokutil --import."
        )
        commands = ["mokutil --sb-state"]
    yield Claim(
        "The NVIDIA kernel module was rejected.",
        seen=[cite(event)],
        advice=advice,
        commands=commands,
        confidence="confirmed" if "nvidia" in event.text.lower() else "likely",
    )
