"""What the unit of `fix --heal-on-resume` last did. remediation/healer.py writes it down."""

import json
import time
from contextlib import suppress

from gpudoctor.probes.records import Healing, Holder, Host
from gpudoctor.system.procfs import process, read_text


def read(host: Host) -> None:
    # A record that cannot be read says nothing about the GPUs.
    with suppress(ValueError, TypeError, KeyError):
        record = json.loads(read_text("/run/gpudoctor-heal.json") or "")
        blockers = [
            Holder(
                pid=int(one["pid"]),
                name=str(one["name"]),
                user=str(one["user"]),
                started=int(one["started"]),
            )
            for one in record["blockers"]
        ]
        host.healing = Healing(
            outcome=str(record["outcome"]),
            reason=str(record["reason"]),
            age=round(max(0, time.clock_gettime(time.CLOCK_BOOTTIME) - record["at"])),
            blockers=blockers,
            still_there=[
                one.pid
                for one in blockers
                if (task := process(one.pid)) and task.started == one.started
            ],
            services=list(map(str, record["services"])),
            not_restarted=list(map(str, record["not_restarted"])),
        )
