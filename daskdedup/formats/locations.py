"""Telling the path of a file, or a URL, from prose."""

import re

_MEDIA = (
    "jpe?g|png|gif|webp|bmp|tiff?|avif|heic|dcm|mp4|m4v|avi|mkv|mov|webm|mpe?g|wmv|flv|"
    "wav|mp3|flac|ogg|opus|m4a|pdf|docx?|np[yz]"
)
_ROOT = r"(?:[a-z]:[\\/]|[.~]{0,2}/|\\\\)"
_NAME = r"[\w.@%+=~()\[\]&#:-]+"
# Numbers, such as a count of frames and a class; or a few words after a separator.
_SET_OFF = r"(?:[\s,;|]+-?[0-9.]+)*|\s*[\t,;|]\s*\S+(?:\s+\S+){0,2}"
_LABEL = rf"(?:{_SET_OFF}|\s+\S+)"
_WORDS = r"(?:[\s,;|]+[^\s,;|]+){0,3}"
_FORMS = (
    # Chinese and Japanese have no spaces, so their punctuation ends a URL.
    rf"(?:[a-z][a-z0-9+]*://|www\.)[^\s\u3000-\u303f\uff00-\uffef]+{_LABEL}",
    rf"{_ROOT}?(?:{_NAME}[\\/])*{_NAME}\.(?a:[a-z][a-z0-9]{{0,6}}){_LABEL}",
    # With no suffix: from a root, or through two folders, or through one and before a number.
    rf"(?:{_ROOT}|{_NAME}[\\/])(?:{_NAME}[\\/])+(?:{_NAME})?{_LABEL}",
    rf"{_NAME}[\\/]{_NAME}(?:[\s,;|]+[0-9]+)+",
    # With spaces in it: from a root, or the name of an image, a video, a sound or a document.
    rf"{_ROOT}[^\n]+\.(?a:[a-z][a-z0-9]{{0,3}}){_LABEL}",
    rf"(?!.*://)(?:(?:\S+ )?[^\s\\/]*[\\/](?:\S+ ){{0,8}})?\S+\.(?:{_MEDIA}){_WORDS}",
    rf"(?!.*://)(?:\S+ ){{0,5}}\S+\.(?:{_MEDIA})(?:{_SET_OFF})",
)
_LOCATION = re.compile("|".join(_FORMS), re.IGNORECASE)
_LONGEST = 2048


def is_location(text: str) -> bool:
    """Whether a text is only a path or a URL, perhaps with a label after it.

    >>> [is_location(text) for text in ("clips/a.mp4 3", "See https://example.org for more.")]
    [True, False]
    """
    bare = text.strip().replace('"', "")
    worded = len(bare) <= _LONGEST and any(map(str.isalpha, bare))
    return worded and _LOCATION.fullmatch(bare) is not None
