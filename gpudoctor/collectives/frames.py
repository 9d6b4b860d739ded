"""What a Python stack says of where a rank is."""

import re
from collections import Counter

from gpudoctor.model.job_replies import Frame
from gpudoctor.model.jobs import Doing, Member

_LIBRARY = re.compile(r"-packages/|/lib(64)?/python\d|^<|/watch/tracer/")
_DOING: dict[Doing, str] = {
    "loading": r"torch/utils/data/dataloader\.py",
    "compiling": r"_inductor/(compile_fx|async_compile)|_dynamo/convert_frame|triton/compiler",
    "saving": r"torch/serialization\.py|distributed/checkpoint/|safetensors/",
}


def own_frame(frames: list[Frame]) -> Frame | None:
    """The innermost frame that is in the job's own code."""
    return next((one for one in frames if not _LIBRARY.search(one.file)), None)


def own_line(frames: list[Frame]) -> str:
    own = own_frame(frames)
    return f"{own.file.rpartition('/')[2][:80]}:{own.line}" if own else ""


def doing(frames: list[Frame]) -> Doing:
    files = "\n".join(one.file for one in frames)
    return next((what for what, sign in _DOING.items() if re.search(sign, files)), "")


def note_place(member: Member, stacks: list[list[Frame]]) -> None:
    """Where it most often was. A DataLoader's time may be spread over the lines of its Dataset."""
    places = [(own_line(frames), doing(frames)) for frames in stacks]
    member.doing, _ = Counter(what for _, what in places).most_common(1)[0]
    lines = Counter(line for line, what in places if what == member.doing)
    member.line, count = lines.most_common(1)[0]
    member.share = (lines.total() if member.doing else count) / len(places)
