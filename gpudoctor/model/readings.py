"""A reading is a value, or the reason that there is none."""

from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn, TypeVar, Union

T = TypeVar("T")
Reason = Literal["unsupported", "denied", "timed-out", "lost", "failed", "not-collected"]


@dataclass(frozen=True)
class Unavailable:
    unavailable: Reason
    detail: str = ""
    code: int | None = None  # the driver's own error code, where there was one

    def __bool__(self) -> NoReturn:
        raise TypeError("an unavailable reading is neither true nor false")

    @property
    def why(self) -> str:
        plain = {"unsupported": "not supported", "denied": "permission denied"}
        return self.detail or plain.get(self.unavailable, self.unavailable.replace("-", " "))


Reading = Union[T, Unavailable]  # noqa: UP007 - subscriptable on Python 3.10
NOT_COLLECTED = Unavailable("not-collected")


def reading(
    label: str, check: str = "", instead: str = "", deep: bool = False, optional: bool = False
) -> Any:
    """A field that starts unread. `label` names it in the list of what was not checked.

    `check` is the one of the node's own checks that rests on it. It is not missed on a GPU
    that has the reading named in `instead`, nor with `deep` below the full level. Many GPUs
    are built without an `optional` part.
    """
    about = {"label": label, "check": check, "instead": instead, "deep": deep, "optional": optional}
    return field(default=NOT_COLLECTED, metadata=about)


def got(value: Reading[T]) -> T | None:
    return None if isinstance(value, Unavailable) else value


def error_code(value: object) -> int | None:
    return value.code if isinstance(value, Unavailable) else None
