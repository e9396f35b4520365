"""`daskdedup export`: write a run's decisions or its records."""

from typing import Any

import click

from daskdedup.cli.cluster import take_cluster, worker_options
from daskdedup.errors import InputError


class _Output(click.Argument):
    """The OUTPUT argument. Where it is missing, --dataset may have taken it for a source."""

    def process_value(self, ctx: click.Context, value: Any) -> Any:
        try:
            return super().process_value(ctx, value)
        except click.MissingParameter:
            if not any(ctx.params.get("dataset", ())):
                raise
            hint = "It goes before --dataset, which takes the next word as its SOURCE."
            raise click.MissingParameter(hint, ctx, self) from None


@click.command(context_settings={"show_default": True})
@click.argument("run")
@click.argument("output", cls=_Output)
@click.option(
    "--eps",
    type=float,
    multiple=True,
    help="Select at this eps, at most the run's own. Several give a boolean column each.",
)
@click.option("--count", type=int, metavar="N", help="Keep exactly this many rows.")
@click.option("--fraction", type=float, metavar="F", help="Keep exactly this share of the rows.")
@click.option("--rows", default="kept", help="kept, removed or all.")
@click.option("--columns", metavar="A,B", help="These columns, of the decisions or the source.")
@click.option(
    "--dataset",
    is_flag=False,
    flag_value="",
    multiple=True,
    metavar="[SOURCE]",
    help="Write the original records: those that the run read, or those in SOURCE.",
)
@click.option("--shards", type=int, metavar="N", help="How many WebDataset tars to write.")
@click.option("--copy", is_flag=True, help="Write a folder's images as real files, not as links.")
@worker_options
def export(
    run: str,
    output: str,
    eps: tuple[float, ...],
    count: int | None,
    fraction: float | None,
    rows: str,
    columns: str | None,
    dataset: tuple[str, ...],
    shards: int | None,
    copy: bool,
    **flags: Any,
) -> None:
    """Write RUN's decisions, or with --dataset its records, to OUTPUT.

    For decisions the suffix says the format: .parquet, .csv, .tsv and .jsonl have a table with
    scores, .txt one id a line, and .npy row numbers.

    Records keep their format: tables go to a file or a folder, images to a folder of links, and
    WebDataset tars to a folder of tars. The same command resumes an interrupted export.
    """
    from daskdedup.export.request import export as write
    from daskdedup.pipeline.run import open_run

    selection = open_run(run).select(eps[0] if eps else None, count=count, fraction=fraction)
    if flags["submit"] and not dataset:
        raise InputError("--submit has no use without --dataset: leave it out")
    if (where := take_cluster(flags, output, False)) is None:
        return
    source, several = [path for path in dataset if path] or bool(dataset), len(set(eps)) > 1
    written = write(
        selection._selected,
        output,
        rows,
        eps if several else None,
        columns,
        source,
        shards,
        True,
        where,
        copy,
    )
    click.echo(
        f"Wrote {output}: {written.count:,} {written.kind} "
        f"({selection.kept:,} kept, {selection.removed:,} removed)"
    )
