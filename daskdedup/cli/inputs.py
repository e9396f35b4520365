"""The flags that say how to read the input."""

from dataclasses import dataclass, replace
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
    click.option("--image", metavar="COLUMN", help="The column of images: their bytes or paths."),
    click.option("--video", metavar="COLUMN", help="The column of clips: their bytes or paths."),
    click.option("--frames", type=int, metavar="N", help="The frames to take of a clip, if not 8."),
    click.option(
        "--model", metavar="NAME", help="minhash, dinov2-copies, or a Hugging Face model or folder."
    ),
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
_RAW_FLAGS = ("text", "model", "batch_size", "long", "roles", "image", "video", "frames")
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


def take_input(flags: dict[str, Any], inputs: tuple[str, ...], every: bool = False) -> "Pipeline":
    """Start a pipeline with the input's flags, which are taken out of `flags`.

    With `every`, a folder's rows are all the images that Pillow can open, whatever the model.
    """
    from daskdedup.formats.raw import looks_raw
    from daskdedup.paths import absolute
    from daskdedup.pipeline.start import read

    own = {name: flags.pop(name) for name in _FLAGS}
    vectors, raw = own.pop("vectors"), {name: own.pop(name) for name in _RAW_FLAGS}
    asked = any(value not in (None, ()) for name, value in raw.items() if name != "batch_size")
    if asked and vectors is not None:
        raise InputError("--vectors reads embeddings, and --text and --model make them: give one")
    if asked or (vectors is None and looks_raw([absolute(path) for path in inputs])):
        pipeline = raw_input(inputs, **own, **raw)
        recipe = pipeline._input.recipe
        recipe = replace(recipe, every=True) if recipe and every else recipe
        return replace(pipeline, _input=replace(pipeline._input, recipe=recipe))
    if raw["batch_size"] is not None:
        raise InputError("--batch-size is for embedding: also give --text, --image or --model")
    pipeline = read(inputs, vectors=vectors, **own)
    return replace(pipeline, _input=replace(pipeline._input, or_media=True))
