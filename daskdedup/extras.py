"""What to tell a user who lacks an optional package.

daskdedup is on no package index, where its name could be a stranger's. So no command here asks
for it by name.
"""

import contextlib

# The package behind each common kind of URL.
_FILESYSTEMS = {
    protocol: package
    for package, protocols in {
        "s3fs": ("s3", "s3a"),
        "gcsfs": ("gs", "gcs"),
        "adlfs": ("abfs", "abfss", "az"),
        "huggingface_hub": ("hf",),
        "aiohttp requests": ("http", "https"),
        "paramiko": ("sftp", "ssh"),
    }.items()
    for protocol in protocols
}


def how_to_install(extra: str) -> str:
    """The commands that add an extra, with the checkout at hand and without. "cuda" is either."""
    if extra == "cuda":
        older = " or ".join(filter(None, ['".[cuda12]"', _packages("cuda12")]))
        return f"{how_to_install('cuda13')} (for CUDA 12, {older})"
    advice = f'run pip install ".[{extra}]" in the daskdedup checkout'
    packages = _packages(extra)
    return f"{advice}, or anywhere pip install {packages}" if packages else advice


def _packages(extra: str) -> str:
    return " ".join(f'"{package}"' for package in _requirements(extra))


def _requirements(extra: str) -> list[str]:
    """As installed; none where the package is only on the import path."""
    import importlib.metadata  # As slow to load as click, and every command imports this module.

    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        listed = (line.partition(";") for line in importlib.metadata.requires("daskdedup") or ())
        return [
            package.strip()
            for package, _, marker in listed
            if marker.replace('"', "'").strip() == f"extra == '{extra}'"
        ]
    return []


def unknown_filesystem(url: str, error: Exception) -> str:
    """The message for a URL that fsspec failed to open with `error`.

    >>> unknown_filesystem("s3://bucket/run", ImportError())
    's3://bucket/run needs a package that is not installed: run pip install s3fs'
    """
    package = _FILESYSTEMS.get(url.partition("://")[0])
    if package and isinstance(error, ImportError):
        return f"{url} needs a package that is not installed: run pip install {package}"
    return f"{url}: {error}"
