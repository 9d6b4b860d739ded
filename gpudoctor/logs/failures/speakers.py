"""Whose line it is. A journal also holds the errors of services that have no part in the job."""

import re
from typing import Literal, NamedTuple

_JOURNAL = r":\d\d:\d\d\S* [\w.-]{1,64} (?P<program>kernel|[\w./@-]{1,60}(?=\[\d+\]))\S*: "
# By its time, or where that was cut off, by the driver that speaks.
_DMESG = (
    r"(?:<\d>)?\[(?: *\d{1,8}\.\d{6}|\w{3} \w{3} +\d+ \d\d:\d\d:\d\d \d{4})\] (?!\[ERROR)"
    r"|kern *:\w+ *: "
    r"|[\d-]{10}T[\d:]{8},\d{6}[+-]\d\d:?\d\d "
)
_A_DRIVER = (
    r"[\w-]{2,16} [0-9a-f]{4}:[0-9a-f]{2}:|nvidia(?:-uvm|-modeset|-peermem|-nvswitch\d*)?: "
    r"|EDAC |mce: |nvme nvme|ACPI |usb \d|PM: |(?:\{\d+\})?\[Hardware Error"
)
_UNIT = r"(?P<unit>[\w@.\\-]{1,80})\.(?:service|scope|mount|socket|timer)\b"
_OF_GPU_WORK = (
    r"(?i)nvidia|cuda|gpu|nccl|nvml|dcgm|python|torch|tensor|slurm|docker|containerd|kubelet|podman"
    r"|llama|vllm|sglang|triton|jupyter|comfy|whisper|train|infer|model|ffmpeg|jellyfin|plex|xorg"
)
_OF_THE_SYSTEM = (
    r"(?i)systemd-|cups|bluetooth|snap|network|apt|fwupd|ssh|cron|gnome|gdm|kde|plasma|pulse|dbus"
    r"|pipewire|wireplumber|avahi|postfix|smartd|udisks|polkit|logrotate|motd|unattended|rsyslog"
    r"|chrony|ntp|cloud-init|multipath|wpa_|modem|colord|tracker|thermald|man-db|apport|packagekit"
)


class Speaker(NamedTuple):
    # An unknown service may be the job itself, so its errors are kept apart and not dropped.
    role: Literal["job", "kernel", "system", "stranger"]
    name: str = ""


def speaker_of(line: str, raw: str) -> Speaker:
    journal = re.search(_JOURNAL, raw[:200])
    if (
        re.match(_DMESG, raw)
        or re.match(_A_DRIVER, line)
        or (journal and journal["program"] == "kernel")
    ):
        return Speaker("kernel")
    name = journal["program"] if journal else ""
    if name in ("systemd", "") and (unit := re.match(_UNIT, line)):
        name = unit["unit"]
    if not name or re.search(_OF_GPU_WORK, f"{name} {line}"):
        return Speaker("job")
    return Speaker(
        "system" if name == "systemd" or re.match(_OF_THE_SYSTEM, name) else "stranger", name
    )
