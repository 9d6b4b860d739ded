"""The rule about NVIDIA's container toolkit failing on the host."""

import re

from gpudoctor.catalog.messages import CATALOG
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.messages import showing
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.install import CdiFile, ContainerEngine
from gpudoctor.text.units import list_text

_GENERATE = "sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"
_WRITE_AGAIN = (
    "The CDI file must be written again after each change of driver or GPUs. On the host, run this "
    "and recreate the container:"
)
_CONFIGURE = (
    "sudo nvidia-ctk runtime configure --runtime=containerd && sudo systemctl restart containerd"
)
_START_PERSISTENCED = "sudo systemctl restart nvidia-persistenced"
_LEAVE_CGROUPS = (
    "A rootless or nested container may not change device cgroups. Where its engine runs:",
    "sudo nvidia-ctk config --set nvidia-container-cli.no-cgroups --in-place",
)
_USE_THE_RUNTIME = (
    "In CDI or CSV mode, --gpus alone does not work. Start the container with --runtime=nvidia, or "
    "runtime: nvidia in Compose. To see the mode:",
    "grep mode /etc/nvidia-container-runtime/config.toml",
)
_HOOK = (
    "Restart the container engine if the driver has changed since it started. If nvidia-smi works "
    "on the host, upgrade the NVIDIA Container Toolkit, and use an image with no driver files of "
    "its own. This shows where the hook fails:",
    "sudo nvidia-container-cli --load-kmods --debug=/dev/tty info",
)


@Rule(
    "container-runtime-broken",
    follows=("driver-library-mismatch", "driver-not-loaded", "driver-too-old", "gpu-fell-off-bus"),
    blames_gpus=False,
)
def container_runtime_broken(context: Context) -> Claims:
    """The container runtime cannot hand a GPU over.

    What was seen: A CDI device does not resolve, a file of the driver's cannot be mounted, or
    NVIDIA's hook failed. A check on the host notes a CDI file that is out of date, a runtime that
    is configured but missing, and a daemon that is older than the driver.
    Why it matters: No GPU container starts, though the host's own programs may work.
    What to do: Write the CDI file again after each change of driver, and recreate the container.
    When this is wrong: A driver that does not work on the host makes the hook fail too.
    Sources: NVIDIA Container Toolkit.
    """
    setup = context.host.containers
    # Without a driver that works, every file of it is missing, and that is the fault.
    if setup and context.answering and not context.host.container:
        yield from map(_stale_cdi, setup.stale_cdi)
        for engine in setup.engines:
            yield from _engine_claims(engine)
    for message in showing(context, "container-runtime-broken")[:1]:
        advice, command = _HOOK
        if "persistenced" in message.quote.text:
            advice, command = "Its socket is gone. On the host:", _START_PERSISTENCED
        elif re.search("device rules|cgroup", message.quote.text):
            advice, command = _LEAVE_CGROUPS
        elif "Hook directly" in message.quote.text:
            advice, command = _USE_THE_RUNTIME
        elif message.kind == "no-runtime-class":
            advice, command = "With the NVIDIA Container Toolkit installed on the node:", _CONFIGURE
        elif message.kind != "hook-broken":
            advice, command = _WRITE_AGAIN, _GENERATE
        yield Claim(
            CATALOG[message.kind].meaning, seen=[cite(message)], advice=advice, commands=[command]
        )


def _stale_cdi(file: CdiFile) -> Claim:
    claim = Claim(
        "The CDI file is out of date, so a container that uses it gets no working GPU.",
        advice="Jobs on the host are not affected. To write it anew:",
        commands=["gpudoctor fix --refresh-cdi"],
        severity="info",
        subject=file.path,
    )
    if file.missing:
        claim.seen.append(f"No longer there: {list_text(file.missing, most=3)}.")
    if file.renumbered:
        claim.seen.append(f"With other device numbers now: {list_text(file.renumbered, most=3)}.")
    return claim


def _engine_claims(engine: ContainerEngine) -> Claims:
    if engine.missing:
        yield Claim(
            f"{engine.name} is set up for a runtime of NVIDIA's that is not installed.",
            seen=[f"{file} names {program}." for program, file in engine.missing.items()],
            advice="Install the package nvidia-container-toolkit, or take that entry out.",
            severity="info",
            subject=engine.name,
        )
    elif engine.is_older_than_driver:
        yield Claim(
            f"{engine.name} has been running since before the driver was upgraded.",
            advice="Containers from before then keep the old libraries, so recreate them. If new "
            "ones fail too, restart the daemon, which may stop every container:",
            commands=[f"sudo systemctl restart {engine.name}"],
            severity="info",
            confidence="likely",
            subject=engine.name,
        )
