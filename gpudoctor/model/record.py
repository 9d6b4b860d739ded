"""`@record` is `@dataclass` at a fraction of the cost to import, which every check pays.

`dataclass` compiles each method anew for each class. Records share all but `__init__`, and compile
that when it is first called, because one check makes few of the kinds.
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
        def first_init(self, /, *arguments, **keywords):
            subclass = type(kind.__name__, (kind,), {"__doc__": kind.__doc__})  # the same fields
            kind.__init__ = dataclass(subclass, eq=False, repr=False).__init__
            kind.__init__(self, *arguments, **keywords)

        kind.__init__ = first_init
        kind.__eq__, kind.__repr__, kind.__hash__ = _equals, _describe, None
        kind.__doc__ = kind.__doc__ or kind.__name__  # or one is built from the signature
        return dataclass(kind, init=False, eq=False, repr=False)


__all__ = ["record"]
