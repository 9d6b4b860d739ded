"""Every rule, by fault id, in the order in which findings of equal weight are shown."""

from gpudoctor.diagnosis.rule import Rule
from gpudoctor.diagnosis.rules import (
    driver_state,
    hangs,
    imbalance,
    installation,
    memory_errors,
    mig,
    missing_gpu,
    nccl,
    nccl_layout,
    nvlink,
    occupancy,
    oom,
    pcie,
    performance,
    permissions,
    thermal,
    torch,
    xids,
)

_TOPICS = (
    installation,
    permissions,
    missing_gpu,
    driver_state,
    hangs,
    memory_errors,
    nvlink,
    pcie,
    thermal,
    performance,
    xids,
    occupancy,
    oom,
    imbalance,
    mig,
    nccl_layout,
    nccl,
    torch,
)
RULES: dict[str, Rule] = {
    value.id: value
    for topic in _TOPICS
    for value in vars(topic).values()
    if isinstance(value, Rule)
}
