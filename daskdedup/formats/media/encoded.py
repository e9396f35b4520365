"""An image or a clip that has not been decoded yet, wherever it lies."""

import contextlib
import errno
import hashlib
import io
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import xxhash

from daskdedup.errors import DaskdedupError, InputError
from daskdedup.formats.files import open_file
from daskdedup.paths import is_url

#: The column in which a run keeps each file's `fingerprint`.
FILE_HASH = "file_hash"
# What a decoder's seek gives where a header is damaged, and what a bad path gives.
_FAULTS_OF_THE_FILE = (None, errno.EINVAL, errno.ENAMETOOLONG, errno.ELOOP)
_BAD_PATHS = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)


class UnreadableError(InputError):
    """One item cannot be read, which makes its row invalid."""


@dataclass(frozen=True)
class Encoded:
    """A file's bytes, or else its path or URL. `name` is for messages.

    A `hidden` one is litter, such as macOS's `._a.jpg`, which is never read.
    """

    name: str
    content: bytes | str
    hidden: bool = False

    @contextlib.contextmanager
    def opened(self, what: str) -> Iterator[IO[bytes]]:
        """Its bytes as a file. A fault inside the block says that it cannot be read as `what`."""
        from PIL import UnidentifiedImageError

        try:
            if isinstance(self.content, bytes):
                yield io.BytesIO(self.content)
                return
            if not is_url(self.content) and not stat.S_ISREG(os.stat(self.content).st_mode):
                raise ValueError("it is no plain file")  # `open` would wait for a pipe.
            with open_file(self.content) as file:
                yield file
        except (DaskdedupError, MemoryError, ConnectionError, TimeoutError):
            raise
        except UnidentifiedImageError:
            raise UnreadableError(f"{self.name} is not an image that Pillow can read") from None
        except Exception as error:  # Decoders raise many kinds on a damaged file.
            lasting = getattr(error, "errno", None) in _FAULTS_OF_THE_FILE
            if isinstance(error, OSError) and not lasting and not isinstance(error, _BAD_PATHS):
                raise
            reason = getattr(error, "strerror", None) or error
            raise UnreadableError(f"{self.name} cannot be read as {what}: {reason}") from None


def fingerprint(file: Any) -> tuple[int, int]:
    """A signed 64-bit hash of an open file's bytes, and their number. It is left at its start."""
    digest: Any = hashlib.file_digest(file, xxhash.xxh3_64)
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return int.from_bytes(digest.digest(), signed=True), size
