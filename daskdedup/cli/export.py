"""`daskdedup export`."""

import click


@click.command(context_settings={"show_default": True})
@click.argument("run")
@click.argument("output")
@click.option("--eps", type=float, help="Select at this eps, at most the run's own.")
@click.option("--rows", default="kept", help="kept, removed or all.")
def export(run: str, output: str, eps: float | None, rows: str) -> None:
    """Write RUN's decisions to OUTPUT.

    The suffix says the format: .parquet has a table with scores, .txt one id a line, and .npy
    row numbers.
    """
    from daskdedup.pipeline.run import open_run

    selection = open_run(run).select(eps)
    selection.export(output, rows=rows)
    click.echo(
        f"Wrote {output}: {rows} rows ({selection.kept:,} kept, {selection.removed:,} removed)"
    )
