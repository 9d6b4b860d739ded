"""Every repair by name, in the order in which they run."""

from collections.abc import Callable
from importlib import import_module
from pkgutil import iter_modules

from gpudoctor.remediation.repair import Repair


def _find_repairs() -> dict[str, Repair]:
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    kinds: list[Callable[[], Repair]] = [*Repair.__subclasses__()]
    return {
        repair.name: repair
        for repair in sorted((kind() for kind in kinds), key=lambda one: one.order)
    }


REPAIRS = _find_repairs()
