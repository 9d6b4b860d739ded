"""The host probes: each module in probes/host, whose `read` fills in the host's evidence."""

import os
import re
from typing import TYPE_CHECKING

from gpudoctor.workers.client import PendingCall, Worker
from gpudoctor.workers.remote import RemoteModule

if TYPE_CHECKING:
    from gpudoctor.model.host import Host

_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "probes", "host")


def start_host_probes(worker: Worker) -> "dict[str, PendingCall[Host]]":
    """All at once, by name. The parent may not import them, so it lists their files."""
    names = (file[:-3] for file in os.listdir(_FOLDER) if re.fullmatch(r"[a-z]\w*\.py", file))
    return {name: worker.start(RemoteModule(f"host.{name}").read) for name in sorted(names)}
