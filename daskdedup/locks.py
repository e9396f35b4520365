"""Locks between processes. The kernel drops one when its holder dies, so none goes stale."""

import contextlib
import errno
import os
from collections.abc import Iterator

# How a file system says that it has no locks: Lustre without `flock`, NFS without its daemon.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def locked(path: str, wait: bool = True) -> Iterator[bool]:
    """Wait for the lock file `path`, and hold it. Yields False where there are no locks.

    Without `wait`, a lock that another holds raises BlockingIOError.

    The file stays: removing it would let two processes lock two files of one name.
    """
    import filelock  # Here, since it is slow to load and few runs lock anything.

    # Not `FileLock`: by version it empties the file, where staging leaves a note, or refuses one
    # that another user made in a shared folder.
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        try:
            held = filelock.lock_descriptor(descriptor, blocking=wait)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            held = False
        else:
            if not held:
                raise BlockingIOError(errno.EAGAIN, "another process holds the lock", path)
        yield held
    finally:
        os.close(descriptor)
