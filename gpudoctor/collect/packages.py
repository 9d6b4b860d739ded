"""The frameworks and extensions of the job's interpreter, each tried in a worker of its own."""

import re
from collections.abc import Callable
from functools import partial

from gpudoctor.catalog.matching import messages_in
from gpudoctor.catalog.messages import CATALOG
from gpudoctor.collect.occupancy import without_a_job
from gpudoctor.collect.session import Session, in_parallel
from gpudoctor.model.gpu import COMPUTE_EXCLUSIVE, Target
from gpudoctor.model.readings import got
from gpudoctor.model.software import EXTENSIONS, FRAMEWORKS, Package, Software
from gpudoctor.model.torch_build import TorchBuild
from gpudoctor.text.units import GIB
from gpudoctor.workers.client import Worker
from gpudoctor.workers.remote import software_trial, software_wheels

_ROOM_FOR_ONE = 1.5 * GIB  # a context, with cuBLAS and cuDNN
_COMPLAINTS = ("extension-unfit", "extension-skipped", "toolkit-missing", "mixed-libraries")
_VARIABLES = {
    # By default, JAX and TensorFlow take most of the card.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    # A kernel from a cache would hide a missing compiler.
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "CUPY_CACHE_IN_MEMORY": "1",
    "TRITON_INTERPRET": None,
    "TF_CPP_MIN_LOG_LEVEL": "0",  # only its log says why it sees no GPU
    "CUDA_VISIBLE_DEVICES": "",  # until the idle ones are known
}


class Packages:
    def __init__(self, session: Session, build: TorchBuild, names: list[str]) -> None:
        """The workers start their imports while the GPUs are tested."""
        self._session, self._build = session, build
        self._software = session.evidence.software = Software()
        self._software.frameworks = [Package(name) for name in FRAMEWORKS if name in names]
        build.extensions = [Package(n) for n in EXTENSIONS if n in names and "torch" in names]
        self._listing = self._spawn().start(software_wheels.read)
        self._prepared = {
            one.name: self._spawn().start(software_trial.prepare, one.name)
            for one in (*self._software.frameworks, *build.extensions)
        }

    def _spawn(self) -> Worker:
        return self._session.pool.spawn("package", _VARIABLES, self._build.python)

    def test(self, idle: list[Target], torch: Callable[[], None]) -> None:
        """Software that works on one GPU works on all of its kind, so one of each is used."""
        kinds = {str(got(target.gpu.capability)): target for target in reversed(idle)}
        targets = [target for target in idle if target in kinds.values()]
        packages = [*self._software.frameworks, *self._build.extensions]
        steps: list[Callable[[], None]] = [
            *(partial(self._try, package, targets) for package in packages),
            torch,
        ]
        if all(_has_room(target, len(steps)) for target in targets):
            in_parallel(lambda step: step(), steps)
        else:  # torch is last, because it keeps its context
            for step in steps:
                in_parallel(lambda alone: alone(), [step])
        self._session.try_finish(self._listing, self._software)
        self._session.pool.kill(self._listing.worker)

    def _try(self, package: Package, targets: list[Target]) -> None:
        """Each kind of GPU gets a process of its own, because JAX cannot mix them in one."""
        prepared = self._prepared[package.name]
        prepared.wait(self._session.pool.deadline)
        self._try_on(package, prepared.worker, next(iter(targets), None))
        for target in targets[1:]:
            if package.computed:
                self._try_on(package, self._spawn(), target)

    def _try_on(self, package: Package, worker: Worker, target: Target | None) -> None:
        session, name = self._session, package.name
        uuid = (target and target.device.uuid) or ""
        crash = session.crash_of(worker.start(software_trial.load, name, uuid), package)
        can_compute = package.imported and package.has_an_operation and not package.switched_off_by
        if target and can_compute and without_a_job(session, [target]):
            package.tried_on.append(uuid)
            package.computed = False
            crash = session.crash_of(worker.start(software_trial.compute, name), package)
        session.pool.kill(worker)
        if crash:
            package.crashed, package.error = True, crash
        if package.error:
            package.printed = _reason(worker.output())
        elif target and not package.has_an_operation:
            package.error = _complaint(worker.output())


def _has_room(target: Target, contexts: int) -> bool:
    memory = got(target.device.memory)
    is_roomy = memory is not None and memory.free > contexts * _ROOM_FOR_ONE
    return is_roomy and got(target.gpu.compute_mode) != COMPUTE_EXCLUSIVE


def _reason(output: str) -> str | None:
    """A compiler, or a framework that falls back to the CPU, prints why."""
    known = [one.quote.text for one in messages_in(output) if CATALOG[one.kind].fault]
    errors = re.findall(r"^.*(?:[Ee]rror|RuntimeWarning): .*", output, re.M)
    return next((line.strip()[:300] for line in (*known, *errors)), None)


def _complaint(output: str) -> str | None:
    """An extension may print why it cannot work, and import all the same."""
    told = (one.quote.text for one in messages_in(output) if one.kind in _COMPLAINTS)
    return next((text for text in told if "image Python" not in text), None)
