"""Packages that only some options need."""

from importlib.util import find_spec

from gpudoctor.model.errors import UsageError


def missing_extra(extra: str, purpose: str) -> UsageError:
    return UsageError(f"{purpose} needs an extra. In gpudoctor's clone: pip install '.[{extra}]'")


def require_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise missing_extra(extra, purpose)
