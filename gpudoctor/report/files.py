"""Writing a report to a file without ever leaving half of one."""

import os
import stat
from contextlib import suppress

from gpudoctor.model.errors import UsageError


def check_writable(path: str) -> None:
    """Find a bad path before a long test, not after it."""
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path) or path.endswith("/"):
        raise UsageError(f"--report: {path!r} is a folder; name a file")
    if not os.path.exists(path) and not os.path.isdir(folder):
        raise UsageError(f"--report: the folder {folder!r} does not exist")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise UsageError(f"--report: no permission to write {path!r}")


def write_file(path: str, text: str) -> None:
    target = os.path.realpath(path)
    data, exists = text.encode(errors="backslashreplace"), os.path.exists(path)
    # Devices, pipes and /dev/termination-log's bind mount can be written but not replaced.
    special = exists and (not os.path.isfile(path) or path.startswith(("/dev/", "/proc/")))
    if special or not os.access(os.path.dirname(target), os.W_OK):
        with open(path, "ab" if path.startswith(("/dev/std", "/dev/fd/")) else "wb") as file:
            file.write(data)
        return
    draft = f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        with open(draft, "xb") as file:
            file.write(data)
        if exists:
            os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
        os.replace(draft, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
