"""Writing a file so that a crash leaves the old one or the new, whole."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO


def check_regular(path: "str | os.PathLike[str]", mode: int) -> None:
    if not stat.S_ISREG(mode):
        raise (IsADirectoryError if stat.S_ISDIR(mode) else OSError)(f"{os.fsdecode(path)} is not a regular file")


@contextlib.contextmanager
def replacing(path: "str | os.PathLike[str]") -> Iterator[BinaryIO]:
    """Gives a new file beside `path`, and on success syncs it and renames it over `path`, or over a link's target."""
    target = os.path.realpath(os.fsdecode(path))
    folder, name = os.path.split(target)
    try:
        old: os.stat_result | None = os.stat(target)
    except FileNotFoundError:
        old = None
    if os.fsdecode(path).endswith(os.sep):  # realpath drops it
        raise IsADirectoryError(f"{os.fsdecode(path)} names a folder, but a file's name is needed")
    if old is not None:
        check_regular(path, old.st_mode)
    temporary = os.path.join(folder, f".{name[:48]}.{os.urandom(6).hex()}.tmp")
    try:
        descriptor = os.open(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fsdecode(path)) from None
    try:
        with open(descriptor, "r+b") as file:
            if old is not None:
                for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):  # each where that is allowed
                    with contextlib.suppress(OSError):
                        os.fchown(descriptor, owner, group)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    with contextlib.suppress(OSError):  # some file systems cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
