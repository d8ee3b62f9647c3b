"""Atomic and durable replacement of a file."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

type FilePath = str | os.PathLike[str]


@contextmanager
def write_atomically(path: FilePath) -> Iterator[Path]:
    """Yield a temporary path to write to, which then atomically replaces `path` and is flushed to disk.

    A symbolic link is followed. An existing file keeps its mode and, where permitted, its owner, group and
    extended attributes. A device or a pipe is written to, not replaced.
    """
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "Is a directory, not a file", str(path))
    is_stream = os.path.exists(path) and not os.path.isfile(path)
    if not is_stream and not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such directory", str(target.parent))
    # The directory is private, and a new file in it gets the default mode, which `mkstemp` would not give.
    with tempfile.TemporaryDirectory(
        dir=None if is_stream else target.parent, prefix=".writing-"
    ) as directory:
        temporary = Path(directory) / Path(path).name
        yield temporary
        with temporary.open("r+b") as file:
            if is_stream:
                with open(path, "wb") as stream:
                    shutil.copyfileobj(file, stream)
                return
            with suppress(FileNotFoundError):
                _copy_permissions(target, temporary)
            os.fsync(file.fileno())
        os.replace(temporary, target)
    _flush_directory(target.parent)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Give `destination` the owner, group, mode and extended attributes of `source`, where permitted."""
    status = source.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):  # only root may change the owner
            with suppress(OSError):
                os.chown(destination, owner, group)
    with suppress(PermissionError):  # a file system without modes
        shutil.copystat(source, destination)  # with the access control list, and the old timestamps
    with suppress(PermissionError):
        os.utime(destination)  # the content is new


def _flush_directory(directory: Path) -> None:
    """Make a rename durable, where the platform and the file system can."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except PermissionError:  # Windows, or a directory that cannot be listed
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)
