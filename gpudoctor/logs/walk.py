"""The one way into files, folders and archives, however they are nested."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import NamedTuple

from gpudoctor.logs import archives
from gpudoctor.logs.input import Input, NotText
from gpudoctor.logs.limits import Budget, PastALimit
from gpudoctor.model.errors import UsageError

_DEEPEST = 10  # archives and compressions, one inside the other
_MOST_ENTRIES = 200_000  # in a folder, whether they are logs or not
# Programs and their manuals speak of errors that they have not met.
_NO_LOGS_INSIDE = re.compile(
    r"(?:^|/)(?:\.(?:git|hg|svn|ssh|gnupg|ipynb_checkpoints|\w+_cache)|__MACOSX|__pycache__"
    r"|(?:site|dist)-packages|node_modules)(?=/)"
)
_NO_LOG = re.compile(
    r"\.(?:pyc?|sh|sbatch|c|cc|cpp|cuh?|h|md|rst|ya?ml|toml|pth?|ckpt|safetensors|bin|np[yz]"
    r"|whl|jar|jpe?g|png|wav|parquet|command\.run)$|(?:^|/)\.(?:\w+_history|env|\w+rc|_[^/]+)$"
)


class PassedOver(NamedTuple):
    name: str
    why: str = ""  # empty if it is no log, so that nothing is lost with it


class Walk:
    def __init__(self, read: Callable[[str, Input], None]) -> None:
        """`read` is given each file that is no archive, unpacked."""
        self._read, self._budget = read, Budget()
        self._seen: set[tuple[int, int]] = set()
        self.passed_over: list[PassedOver] = []
        self.cut_short: list[str] = []
        self.paths: list[str] = []  # the files that were found in folders
        self._files_read = 0

    def folder(self, path: str) -> None:
        with self._expecting_text():
            paths = sorted(self._paths_in(path), key=archives.in_natural_order)
            self._budget.count_files(len(paths))
            for name in paths:
                with self._as_a_member(name), open(name, "rb") as file:
                    self._file(name, file, depth=0)

    def file(self, name: str, file: BufferedReader, progress: Callable[[int], None]) -> None:
        """`progress` is told how many bytes have been unpacked."""
        with self._expecting_text():
            self._file(name, file, 0, progress)

    def _file(
        self,
        name: str,
        file: BufferedReader,
        depth: int,
        progress: Callable[[int], None] = lambda _: None,
    ) -> None:
        if depth > _DEEPEST:
            raise PastALimit(f"it has archives over {_DEEPEST} deep, one inside the other")
        if depth == 0:
            self._budget.begin(file)
        if file.seekable() and archives.is_a_zip(file.peek(8)):
            self._members(name, archives.files_in_zip(file, self._budget), depth)
            return
        source = Input(file, self._budget, progress)
        if archives.is_a_tar(source.start):
            self._budget.count_files(0, ahead=archives.count_ahead(file, source))
            self._members(name, archives.files_in_tar(source.unpacked, self._budget), depth)
        elif archives.is_a_zip(source.start):
            with archives.spooled(source.unpacked) as copy:
                self._members(name, archives.files_in_zip(copy, self._budget), depth)
        elif source.is_compressed_again:
            self._file(name, archives.as_a_file(source.unpacked), depth + 1)
        else:
            self._read(name, source)
            self._files_read += 1
        if source.cut_short:
            self.cut_short.append(name)

    def _members(self, archive: str, members: archives.Members, depth: int) -> None:
        for member, file in members:
            name = "/".join(filter(None, (archive, member)))
            if folder := _NO_LOGS_INSIDE.search(member):
                self.passed_over.append(PassedOver(name.removesuffix(member[folder.end() :])))
            elif file is None or _NO_LOG.search(member):
                self.passed_over.append(PassedOver(name))
            elif isinstance(file, OSError):
                self._cannot_read(name, file)
            else:
                with self._as_a_member(name):
                    self._file(name, file, depth + 1)

    def _paths_in(self, top: str) -> Iterator[str]:
        """Links are followed, and what several of them lead to is read once."""
        entries = 0
        self._is_new(os.stat(top))
        os.scandir(top).close()  # a folder that was named must be readable
        for parent, folders, names in os.walk(top, onerror=self._cannot_list, followlinks=True):
            entries += len(folders) + len(names)
            if entries > _MOST_ENTRIES:
                raise PastALimit(f"it holds over {_MOST_ENTRIES:,} files; name the logs")
            inside = (os.path.join(parent, name) for name in sorted(folders))
            folders[:] = [os.path.basename(path) for path in inside if self._may_hold_logs(path)]
            # A file keeps its own name where a link to it lies beside it.
            paths = sorted((os.path.join(parent, name) for name in names), key=os.path.islink)
            self.paths += paths
            yield from filter(self._may_be_a_log, paths)

    def _may_hold_logs(self, path: str) -> bool:
        if _NO_LOGS_INSIDE.match(f"{os.path.basename(path)}/"):
            self.passed_over.append(PassedOver(path))
            return False
        with self._as_a_member(path):
            return self._is_new(os.stat(path))
        return False

    def _may_be_a_log(self, path: str) -> bool:
        with self._as_a_member(path):
            if _NO_LOG.search(path) or not stat.S_ISREG((status := os.stat(path)).st_mode):
                raise NotText
            return self._is_new(status)
        return False

    def _is_new(self, status: os.stat_result) -> bool:
        known = len(self._seen)
        self._seen.add((status.st_dev, status.st_ino))
        return len(self._seen) > known

    def _cannot_list(self, error: OSError) -> None:
        self._cannot_read(error.filename, error)

    def _cannot_read(self, name: str, error: Exception) -> None:
        why = error.strerror if isinstance(error, OSError) else None
        self.passed_over.append(PassedOver(name, why or str(error)))

    @contextmanager
    def _as_a_member(self, name: str) -> Iterator[None]:
        """Note a file that cannot be read, and go on with the others."""
        try:
            yield
        except PastALimit:
            raise
        except NotText:
            self.passed_over.append(PassedOver(name))
        except (UsageError, OSError) as error:
            self._cannot_read(name, error)

    @contextmanager
    def _expecting_text(self) -> Iterator[None]:
        files, passed_over = self._files_read, len(self.passed_over)
        yield
        if self._files_read == files:
            reasons = [f"{name}: {why}" for name, why in self.passed_over[passed_over:] if why]
            raise UsageError("; ".join(["it holds no text that can be read", *reasons[-1:]]))
