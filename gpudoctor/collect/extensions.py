"""Whether the compiled extensions of the job's interpreter import."""

from gpudoctor.catalog.matching import messages_in
from gpudoctor.collect.session import Session, in_parallel
from gpudoctor.model.gpu import Target
from gpudoctor.model.torch_build import Extension, TorchBuild
from gpudoctor.workers.client import PendingCall, Worker
from gpudoctor.workers.remote import torch_extension

_COMPLAINTS = ("extension-unfit", "extension-skipped", "toolkit-missing", "mixed-libraries")


class Extensions:
    def __init__(self, session: Session, build: TorchBuild, names: list[str]) -> None:
        """Each worker imports torch while the GPUs are tested."""
        self._session, self._build = session, build
        build.extensions = list(map(Extension, names))
        self._workers = {
            name: session.pool.spawn("extension", python=build.python) for name in names
        }
        self._prepared: dict[str, PendingCall[Extension]] = {
            name: worker.start(torch_extension.prepare) for name, worker in self._workers.items()
        }

    def load(self, idle: list[Target]) -> None:
        """Some start CUDA as they are imported, so they see one idle device, or else none."""
        visible = "".join(target.device.uuid or "" for target in idle[:1])
        if self._build.can_try:
            in_parallel(lambda extension: self._load(extension, visible), self._build.extensions)
        self._session.pool.kill(*self._workers.values())

    def _load(self, extension: Extension, visible: str) -> None:
        worker = self._workers[extension.name]
        self._prepared[extension.name].wait(self._session.pool.deadline)
        loading = worker.start(torch_extension.load, extension.name, visible)
        if crash := self._session.crash_of(loading, extension):
            extension.crashed, extension.error = True, crash
        if visible and extension.imported:  # without a GPU, bitsandbytes always complains
            extension.error = _complaint(worker)


def _complaint(worker: Worker) -> str | None:
    """xFormers and bitsandbytes print why they cannot work, and import all the same."""
    told = (one for one in messages_in(worker.output()) if one.kind in _COMPLAINTS)
    return next(
        (message.quote.text for message in told if "image Python" not in message.quote.text), None
    )
