"""The rest of a process's torch memory: the lines that allocated it and the graphs that keep it."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter
from types import FrameType
from typing import Any

from .census import Census, instances

_LIBRARY = re.compile(r"-packages/|/lib(64)?/python\d|^<|/bin/[^/.]+$|/torchinductor_|/tracer/")
_OF_TRAINING = re.compile(r"/torch/(autograd|optim)/")  # which turn gradients off inside
_IN_A_PASS = ("torch/nn/functional.py", "torch/nn/modules/loss.py")
_OF_A_BUCKET = ("_ddp_init_helper", "_pre_forward")
_MOST_LINES, _MOST_NODES, _FEWEST_LAYERS = 16, 50_000, 4


def stack_of(frames: Iterable[tuple[FrameType, int]]) -> list[tuple[str, int, str]]:
    return [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames]


def failure_in(torch: Any, stack: Sequence[tuple[str, int, str]]) -> dict[str, Any]:
    trains = torch.is_grad_enabled() or any(_OF_TRAINING.search(file) for file, _, _ in stack)
    is_moving = any(name == "_apply" for _, _, name in stack)  # as model.cuda() does
    return {"at": _line_of(stack), "is_moving": is_moving, "is_inference": not trains}


def _line_of(stack: Sequence[tuple[str, int, str]]) -> dict[str, Any]:
    """The user's own line in a stack that begins at its innermost frame."""
    own = [one for one in stack if not _LIBRARY.search(one[0])]
    own = own or [one for one in stack if "/torch/" not in one[0]] or list(stack)
    found: dict[str, Any] = {"file": os.path.abspath(own[0][0]), "line": own[0][1]}
    if any(name == "_call_impl" or file.endswith(_IN_A_PASS) for file, _, name in stack):
        inside = max((n for n, one in enumerate(own[:-1]) if one[2] == "forward"), default=-1)
        found["caller"] = {"file": os.path.abspath(own[inside + 1][0]), "line": own[inside + 1][1]}
    return found


def lines_of(segments: list[Any], device: int, census: Census) -> list[dict[str, Any]]:
    """The largest lines in a snapshot of the allocator, without what the census has counted."""
    stacks, place = defaultdict(list), itemgetter("filename", "line", "name")
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"] if segment["device"] == device else ():
            if block.get("frames") and (f"cuda:{device}", address) not in census.addresses:
                stacks[tuple(map(place, block["frames"]))].append(block["size"])
            address += block["size"]
    lines: dict[object, dict[str, Any]] = {}
    for stack, sizes in sorted(stacks.items(), key=lambda pair: -sum(pair[1])):
        if stack[0][2] not in _OF_A_BUCKET:
            found = {**_line_of(stack), "bytes": 0, "tensors": 0, "in_layers": 0}
            line = lines.setdefault((found["file"], found["line"]), found)
            line["bytes"] += sum(sizes)
            line["tensors"] += len(sizes)
            is_checkpointed = any(file.endswith("utils/checkpoint.py") for file, *_ in stack)
            if "caller" in found and len(sizes) >= _FEWEST_LAYERS and not is_checkpointed:
                line["in_layers"] += sum(sizes)
    return sorted(lines.values(), key=lambda line: -line["bytes"])[:_MOST_LINES]


def graphs(torch: Any, census: Census) -> dict[str, Any]:
    """How many forward passes are alive. Each adds one edge to every weight that it uses."""
    with torch._C.DisableTorchFunction():
        roots = (one.grad_fn for one in instances(torch.Tensor))
        nodes = list(dict.fromkeys(filter(None, roots)))
    seen = set(nodes)
    uses: Counter[int] = Counter()
    saved: Counter[bool | None] = Counter()
    for node in nodes:
        saved[_has_its_tensors(node)] += 1
        for following, _ in () if _weight_of(node) else node.next_functions:
            if weight := _weight_of(following):
                uses[weight] += 1
            elif following is not None and following not in seen and len(seen) < _MOST_NODES:
                seen.add(following)
                nodes.append(following)
    if not uses:
        return {}
    is_evaluating = uses.keys() <= census.evaluated
    # A loss that is kept after backward() still has its graph, but no longer its tensors.
    known = saved[True] + saved[False]
    alive = saved[True] / known if known else is_evaluating
    passes = sorted(uses.values())[len(uses) // 4]  # some weights are tied, or shared by layers
    progress = min(1, len(uses) / len(census.trained)) if census.trained else 1
    return {"passes": round(passes * alive), "is_evaluating": is_evaluating, "progress": progress}


def _weight_of(node: Any) -> int | None:
    """The id of the weight that a node stands for, itself or as autocast's copy."""
    if type(node).__name__ == "ToCopyBackward0":
        node = node.next_functions[0][0]
    return id(node.variable) if type(node).__name__ == "AccumulateGrad" else None


def _has_its_tensors(node: Any) -> bool | None:
    """None if it saves none, or torch cannot say. Unpacking one would run the job's hooks."""
    try:
        saved = [getattr(node, name) for name in dir(node) if name.startswith("_raw_saved_")]
    except RuntimeError:  # they have been freed
        return False
    each = [one for part in saved for one in (part if isinstance(part, tuple) else [part])]
    return any(one.data is not None for one in each) if each and hasattr(each[0], "data") else None
