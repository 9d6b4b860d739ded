"""Every rule, by fault id, in the order in which findings of equal weight are shown."""

from gpudoctor.diagnosis import (
    access,
    driver_state,
    installation,
    integrity,
    mig,
    occupancy,
    physical,
    presence,
    xids,
)
from gpudoctor.diagnosis.rule import Rule

_TOPICS = (installation, access, presence, driver_state, integrity, physical, xids, occupancy, mig)
RULES: dict[str, Rule] = {
    value.id: value
    for topic in _TOPICS
    for value in vars(topic).values()
    if isinstance(value, Rule)
}
