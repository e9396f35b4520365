"""`daskdedup report`: write the page that shows what a run removed."""

import click

from daskdedup.cli.options import together

#: What to show of each row, here and in `explain`.
showing_options = together(
    click.option("--show", multiple=True, metavar="COLUMN", help="Show this column; repeatable."),
    click.option(
        "--dataset",
        multiple=True,
        metavar="SOURCE",
        help="The tables or the image folder behind a run that was given only vectors.",
    ),
)


@click.command()
@click.argument("run")
@click.option("--to", metavar="FILE.html", help="Where to write; RUN/report.html if left out.")
@showing_options
def report(run: str, to: str | None, show: tuple[str, ...], dataset: tuple[str, ...]) -> None:
    """Write one HTML page that shows what RUN removed, and print its path.

    The page opens offline. It holds samples of the data: texts, ids and thumbnails.
    """
    from daskdedup.report import write_report

    click.echo(write_report(run, to, show=show, dataset=dataset or None))
