"""Unpacking a tar file: all of it or an error, and nothing outside the folder given.

Python's tarfile only parses here. Its `extractall` takes a file cut between two members for a whole
one, and in older Pythons its filters are missing, or chains of links can lead them astray.
"""

import contextlib
import lzma
import os
import re
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from typing import IO, Self

from daskdedup.errors import InputError
from daskdedup.formats.compression import codec_of, decompressed

_READ_BYTES = 1 << 20
_BAD_CONTENT = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError)
# The name, size, checksum and type of a file or of its pax header, where the name has no prefix.
_USUAL_HEADER = re.compile(
    rb"(?s)(.{100}).{24}([0-7]{11})[\0 ].{12}([0-7]{6})\0.([0x]).{188}\0.{166}"
)


class _StrictMember(tarfile.TarInfo):
    """A header that ends the archive only if it is all zeros, not if it is missing or garbled."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        # Undocumented, but nothing public tells the true end from a header that was lost.
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"{error} at byte {archive.offset:,}") from None


class _BriefMember(_StrictMember):
    """Of a usual header, only the name, type and size, which is much quicker."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        usual = _USUAL_HEADER.fullmatch(buf)
        # The checksum counts its own eight bytes as spaces.
        if usual is None or int(usual[3], 8) != sum(buf) - sum(buf[148:156]) + 8 * ord(" "):
            return super().frombuf(buf, encoding, errors)
        member = cls(usual[1].partition(b"\0")[0].decode(encoding, errors))
        member.size, member.type = int(usual[2], 8), usual[4]
        return member


def open_tar(stream: IO[bytes], seeking: bool = False) -> tarfile.TarFile:
    """A plain tar that is read once through.

    With `seeking`, contents are passed over unread, and members may lack their modes and times.
    """
    if seeking:
        return tarfile.open(fileobj=stream, mode="r:", tarinfo=_BriefMember)
    return tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictMember)


def members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    while (member := tar.next()) is not None:
        # Undocumented, but the public way not to keep every header needs Python 3.13.
        tar.members.clear()  # type: ignore[attr-defined]
        yield member


def unpack(archive: str, folder: str) -> None:
    """Unpack a tar file, compressed or not, into an empty folder.

    Files keep their times and whether they can be run, but not their owners.
    """
    try:
        with open(archive, "rb", buffering=_READ_BYTES) as file:
            links = _write_members(archive, decompressed(file, codec_of(file)), folder)
        _write_links(archive, links, folder)
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        name = os.path.relpath(error.filename2 or error.filename, folder)
        raise _refused(archive, name, "is both a folder and a file or link") from None
    except (*_BAD_CONTENT, OSError) as error:
        if getattr(error, "errno", None):  # Decompressors raise OSError too, with no number.
            raise
        raise InputError(
            f"{archive} is cut short, damaged or not a tar file ({error}): copy it again"
        ) from None


def _refused(archive: str, name: str, reason: str) -> InputError:
    return InputError(f"{archive}: the member {name!r} {reason}: pack the archive without it")


def _inside(archive: str, name: str, folder: str) -> str:
    """A member's path. Like tar, this drops a leading slash."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise _refused(archive, name, "leads out of the target")
    return os.path.join(folder, *parts)


def _write_members(archive: str, stream: IO[bytes], folder: str) -> dict[str, str]:
    """Write all but the symbolic links, which are returned: so no write can follow one."""
    links: dict[str, str] = {}
    made = {folder}
    with open_tar(stream) as tar:
        for member in members(tar):
            path = _inside(archive, member.name, folder)
            if path == folder and not member.isdir():
                raise _refused(archive, member.name, "has no name")
            if (parent := path if member.isdir() else os.path.dirname(path)) not in made:
                os.makedirs(parent, exist_ok=True)
                made.add(parent)
            if member.isdir():
                continue
            original = _inside(archive, member.linkname, folder) if member.islnk() else None
            if original == path:  # tar's way of storing a file that was named twice
                continue
            links.pop(path, None)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)  # Of two members with one name, the later stands.
            if member.isreg():
                _write_file(tar, member, path)
            elif member.issym():
                links[path] = member.linkname
            elif original is None:
                raise _refused(archive, member.name, "is a device or a pipe")
            elif original in links:
                links[path] = links[original]
            elif os.path.isfile(original):
                os.link(original, path)
            else:
                raise _refused(archive, member.name, "links to a file that is not in the archive")
        # Reading to the end also has the decompressor verify its checksum. `fileobj` is
        # undocumented, but only it has the bytes that tarfile has read ahead.
        while rest := tar.fileobj.read(_READ_BYTES):
            if rest.count(0) < len(rest):
                raise tarfile.ReadError(f"more data follows an end mark at byte {tar.offset:,}")
    return links


def _write_file(tar: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> None:
    mode = 0o777 if member.mode & 0o100 else 0o666
    content = tar.extractfile(member)
    assert content is not None
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        shutil.copyfileobj(content, file)
    with contextlib.suppress(OverflowError, ValueError):
        os.utime(path, (member.mtime, member.mtime))


def _write_links(archive: str, links: dict[str, str], folder: str) -> None:
    # Every link's parent is a real folder by now. Where a link leads may depend on later ones.
    for path, destination in links.items():
        os.symlink(destination, path)
    real = os.path.realpath(folder)
    for path, destination in links.items():
        if os.path.commonpath([real, os.path.realpath(path)]) != real:
            name = os.path.relpath(path, folder)
            raise _refused(archive, name, f"links to {destination!r}, outside the target")
