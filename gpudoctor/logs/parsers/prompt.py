"""What a shell's prompt says of where it runs."""

import re

from gpudoctor.model.host import Host
from gpudoctor.text.chunk import LogChunk

_CONTAINER = re.compile(
    r"\w@(?:[0-9a-f]{12}|[\w-]{1,60}-(?:pod-\w+|[0-9a-f]{8,10}-\w{5})):|^\(container\)"
)


def read_prompts(chunk: LogChunk, host: Host) -> None:
    if any(_CONTAINER.search(line[:120]) for line in chunk.raw if "@" in line or line[0] == "("):
        host.container = "Docker"
