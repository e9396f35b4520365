"""The flags that say where a command runs."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

_Command = TypeVar("_Command", bound=Callable[..., Any])

_OPTIONS = (
    click.option("--workers", type=int, metavar="N", help="Local worker processes."),
    click.option("--memory-limit", metavar="SIZE", help="Memory for each worker, such as 2GB."),
    click.option("--scheduler", "client", metavar="ADDRESS", help="Use this Dask scheduler."),
)


def cluster_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def take_cluster(flags: dict[str, Any], out: str, dry_run: bool) -> dict[str, Any] | None:
    """Remove these flags from `flags`, as keywords for `Pipeline.run` and `Pipeline.plan`.

    None means that the command has been handed on to run elsewhere.
    """
    return {name: flags.pop(name) for name in ("workers", "memory_limit", "client")}
