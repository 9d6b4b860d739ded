"""Reading the job's standard error as `explain` would, and all its output for a NaN loss."""

import re
import threading
import time
from collections import deque
from collections.abc import Iterator

from gpudoctor.model.errors import UsageError
from gpudoctor.model.evidence import Evidence
from gpudoctor.watch.sources import Source, sources_of_output

_PATIENCE = 15.0
_NAN_LOSS = re.compile(rb"loss\w{0,20}[ '\":=(\t]{1,6}(?:is |tensor\()?-?nan\b", re.I)


class JobOutput:
    def __init__(self) -> None:
        """`streams` are for the job."""
        self._errors, self._rest = sources_of_output()
        self.streams, self.nan_loss = self._errors.streams | self._rest.streams, False
        self._evidence: Evidence | None = None
        self._threads = [
            threading.Thread(target=read, name="gpudoctor output", daemon=True)
            for read in (self._read, self._skim)
        ]

    @property
    def unread(self) -> str:
        return self._errors.unread or self._rest.unread

    def start(self) -> None:
        """Once the job has its streams."""
        for thread in self._threads:
            thread.start()

    def finish(self) -> Evidence | None:
        """When it returns, all that the job wrote has been passed on."""
        self._errors.end()
        self._rest.end()
        until = time.monotonic() + _PATIENCE
        for thread in self._threads:
            thread.join(until - time.monotonic())
            if thread.is_alive():
                self._errors.unread = "it was still being passed on"
        return self._evidence

    def _blocks(self, source: Source) -> Iterator[bytes]:
        tail = b""
        for block in source.blocks():
            text, tail = tail + block, block[-64:]
            if b"nan" in text.lower() and _NAN_LOSS.search(text):
                self.nan_loss = True
            yield block

    def _skim(self) -> None:
        """Binary data, such as frames for an encoder, passes faster without a copy."""
        is_binary = False
        for block in self._blocks(self._rest):
            if not is_binary and (is_binary := b"\0" in block):
                self._rest.end()
        if is_binary:
            self._rest.unread = ""

    def _read(self) -> None:
        from gpudoctor.logs.reader import Reader

        reader, blocks = Reader(), self._blocks(self._errors)
        try:
            reader.read("stderr", blocks)
        except Exception as error:  # the job goes on, whatever happens here
            deque(blocks, 0)
            is_ours = not isinstance(error, UsageError)
            self._errors.unread = f"gpudoctor itself failed: {error!r}" if is_ours else str(error)
        self._evidence = reader.evidence()
