"""Reading the job's standard error as it passes, as `explain` would."""

import threading

from gpudoctor.model.errors import UsageError
from gpudoctor.model.evidence import Evidence
from gpudoctor.watch.sources import source_of_stderr

_PATIENCE = 15.0


class JobOutput:
    def __init__(self) -> None:
        """`streams` are for the job."""
        self._source = source_of_stderr()
        self.streams = self._source.streams
        self._evidence: Evidence | None = None
        self._thread = threading.Thread(target=self._read, name="gpudoctor output", daemon=True)

    @property
    def unread(self) -> str:
        return self._source.unread

    def start(self) -> None:
        """Once the job has its streams."""
        self._thread.start()

    def finish(self) -> Evidence | None:
        """When it returns, all that the job wrote has been passed on."""
        self._source.end()
        self._thread.join(_PATIENCE)
        if self._thread.is_alive():
            self._source.unread = "it was still being passed on"
        return self._evidence

    def _read(self) -> None:
        from gpudoctor.logs.reader import Reader

        reader, blocks = Reader(), self._source.blocks()
        try:
            reader.read("stderr", blocks)
        except Exception as error:  # the job goes on, whatever happens here
            for _ in blocks:
                pass
            is_ours = not isinstance(error, UsageError)
            self._source.unread = f"gpudoctor itself failed: {error!r}" if is_ours else str(error)
        self._evidence = reader.evidence()
