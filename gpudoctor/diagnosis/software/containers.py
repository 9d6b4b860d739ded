"""The rule about NVIDIA's container toolkit failing on the host."""

import re

from gpudoctor.catalog.messages import CATALOG
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.messages import showing
from gpudoctor.diagnosis.rule import Claim, Claims, Rule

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
    NVIDIA's hook failed.
    Why it matters: No GPU container starts, though the host's own programs may work.
    What to do: Write the CDI file again after each change of driver, and recreate the container.
    When this is wrong: A driver that does not work on the host makes the hook fail too.
    Sources: NVIDIA Container Toolkit.
    """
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
