"""The flags that say how to read the input."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from daskdedup.cli.options import together
from daskdedup.errors import InputError

if TYPE_CHECKING:
    from daskdedup.pipeline.chain import Pipeline

raw_options = together(
    click.option("--ids", metavar="COLUMN", help="The column of ids."),
    click.option("--ids-file", metavar="FILE", help="One id a line, or a .npy file of ids."),
    click.option(
        "--text",
        multiple=True,
        metavar="COLUMN",
        help="The column of texts or chats, or a nested field such as doc.body; repeatable.",
    ),
    click.option("--model", metavar="NAME", help="minhash, or a Hugging Face model or folder."),
    click.option(
        "--long",
        metavar="WAY",
        help="whole (the default), or head: a long text counts only as far as the model reads.",
    ),
    click.option(
        "--roles", metavar="A,B", help="The turns of a chat that count, if not all but system."
    ),
    click.option("--batch-size", type=int, metavar="N", help="Items in one call of the model."),
    click.option("--dim", type=int, metavar="D", help="The width of a raw memmap or of a model."),
    click.option("--dtype", metavar="T", help="The type of a raw memmap or of a model's vectors."),
)
input_options = together(
    click.option("--vectors", metavar="COLUMN", help="The column of embeddings."),
    raw_options,
    click.option(
        "--on-invalid",
        default="error",
        help="NaN, zero, null or unreadable rows: error, drop or keep.",
    ),
)
_RAW_FLAGS = ("text", "model", "batch_size", "long", "roles")
_FLAGS = ("vectors", "ids", "ids_file", "dim", "dtype", "on_invalid", *_RAW_FLAGS)


@dataclass(frozen=True)
class _Named:
    """An argument, which is a path or a URL whatever it looks like."""

    path: str

    def __fspath__(self) -> str:
        return self.path


def raw_input(inputs: tuple[str, ...], **flags: Any) -> "Pipeline":
    from daskdedup.pipeline.start import embed

    return embed([_Named(path) for path in inputs], **flags)


def take_input(flags: dict[str, Any], inputs: tuple[str, ...]) -> "Pipeline":
    """Start a pipeline with the input's flags, which are taken out of `flags`."""
    from daskdedup.formats.raw import looks_raw
    from daskdedup.paths import absolute
    from daskdedup.pipeline.start import read

    own = {name: flags.pop(name) for name in _FLAGS}
    vectors, raw = own.pop("vectors"), {name: own.pop(name) for name in _RAW_FLAGS}
    asked = raw["text"] or any(raw[name] is not None for name in ("model", "long", "roles"))
    if asked and vectors is not None:
        raise InputError("--vectors reads embeddings, and --text and --model make them: give one")
    if asked or (vectors is None and looks_raw([absolute(path) for path in inputs])):
        return raw_input(inputs, **own, **raw)
    if raw["batch_size"] is not None:
        raise InputError("--batch-size is for embedding: also give --text or --model")
    return read(inputs, vectors=vectors, **own)
