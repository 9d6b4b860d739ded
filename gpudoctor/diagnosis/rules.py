"""Every rule, by fault id, in the order in which findings of equal weight are shown."""

from gpudoctor.diagnosis import (
    access,
    balance,
    driver_state,
    hangs,
    installation,
    integrity,
    layout,
    links,
    mig,
    nccl,
    occupancy,
    physical,
    presence,
    shortage,
    speed,
    torch_rules,
    xids,
)
from gpudoctor.diagnosis.rule import Rule

_TOPICS = (
    installation,
    access,
    presence,
    driver_state,
    hangs,
    integrity,
    links,
    physical,
    speed,
    xids,
    occupancy,
    shortage,
    balance,
    mig,
    layout,
    nccl,
    torch_rules,
)
RULES: dict[str, Rule] = {
    value.id: value
    for topic in _TOPICS
    for value in vars(topic).values()
    if isinstance(value, Rule)
}
