"""Device names, and CUDA_VISIBLE_DEVICES as the driver reads it."""

import re
from dataclasses import field

from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.record import record
from gpudoctor.text.units import count_text


@record
class Selection:
    targets: list[Target] = field(default_factory=list)
    problem: str | None = None
    by_ordinal: bool = False


def uuid_digits(uuid: str | None) -> str:
    return re.sub(r"^(GPU|MIG)-", "", uuid or "").replace("-", "").lower()


def find_by_id(name: str, gpus: list[Gpu]) -> Target | None:
    """The one device that a UUID, a prefix of one, or either spelling of a MIG id names."""
    if old := re.fullmatch(r"MIG-(GPU-[^/]+)/(\d{1,4})/(\d{1,4})", name, re.A):
        parent, ids = find_by_id(old[1], gpus), (int(old[2]), int(old[3]))
        if parent is None:
            return None
        same = (one for one in parent.gpu.mig if (one.gpu_instance, one.compute_instance) == ids)
        return next((Target(parent.gpu, instance) for instance in same), None)
    digits = uuid_digits(name.strip())
    if not digits or not name.startswith(("GPU-", "MIG-")):
        return None
    candidates = [Target(gpu, gpu) for gpu in gpus]
    if name.startswith("MIG-"):
        candidates += [Target(gpu, instance) for gpu in gpus for instance in gpu.mig]
    matches = [one for one in candidates if uuid_digits(one.device.uuid).startswith(digits)]
    return matches[0] if len(matches) == 1 else None


def select_visible(value: str, gpus: list[Gpu]) -> Selection:
    """Predict what CUDA will show, taking its order to be that of `gpus`."""
    if not value.strip():
        return Selection(problem="it is empty")
    selection = Selection(by_ordinal=not value.startswith(("GPU-", "MIG-")))
    for entry in value.rstrip(", ").split(","):
        target = None
        if not selection.by_ordinal:
            target = find_by_id(entry, gpus)
            why = "is not the UUID of exactly one device here"
        elif number := re.match(r"\s*([+-]?\d{1,9})(.*)", entry, re.A | re.S):
            ordinal = int(number[1])
            if ordinal < 0 and selection.targets and value.rstrip(", ").endswith(entry):
                break  # the documented way to end the list
            if 0 <= ordinal < len(gpus):
                target = Target(gpus[ordinal], gpus[ordinal])
                if number[2].strip():
                    selection.problem = f"{entry!r} is read as {ordinal}; separate with commas"
            why = f"is out of range with {count_text(len(gpus), 'GPU')} here"
        else:
            why = "is not a GPU number"
        if target is None:
            selection.problem = f"{entry!r} {why}, and the list ends there"
            break
        if target in selection.targets:
            return Selection(problem=f"it names {target.label} twice, which voids the whole list")
        selection.targets.append(target)
    return selection
