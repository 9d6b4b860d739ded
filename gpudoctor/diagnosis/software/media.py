"""The rule about the driver's libraries for video and graphics."""

import re

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.diagnosis.subject import Gap, Gaps
from gpudoctor.model.logs import Message
from gpudoctor.model.readings import got
from gpudoctor.model.report import Outcome
from gpudoctor.model.software import MediaLibrary
from gpudoctor.text.units import list_text

# The container toolkit's capability for each part.
_CAPABILITIES = {"NVDEC": "video", "NVENC": "video", "EGL": "graphics", "Vulkan": "graphics"}
_VENDOR_FILES = {
    "EGL": "/usr/share/glvnd/egl_vendor.d/10_nvidia.json",
    "Vulkan": "/usr/share/vulkan/icd.d/nvidia_icd.json",
}
_PACKAGES = {"video": "encode and decode packages", "graphics": "GL package"}


def _supply_the_library(context: Context, message: Message) -> Remedy:
    library = message.facts.get("library")
    advice = "Start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility,video,graphics."
    if not context.host.container:
        advice = (
            "A container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility,video,graphics. On a "
            "host, install the driver's encode, decode and GL packages, at the driver's version."
        )
    if message.kind != "media-missing":
        advice += " NVIDIA's files in /usr/share/glvnd/egl_vendor.d and vulkan/icd.d must be there."
    return Remedy(advice, summary=f"{library} cannot be found." if library else "")


@Rule(
    "media-library-missing",
    blames_gpus=False,
    check="media",
    caused_by=("container-no-gpu", "driver-not-loaded", "no-gpu"),
    remedies=dict.fromkeys(
        ("media-missing", "graphics-unusable", "software-renderer"), _supply_the_library
    ),
)
def media_library_missing(context: Context) -> Claims:
    """One of the driver's libraries for video or graphics is missing.

    What was seen: Under `--media`, the library for NVENC, NVDEC, EGL or Vulkan does not load, has
    no vendor file, or is of another version than the driver. In a log, one of those or OptiX's
    does not load.
    Why it matters: CUDA works without them, so nvidia-smi and most checks show nothing.
    What to do: Give the container the video and graphics capabilities, or install those packages.
    When this is wrong: EGL and Vulkan fail in the same way where there is no driver at all.
    Sources: NVIDIA Container Toolkit; ffmpeg's own messages.
    """
    if context.evidence.media and (crash := context.evidence.media.crash):
        summary = "One of the driver's libraries for video or graphics crashes as it is loaded."
        yield Claim(summary, seen=[crash], advice="Install the driver again.")
    for capability in _PACKAGES:
        libraries = [one for one in _libraries(context) if _CAPABILITIES[one.part] == capability]
        if faulty := {one.part: why for one in libraries if (why := _fault_in(context, one))}:
            claim = Claim(f"{list_text(faulty)} cannot be used.", subject=capability)
            claim.seen = list(faulty.values())
            yield _with_cure(claim, context, capability, libraries)


def _fault_in(context: Context, library: MediaLibrary) -> str | None:
    if library.name is None:
        return f"No vendor file, such as {_VENDOR_FILES[library.part]}, names NVIDIA's library."
    version = re.search(r"\.so\.(\d{3}\.[\d.]+)$", library.path or "")
    driver = got(context.driver.version)
    if version and driver and version[1] != driver and not context.host.wsl:
        return f"{library.path} is not of the driver's version, {driver}."
    return library.error


def _with_cure(
    claim: Claim, context: Context, capability: str, libraries: list[MediaLibrary]
) -> Claim:
    media, errors = context.evidence.media, " ".join(one.error or "" for one in libraries)
    given = ((media and media.capabilities) or "compute,utility").split(",")
    needed = re.findall(r"\b(lib(?!nv|cuda|\w+_nvidia)[\w+-]+\.so[\d.]*): cannot open", errors)
    if context.host.container and not {"all", capability} & set(given):
        wanted = {_CAPABILITIES[one.part] for one in _libraries(context) if _fault_in(context, one)}
        listed = ",".join(dict.fromkeys([*given, *sorted(wanted)]))
        claim.action = "restart-container"
        claim.advice = (
            f"The container lacks the {capability} capability. Start it again with "
            f"NVIDIA_DRIVER_CAPABILITIES={listed}."
        )
    elif needed:
        claim.advice = f"Install the package that holds {needed[0]}, which NVIDIA's library needs."
    else:
        where = " on the host, and recreate the container" if context.host.container else ""
        claim.advice = (
            f"Install the driver's {_PACKAGES[capability]} at the driver's version{where}. Take "
            "other copies out of LD_LIBRARY_PATH."
        )
    return claim


def _elsewhere(context: Context) -> str | None:
    """The capability that this platform has by other means: Direct3D on WSL, V4L2 on a Jetson."""
    return "graphics" if context.host.wsl else "video" if context.host.tegra else None


def _libraries(context: Context) -> list[MediaLibrary]:
    loaded = context.evidence.media.libraries if context.evidence.media else []
    return [
        one for one in loaded if _CAPABILITIES.get(one.part) in {*_PACKAGES} - {_elsewhere(context)}
    ]


def gaps(context: Context) -> Gaps:
    if context.evidence.media and (capability := _elsewhere(context)):
        yield Gap(f"the libraries for {capability}", "this platform does without them")


def checks(context: Context) -> dict[str, Outcome]:
    if not context.request.media:
        return {}
    return {"media": "passed" if _libraries(context) else "unknown"}
