"""What programs are written against. A release may add to it, and never take away.

After adding something, `python -m tests.unit.test_surface` pins it too.
"""

import inspect
from dataclasses import is_dataclass
from typing import get_args

import click

import gpudoctor
from gpudoctor.catalog.messages import CATALOG
from gpudoctor.cli.group import group
from gpudoctor.diagnosis.subjects import RULES
from gpudoctor.model.codec import fields_of
from gpudoctor.model.errors import NOT_STARTED
from gpudoctor.model.fleet import FleetReport
from gpudoctor.model.report import Verdict, exit_code, proves_too_little
from gpudoctor.model.request import Request
from gpudoctor.remediation.outcome import NOT_REPAIRED, REPAIRED, UNVERIFIED
from gpudoctor.report.formats.prometheus import _HELP
from tests.support.driving import ROOT

PINNED = ROOT / "tests/fixtures/surface.txt"


def commands():
    context = click.Context(group)
    for name in group.list_commands(context):
        for option in group.get_command(context, name).params:
            for flag in (*option.opts, *option.secondary_opts):
                yield f"command {name} {flag}"
                yield from (
                    f"command {name} {flag} {one}" for one in getattr(option.type, "choices", ())
                )
            if option.envvar:
                yield f"command {name} ${option.envvar}"


def signature(name, function):
    for position, one in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if one.kind == one.KEYWORD_ONLY else position
        default = "" if one.default is one.empty else f"={one.default!r}"
        yield f"python {name}({place}: {one.name}{default})"


def python():
    classes = {"Monitor": type(gpudoctor.monitor())}
    for name in gpudoctor.__all__:
        yield f"python {name}"
        if inspect.isfunction(value := getattr(gpudoctor, name)):
            yield from signature(name, value)
        elif inspect.isclass(value):
            classes[name] = value
    for name, kind in classes.items():
        yield from (f"python {name} is a {base.__name__}" for base in kind.__mro__[1:-1])
        for member, value in inspect.getmembers(kind):
            if inspect.isfunction(value) and (member == "__init__" or member[0] != "_"):
                yield from signature(f"{name}.{member}", value)
            elif isinstance(value, property):
                yield f"python {name}.{member}"


def keys(kind, path):
    for member in get_args(kind):
        yield from [f"json {path} {member}"] if isinstance(member, str) else keys(member, path)
    for name, item in fields_of(kind).items() if is_dataclass(kind) else ():
        yield f"json {path}.{name}"
        if name != "evidence":
            yield from keys(item.type, f"{path}.{name}")


def exit_codes():
    for verdict in get_args(Verdict):
        for gate in ({}, {"strict": True}, {"lenient": True}):
            request = Request(**gate)
            unproved = proves_too_little(int(verdict == "untested"), 2, "quick", request)
            yield f"exit {verdict} {' '.join(gate)}: {exit_code(verdict, [], request, unproved)}"
    yield f"exit fix: {REPAIRED} {NOT_REPAIRED} {UNVERIFIED}; not started: {NOT_STARTED}"


def surface():
    return {
        *commands(),
        *python(),
        *keys(gpudoctor.Report, "report"),
        *keys(FleetReport, "fleet"),
        *exit_codes(),
        *(f"fault {fault}" for fault in RULES),
        *(f"metric gpudoctor_{metric}" for metric in _HELP),
        *(f"message {kind}" for kind in CATALOG),  # saved reports hold these
    }


def test_nothing_that_was_released_has_gone():
    assert sorted(set(PINNED.read_text().splitlines()) - surface()) == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted(surface() | set(PINNED.read_text().splitlines()))) + "\n")
