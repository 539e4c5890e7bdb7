"""Inter-process file locks, also on network file systems that lack native locking."""

import errno
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, lock_descriptor

# Reported by NFS without a lock daemon, Lustre without the flock option, and some SMB mounts.
_UNSUPPORTED_ERRNOS = {errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}
_MARKER_WRITE_TIMEOUT = 60.0  # seconds; includes the clock offset of a file server


def acquire_file_lock(path: Path, timeout: float = 0.0) -> BaseFileLock:
    """Acquire an exclusive lock on ``path`` and return it. Call its ``release`` to unlock.

    A native lock is released by the operating system when its process is killed. Without native
    locking, ``path`` is a marker file with the process ID, which the next process on the same
    host reclaims. After a crash on another host, the marker file must be deleted.

    Raises `filelock.Timeout`, a `TimeoutError`, if the lock is still held after ``timeout``
    seconds. A negative ``timeout`` waits indefinitely.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    is_native = _supports_native_locks(path.parent)
    if not is_native:
        _remove_empty_marker(path)
    lock = (FileLock if is_native else SoftFileLock)(path, timeout=timeout, thread_local=False)
    lock.acquire()
    return lock


def _remove_empty_marker(path: Path) -> None:
    """Remove the empty file that a native lock leaves, which has no process ID to check."""
    with suppress(FileNotFoundError):
        status = path.stat()
        if not status.st_size and time.time() - status.st_mtime > _MARKER_WRITE_TIMEOUT:
            path.unlink()


def _supports_native_locks(directory: Path) -> bool:
    # The prefix hides the probe, where it needs a name, from checks for an empty directory.
    with tempfile.TemporaryFile(prefix="._", dir=directory) as probe:
        try:
            lock_descriptor(probe.fileno(), blocking=False)
        except OSError as error:
            if error.errno not in _UNSUPPORTED_ERRNOS:
                raise
            return False
    return True
