"""Finding and reading a site's policy."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from gpudoctor.model.errors import UsageError
from gpudoctor.model.request import Policy
from gpudoctor.text.decoding import decode_text

PolicyFile = str | os.PathLike[str] | None
_USUAL_PLACE = "/etc/gpudoctor/policy.toml"
_LARGEST = 1 << 20
# tomllib's memory grows with the square of the parts in a dotted key. A key has one line.
_MOST_DOTS = 40
# What a value must be: in words, and as a test.
Kind = tuple[str, Callable[[Any], bool]]
_COUNT: Kind = ("a whole number", lambda value: type(value) is int and 0 <= value < 1 << 16)
_NUMBER: Kind = ("a number", lambda value: type(value) in (int, float) and 0 <= value < 1e18)
_TEXT: Kind = ("text in quotes", lambda value: isinstance(value, str) and bool(value))
_SEVERITY: Kind = (
    '"error", "warning" or "ignore"',
    lambda value: value in ("error", "warning", "ignore"),
)
_EXPECT = {
    **dict.fromkeys(("gpus", "nvlinks", "rdma_ports"), _COUNT),
    "driver": _TEXT,
    "rdma_rate": _NUMBER,
}


def find_policy(given: PolicyFile) -> Policy | None:
    """An empty name means none, whatever the site has."""
    if given is None:
        usual = _USUAL_PLACE if os.path.lexists(_USUAL_PLACE) else ""
        given = os.environ.get("GPUDOCTOR_POLICY") or usual
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"--policy: {given!r} is not the name of a file")
    return _Reader(os.path.expanduser(given)).policy() if given else None


class _Reader:
    def __init__(self, path: str) -> None:
        try:
            with open(path, "rb") as file:
                data = file.read(_LARGEST + 1)
        except OSError as error:
            raise UsageError(f"{path}: cannot read the policy: {error.strerror}") from None
        if len(data) > _LARGEST:
            raise UsageError(f"{path}: it is over 1 MiB, so it is no policy")
        self._path, self._text = path, "".join(decode_text([data]))

    def policy(self) -> Policy:
        from gpudoctor.catalog.figures import FIGURES

        if not self._text.strip():
            raise UsageError(
                f"{self._path}: the policy is empty, as a failed `gpudoctor policy > FILE` leaves "
                "it. Write it again, or remove it"
            )
        tables = self._parse()
        kinds = {
            "expect": _EXPECT,
            "floors": dict.fromkeys(FIGURES, _NUMBER),
            "severity": _faults() if "severity" in tables else {},
            "history": {"file": _TEXT},
        }
        for name, table in tables.items():
            if name not in kinds or not isinstance(table, dict):
                home = next((home for home in kinds if name in kinds[home]), None)
                hint = f"it belongs under [{home}]" if home else _nearest(name, kinds)
                self._refuse(name, f"{name!r} is not a table of a policy; {hint}")
            self._validate(name, table, kinds[name])
        return Policy(
            path=self._path,
            **tables.get("expect", {}),
            history=tables.get("history", {}).get("file"),
            floors=tables.get("floors", {}),
            severity=tables.get("severity", {}),
        )

    def _parse(self) -> dict[str, Any]:
        if sys.version_info >= (3, 11):
            import tomllib
        else:
            import tomli as tomllib
        for number, line in enumerate(self._text.split("\n"), 1):
            if line.count(".") > _MOST_DOTS and not line.lstrip().startswith("#"):
                raise UsageError(
                    f"{self._path}:{number}: the line has over {_MOST_DOTS} dots, and no key of a "
                    "policy has more than one"
                )
        try:
            return tomllib.loads(self._text)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{self._path}: it is not valid TOML: {error}") from None

    def _validate(self, name: str, table: dict[str, Any], kinds: dict[str, Kind]) -> None:
        for key, value in table.items():
            if key not in kinds:
                self._refuse(key, f"[{name}] has no key {key!r}; {_nearest(key, kinds)}")
            words, holds = kinds[key]
            if not holds(value):
                self._refuse(key, f"{name}.{key} must be {words}, not {value!r:.60}")

    def _refuse(self, key: str, why: str) -> NoReturn:
        found = re.search(rf"^[^#\n]*(?<![\w-]){re.escape(key)}\W? *[=\].]", self._text, re.M)
        line = f":{self._text.count(chr(10), 0, found.start()) + 1}" if found else ""
        raise UsageError(f"{self._path}{line}: {why}")


def _faults() -> dict[str, Kind]:
    from gpudoctor.diagnosis.subjects import RULES

    return dict.fromkeys(RULES, _SEVERITY)


def _nearest(name: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    return f"did you mean {get_close_matches(name.lower(), known, n=1, cutoff=0)[0]}?"
