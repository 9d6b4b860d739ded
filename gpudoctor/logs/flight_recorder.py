"""torch's flight-recorder dumps, one file for each rank."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress

from gpudoctor.collectives.dumps import Dumps
from gpudoctor.model.codec import ShapeError
from gpudoctor.model.errors import UsageError
from gpudoctor.model.job_replies import Dump
from gpudoctor.workers.client import Worker
from gpudoctor.workers.pool import WorkerPool
from gpudoctor.workers.remote import jobs_flight_recorder

LARGEST_DUMP = 64 << 20
_PATIENCE = 30.0


class DumpReader:
    def __init__(self) -> None:
        self._dumps = Dumps()
        self._pool = WorkerPool(float("inf"))
        self._worker: Worker | None = None

    def read(self, name: str, chunks: Iterator[bytes]) -> None:
        number = re.search(r"(\d{1,6})(?:\.[a-z]\w*)*$", name)
        if number is None:
            raise UsageError("it is a flight-recorder dump, whose name must end in its rank")
        if int(number[1]) in self._dumps.lines:
            raise UsageError(f"it is a second dump of rank {int(number[1])}; give one run's")
        with tempfile.TemporaryFile() as copy:  # it may come from an archive
            for chunk in chunks:
                if copy.write(chunk) and copy.tell() > LARGEST_DUMP:
                    limit = LARGEST_DUMP >> 20
                    raise UsageError(f"it is a flight-recorder dump of over {limit} MiB")
            copy.flush()
            dump = self._summary(f"/proc/{os.getpid()}/fd/{copy.fileno()}")
        self._dumps.add(int(number[1]), dump)

    def _summary(self, path: str) -> Dump:
        if not (self._worker and self._worker.alive):
            self._worker = self._pool.spawn("dumps")
        pending = self._worker.start(jobs_flight_recorder.read, path)
        dump = Dump(why="it is a flight-recorder dump that is damaged")
        if pending.wait(self._pool.within(_PATIENCE)) and pending.state == "done":
            with suppress(ShapeError):
                dump = pending.read_into(Dump())
        if dump.why:
            self._worker.kill()
            raise UsageError(dump.why)
        return dump

    def finish(self) -> Dumps:
        self._pool.close()
        return self._dumps
