"""Where every GPU is wanted there is nothing to choose, and one check can both look and test."""

import os
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from gpudoctor.model.request import Request
from gpudoctor.settings.pick import Wanted

if TYPE_CHECKING:
    from gpudoctor.model.report import Report


def first_look(wanted: Wanted) -> Request:
    """The first check. It tests at once if the number of GPUs here seems to be the one wanted."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    nodes = [name for name in os.listdir("/dev") if re.fullmatch(r"nvidia\d+", name)]
    count = len(nodes if visible is None else visible.split(","))
    particular = wanted.wait or wanted.min_free or wanted.allow_shared or wanted.check.expect_gpus
    if count != wanted.count or particular or wanted.check.gpus:
        return wanted.look
    return replace(wanted.look, level=wanted.check.level, passive_unless=count)


def has_tested(look: "Report", uuids: list[str], visible: str) -> bool:
    """Whether the look tested just these, and CUDA took them in the order that `visible` names."""
    from gpudoctor.diagnosis.driver.visible_devices import uuid_digits
    from gpudoctor.model.readings import got

    evidence = look.evidence
    ordinals = [device.uuid for device in got(evidence.driver.cuda_devices) or []]
    counted = ",".join(map(str, range(len(uuids))))
    return (
        evidence.request.active
        and all(target.device.test.is_due for target in evidence.targets)
        and ordinals == list(map(uuid_digits, uuids))
        and visible in (evidence.host.visible_devices or counted, ",".join(uuids))
    )
