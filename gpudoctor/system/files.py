"""Writing a report to a file without ever leaving half of one."""

import errno
import os
import stat
from contextlib import suppress

from gpudoctor.model.errors import UsageError

_STREAMS = ("/dev/std", "/dev/fd/", "/proc/")


def check_writable(path: str, option: str = "--report") -> None:
    """Find a bad path before a long test, not after it."""
    try:
        os.stat(path)  # the kernel refuses to follow a link that another user planted in /tmp
    except FileNotFoundError:
        pass
    except OSError as error:
        raise UsageError(f"{option}: cannot write {path!r}: {error.strerror}") from None
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path) or path.endswith("/"):
        raise UsageError(f"{option}: {path!r} is a folder; name a file")
    if not os.path.exists(path) and not os.path.isdir(folder):
        raise UsageError(f"{option}: the folder {folder!r} does not exist")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise UsageError(f"{option}: no permission to write {path!r}")


def would_replace(path: str, other: str | int) -> bool:
    """Whether writing to `path` would lose `other`, which is a name or an open descriptor."""
    try:
        ours, theirs = os.stat(path), os.stat(other)
    except (OSError, ValueError):  # a history is made on its first use
        return isinstance(other, str) and os.path.realpath(path) == os.path.realpath(other)
    is_appended = path.startswith(_STREAMS) and other in (1, 2)
    return os.path.samestat(ours, theirs) and stat.S_ISREG(ours.st_mode) and not is_appended


def write_file(path: str, text: str | bytes) -> None:
    data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    # Devices, pipes and mounted files can be written, but not replaced.
    streams = path.startswith(_STREAMS)
    special = streams or path == "/dev/termination-log" or not os.path.isfile(path)
    if (special and os.path.exists(path)) or not _replace(os.path.realpath(path), data):
        with open(path, "ab" if streams else "wb") as file:
            file.write(data)


def _replace(target: str, data: bytes) -> bool:
    """False if the file may only be written in place."""
    draft = f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        with open(draft, "xb") as file:
            file.write(data)
        with suppress(FileNotFoundError):
            os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
        os.replace(draft, target)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        return False
    finally:
        with suppress(OSError):
            os.unlink(draft)
    return True
