"""Whether a part of the node was read. `name` is the host's reading of it."""

from gpudoctor.diagnosis.subject import Gap, Gaps
from gpudoctor.model.codec import fields_of
from gpudoctor.model.host import Host
from gpudoctor.model.readings import Unavailable
from gpudoctor.model.report import Outcome
from gpudoctor.text.units import list_text


def unread_part(host: Host, name: str, prefix: str = "") -> Gaps:
    value, about = getattr(host, name), fields_of(Host)[name].metadata
    if isinstance(value, Unavailable) and value.unavailable not in ("unsupported", "not-collected"):
        yield Gap(about["label"], value.why)
    elif parts := host.unanswered.get(about["check"]):
        yield Gap(prefix + list_text(parts), "sysfs did not answer")


def outcome_of(host: Host, name: str) -> Outcome:
    """The outcome of the check that rests on this reading, unless a finding fails it."""
    if any(unread_part(host, name)):
        return "unknown"
    return "skipped" if isinstance(getattr(host, name), Unavailable) else "passed"
