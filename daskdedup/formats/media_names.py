"""What the name of a file says: that it is an image, a clip, or hidden."""

import os
import re

#: torchvision's list. Another would number the rows differently.
TORCHVISION = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
#: Images that torchvision passes over. Pillow opens some only with a plug-in.
OTHER_IMAGES = (
    *(".gif", ".avif", ".heic", ".heif", ".jfif", ".jpe", ".jp2", ".j2k", ".jxl", ".apng"),
    *(".pbm", ".pnm", ".ico", ".tga", ".psd", ".qoi", ".pcx", ".dds", ".dib", ".mpo"),
)
IMAGES = (*TORCHVISION, *OTHER_IMAGES)
CLIPS = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv", ".flv", ".ogv"),
    *(".3gp", ".mts", ".m2ts"),
)
_SUFFIXES = "|".join(suffix[1:] for suffix in (*IMAGES, *CLIPS))
#: A line of a list: a path, which may have spaces, and perhaps a label. Arrow reads this too.
ENTRY = rf'(?i)^\s*"?(?P<path>.*[^\s"]\.(?:{_SUFFIXES}))"?(?:[\s,;|]+"?(?P<label>[^"]*?)"?)?\s*$'
_LONGEST_ENTRY = 4096
# A vector or a sentence may follow a path too.
_LABEL = re.compile(r"[\w'()/&-]+(?: [\w'()/&-]+){0,5}|[\w.-]*")


def is_entry(line: str) -> bool:
    """Whether a line is a path and a label.

    >>> [is_entry(line) for line in ("clips/a b.mp4 3", "a.jpg,0.5,0.25", "Open a.jpg, then go.")]
    [True, False, False]
    """
    found = re.match(ENTRY, line) if len(line) < _LONGEST_ENTRY else None
    return found is not None and _LABEL.fullmatch(found["label"] or "") is not None


def kind_of(name: str) -> str | None:
    """What a file's name says that it is: an "image", a "video" or neither."""
    lower = name.lower()
    return "image" if lower.endswith(IMAGES) else "video" if lower.endswith(CLIPS) else None


def is_hidden_folder(name: str) -> bool:
    return name == "__MACOSX" or (name.startswith(".") and name not in (".", ".."))


def is_hidden(path: str) -> bool:
    """Whether a relative path is a system's or a tool's litter, and none of the user's data.

    >>> [is_hidden(path) for path in ("cats/._a.jpg", ".ipynb_checkpoints/a.jpg", "./a.jpg")]
    [True, True, False]
    """
    *folders, name = path.split("/")
    return name.startswith("._") or any(map(is_hidden_folder, folders))


def spelled(name: str) -> str:
    """A file name that is not UTF-8, as its id spells it."""
    return os.fsencode(name).decode(errors="backslashreplace")
