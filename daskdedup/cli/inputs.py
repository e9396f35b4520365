"""The flags that say how to read the input."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from daskdedup.pipeline.verbs import Pipeline

_Command = TypeVar("_Command", bound=Callable[..., Any])

_OPTIONS = (
    click.option("--vectors", metavar="COLUMN", help="The column of embeddings."),
    click.option("--ids", metavar="COLUMN", help="The column of ids."),
    click.option("--ids-file", metavar="FILE", help="One id a line, or a .npy file of ids."),
    click.option(
        "--on-invalid", default="error", help="NaN, zero or null rows: error, drop or keep."
    ),
)


def input_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def take_input(flags: dict[str, Any], inputs: tuple[str, ...]) -> "Pipeline":
    """Remove these flags from `flags`, and start a pipeline with them."""
    from daskdedup.pipeline.reading import read

    names = "vectors", "ids", "ids_file", "on_invalid"
    return read(inputs, **{name: flags.pop(name) for name in names})
