"""What a Python stack says of where a rank is."""

import re
from typing import Literal

from gpudoctor.model.job_replies import Frame

_LIBRARY = re.compile(r"-packages/|/lib/python\d|^<")
_DOING: dict[Literal["loading", "saving"], str] = {
    "loading": r"torch/utils/data/dataloader\.py",
    "saving": r"torch/serialization\.py|distributed/checkpoint/|safetensors/",
}


def own_line(frames: list[Frame]) -> str:
    """The innermost frame that is in the job's own code."""
    own = (one for one in frames if not _LIBRARY.search(one.file))
    return next((f"{one.file.rpartition('/')[2][:80]}:{one.line}" for one in own), "")


def doing(frames: list[Frame]) -> Literal["", "loading", "saving"]:
    files = "\n".join(one.file for one in frames)
    return next((what for what, sign in _DOING.items() if re.search(sign, files)), "")
