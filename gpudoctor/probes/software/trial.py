"""Trying one of the job's packages, in a worker of its own: it may crash."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from importlib import import_module

from gpudoctor.probes.records import Package
from gpudoctor.probes.software.extensions import EXTENSIONS
from gpudoctor.probes.software.frameworks import FRAMEWORKS
from gpudoctor.probes.torch.job import first_line
from gpudoctor.probes.torch.toolkit import loaded_libraries
from gpudoctor.workers.server import calling

_PROBES = {**FRAMEWORKS, **EXTENSIONS}
_TOLERANCE = 0.05  # 8-bit quantisation, the coarsest here, stays within 1%


def prepare(_: Package, name: str) -> None:
    """Import what does not start CUDA, since the devices are not chosen yet."""
    for module in _PROBES[name].early:
        calling(f"importing {module}")
        with suppress(Exception):  # `load` meets the same error
            import_module(module)


def load(package: Package, name: str, visible: str) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = visible
    calling(f"importing {name}")
    probe = _PROBES[name]
    try:
        for module in (*probe.early, probe.module or name):
            import_module(module)
        package.version = str(getattr(sys.modules[name], "__version__", "")) or None
        probe.describe(package)
    except Exception as error:
        package.error = first_line(error)
    else:
        package.imported = True


def compute(package: Package, name: str) -> None:
    calling(f"running {name}")
    try:
        off = _PROBES[name].deviation()
    except Exception as error:
        package.error = first_line(error)
    else:
        package.has_cuda, package.computed = True, off <= _TOLERANCE  # which NaN is not
        package.error = None if off <= _TOLERANCE else f"Its result is off by {off:.0%}."
    package.libraries = loaded_libraries()
