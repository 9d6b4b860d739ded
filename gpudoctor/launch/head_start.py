"""Starting CUDA during the look at the GPUs, where the choice among them is foregone."""

import os
import re

from gpudoctor.collect.startup import start_ahead
from gpudoctor.options.pick import Wanted


def start_proof_early(wanted: Wanted) -> None:
    """A wrong guess costs only a worker. Among more GPUs than are wanted, there is no guess."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        nodes = [name for name in os.listdir("/dev") if re.fullmatch(r"nvidia\d+", name)]
        visible = ",".join(map(str, range(len(nodes))))
    if wanted.check.active and re.fullmatch(rf"\d+(,\d+){{{wanted.count - 1}}}", visible):
        start_ahead(visible)
