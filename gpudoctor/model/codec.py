"""Dataclasses to and from JSON values, checked against their annotations.

Unknown keys are ignored and missing ones take their default, so a field with a default can be
added without a new format version.
"""

import math
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from gpudoctor.model.readings import Unavailable

_NOUNS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


class ShapeError(ValueError):
    """A JSON value does not fit the field that it is meant for."""


def encode(value: Any) -> Any:
    if is_dataclass(value):
        return {name: encode(getattr(value, name)) for name in fields_of(value.__class__)}
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    return value


def decode(kind: Any, value: Any, path: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return decode(_member(arguments, value), value, path)
    if origin is Literal:
        _require(value in arguments, path, "one of " + ", ".join(arguments))
        return value
    if origin is list:
        _require(isinstance(value, list), path, "a list")
        return [decode(arguments[0], item, f"{path}[{n}]") for n, item in enumerate(value)]
    if origin is dict:
        _require(isinstance(value, dict), path, "an object")
        return {key: decode(arguments[1], item, f"{path}.{key}") for key, item in value.items()}
    if kind is NoneType:
        return None
    if kind in _NOUNS:
        return _scalar(kind, value, path)
    _require(isinstance(value, dict), path, "an object")
    found = {}
    for name, item in fields_of(kind).items():
        if name in value:
            found[name] = decode(item.type, value[name], f"{path}.{name}")
        elif is_required(item):
            raise ShapeError(f"{path}.{name} is missing")
    return kind(**found)


def assign(target: Any, values: dict[str, Any]) -> None:
    """Set fields of a dataclass from JSON values."""
    known = fields_of(target.__class__)
    for name, value in values.items():
        setattr(target, name, decode(known[name].type, value, name))


@cache
def fields_of(kind: type) -> dict[str, Field[Any]]:
    """Those that are saved, which are those that count when two values are compared."""
    return {item.name: item for item in fields(kind) if item.compare}


def is_required(item: Field[Any]) -> bool:
    return item.default is MISSING and item.default_factory is MISSING


def _member(members: tuple[Any, ...], value: Any) -> Any:
    if value is None and NoneType in members:
        return NoneType
    if Unavailable in members and isinstance(value, dict) and "unavailable" in value:
        return Unavailable
    return type(value) if type(value) in _NOUNS and type(value) in members else members[0]


def _scalar(kind: type, value: Any, path: str) -> Any:
    if type(value) is float and kind is int and value.is_integer():
        value = int(value)  # some JSON tools write 3 as 3.0
    fits = type(value) is kind or (kind is float and type(value) is int)
    if fits and kind in (int, float):
        fits = abs(value) <= 2**64 and math.isfinite(value)
    _require(fits, path, _NOUNS[kind])
    return value


def _require(holds: bool, path: str, expected: str) -> None:
    if not holds:
        raise ShapeError(f"{path} should be {expected}")
