"""Tar files: WebDataset's shards, and archives of image folders."""

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
#: The column of a sample's key.
KEY = "__key__"


def is_tar(path: str) -> bool:
    return path.lower().endswith(SUFFIXES)
