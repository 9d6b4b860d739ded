"""`@record` is `@dataclass` at under half the cost to import, which every check pays.

`dataclass` compiles each method anew for each class. Records share all but `__init__`.
"""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any


def _equals(self: Any, other: Any) -> Any:
    if type(other) is not type(self):
        return NotImplemented
    names = (item.name for item in fields(self) if item.compare)
    return all(getattr(self, name) == getattr(other, name) for name in names)


def _describe(self: Any) -> str:
    values = (f"{item.name}={getattr(self, item.name)!r}" for item in fields(self) if item.repr)
    return f"{type(self).__qualname__}({', '.join(values)})"


if TYPE_CHECKING:
    from dataclasses import dataclass as record
else:

    def record(kind):
        kind.__eq__, kind.__repr__, kind.__hash__ = _equals, _describe, None
        kind.__doc__ = kind.__doc__ or kind.__name__  # or one is built from the signature
        return dataclass(kind, eq=False, repr=False)


__all__ = ["record"]
