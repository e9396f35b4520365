"""`daskdedup dedup`."""

import json
from dataclasses import asdict
from typing import Any

import click

from daskdedup.cli.cluster import cluster_options, take_cluster
from daskdedup.cli.inputs import input_options, take_input


@click.command(context_settings={"show_default": True})
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--out", required=True, metavar="RUN", help="The run folder, or its URL.")
@click.option("--eps", default=0.05, help="Remove rows with a cosine above 1 - eps.")
@click.option(
    "--keep",
    default="hard",
    help="Which duplicate stays: hard, easy, random, first, or columns (quality:desc,date:asc).",
)
@click.option("--within", metavar="COLUMN", help="Compare only rows that agree in this column.")
@click.option("--seed", default=0, help="Seeds k-means, samples and the random priority.")
@click.option("--search", default="auto", help="auto, exact, probe or cluster.")
@click.option("--recall", default=0.99, help="The share of duplicates that probe must find.")
@click.option("--clusters", type=int, metavar="K", help="The k of k-means; chosen if left out.")
@click.option("--centroids", metavar="FILE.npy", help="Your own centroids, instead of k-means.")
@input_options
@cluster_options
@click.option("--dry-run", is_flag=True, help="Print the plan, and stop.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def dedup(
    inputs: tuple[str, ...],
    out: str,
    dry_run: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Find the duplicates in INPUT: .npy, Parquet or Zarr files, folders or globs.

    The same command resumes an interrupted run.
    """
    if (where := take_cluster(flags, out, dry_run)) is None:
        return
    pipeline = take_input(flags, inputs).dedup(**flags)
    if dry_run:
        from daskdedup.pipeline.driver import require_folder

        plan = pipeline.plan(**where)
        click.echo(json.dumps(asdict(plan)) if as_json else str(plan))
        require_folder(out, plan)
        return
    run = pipeline.run(out, **where)
    summary = run.summary
    for warning in summary["warnings"] if as_json else ():
        click.echo(f"warning: {warning}", err=True)
    click.echo(json.dumps(summary) if as_json else str(run))
