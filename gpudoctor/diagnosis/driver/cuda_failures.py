"""The CUDA errors that have one cause, from our own tests and from logs, for that cause's rule."""

from collections.abc import Iterator
from typing import NamedTuple

from gpudoctor.catalog.messages import CATALOG
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.driver.cuda_errors import CudaError, causes_of
from gpudoctor.diagnosis.messages import is_decided, suspects_of
from gpudoctor.model.gpu import Target
from gpudoctor.model.logs import Message, Phase
from gpudoctor.model.report import Facts, GpuRef
from gpudoctor.model.results import CudaFailure


class Failure(NamedTuple):
    target: Target | None  # None if no device was tried
    error: CudaFailure
    fault: str
    message: Message | None = None  # where a log, and not our own test, shows it

    @property
    def gpus(self) -> list[GpuRef]:
        return [ref(self.target)] if self.target else []

    @property
    def seen(self) -> str:
        return cite(self.message) if self.message else f"{self.error}."


def failures(context: Context, fault: str | None = None) -> list[Failure]:
    found = [*_of_our_tests(context), *_in_logs(context)]
    return [failure for failure in found if fault in (None, failure.fault)]


def seen_in(found: list[Failure]) -> list[str]:
    return list(dict.fromkeys(failure.seen for failure in found))


def codes_in(found: list[Failure]) -> Facts:
    codes = [failure.error.code for failure in found if failure.error.code]
    return {"cuda_error": codes[0]} if len(set(codes)) == 1 else {}


def _of_our_tests(context: Context) -> Iterator[Failure]:
    def classified(target: Target | None, error: CudaFailure, phase: Phase) -> Failure:
        (fault,) = causes_of(context, CudaError(error.code, phase, target, error.call))
        return Failure(target, error, fault)

    tests = {target: target.device.test for target in context.targets}
    for target, test in tests.items():
        if test.failure:
            yield classified(target, test.failure, "starting")
    only_at_init = tests and not any(test.failure or test.passed for test in tests.values())
    if context.driver.failure and only_at_init:
        yield classified(None, context.driver.failure, "starting")
    for target, test in tests.items():
        if test.late_failure:
            yield classified(target, test.late_failure, "running")


def _in_logs(context: Context) -> Iterator[Failure]:
    for message in context.messages:
        if (code := CATALOG[message.kind].cuda) and is_decided(context, message):
            (fault,) = suspects_of(context, message)
            yield Failure(None, CudaFailure("", code, message.kind), fault, message)
