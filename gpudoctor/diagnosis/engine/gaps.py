"""What was not checked, and whether the verdict can stand without it."""

from collections import defaultdict

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.engine.checks import device_checks
from gpudoctor.diagnosis.subject import Gap, Gaps
from gpudoctor.diagnosis.subjects import RULES, SUBJECTS
from gpudoctor.model.codec import fields_of
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.host import Host
from gpudoctor.model.logs import LogEvidence
from gpudoctor.model.readings import Unavailable, got
from gpudoctor.model.report import NotChecked
from gpudoctor.text.units import list_text, plural

_MOST_NAMED = 4


def not_checked(context: Context) -> list[NotChecked]:
    """The same gap on several devices is listed once."""
    alike: dict[Gap, list[Target | None]] = defaultdict(list)
    for gap in _gaps(context):
        alike[gap._replace(target=None)].append(gap.target)
    everything = [set(context.targets), {Target(gpu, gpu) for gpu in context.gpus}]
    gaps = []
    for (what, why, essential, _, is_obvious), targets in alike.items():
        if None not in targets and set(targets) not in everything:
            labels = dict.fromkeys(one.label.removeprefix("GPU ") for one in targets if one)
            what = f"{what} on GPU {list_text(labels)}"
        gaps.append(NotChecked(what, why, essential, is_obvious))
    return sorted(gaps, key=lambda gap: not gap.essential)


def _gaps(context: Context) -> Gaps:
    if text := context.evidence.text:
        yield from (gap for subject in SUBJECTS for gap in subject.log_gaps(context))
        yield from _unread(context, text)
    if context.evidence.only_text:
        return
    gaps = [gap for subject in SUBJECTS for gap in subject.gaps(context)]
    yield from (gap for gap in gaps if gap.essential)  # these often say why a test did not run
    for target in context.targets:
        yield from _tests_without_a_result(context, target)
    yield from (gap for gap in gaps if not gap.essential)
    for path in dict.fromkeys(path for rule in RULES.values() for path in rule.reads):
        yield from _missing_reading(context, *path.split("."))


def _unread(context: Context, text: LogEvidence) -> Gaps:
    for source in text.cut_short:
        why = "the compressed file is cut short or damaged"
        yield Gap(f"the end of {source or 'the text'}", why, True)
    for why in text.unread_reports:
        yield Gap("a report inside a log", why, True)
    if context.shows("part-of-a-report") and not context.evidence.watch:
        yield Gap("a saved report", "only a part of it is here, without its findings", True)
    for why in text.unread:
        yield Gap("part of the input", why, True)
    if names := text.passed_over[:_MOST_NAMED]:
        more = text.passed_over_count - len(names)
        what = list_text([*names, f"{more:,} more"] if more else names)
        yield Gap(what, "not a log; name a file to have it read")
    if text.bystanders:
        why = "not seen to use a GPU; explain that service's own log if it does"
        yield Gap(f"the errors of {list_text(text.bystanders, _MOST_NAMED)}", why)


def _tests_without_a_result(context: Context, target: Target) -> Gaps:
    alike = defaultdict(list)
    for name, result in device_checks(context, target).items():
        if not result.is_shared:  # its subject lists it once for all the devices
            alike[result.outcome, result.why].append(name)
    for (outcome, why), names in alike.items():
        what = f"{list_text(names)} {plural('test', len(names))}"
        if all(test.name in names for test in context.tests_at("quick")):
            what = "active tests"
        if outcome == "skipped":
            yield Gap(what, why, False, target, is_obvious=not context.request.active)
        elif outcome == "unknown" and not context.stalls(target.gpu):
            yield Gap(what, why, True, target)


def _missing_reading(context: Context, owner: str, name: str) -> Gaps:
    about = fields_of(Host if owner == "host" else Gpu)[name].metadata
    if about["deep"] and not context.request.deep:
        return
    holders: list[tuple[object, Target | None]] = []
    # Without a GPU, only the node's own checks have anything to miss.
    if owner == "host" and (context.gpus or about["check"]):
        holders.append((context.host, None))
    for gpu in context.answering:
        has_another = about["instead"] and got(getattr(gpu, about["instead"])) is not None
        if owner == "device":
            holders += [(target.device, target) for target in gpu.targets]
        elif owner == "gpu" and not has_another:
            holders.append((gpu, Target(gpu, gpu)))
    for holder, target in holders:
        value = getattr(holder, name)
        if isinstance(value, Unavailable) and value.unavailable != "not-collected":
            is_absent = about["optional"] and value.unavailable == "unsupported"
            yield Gap(about["label"], value.why, False, target, is_obvious=is_absent)
