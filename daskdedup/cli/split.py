"""`daskdedup split`: divide a run's rows into parts that share no duplicates."""

import json
from typing import Any

import click

from daskdedup.cli.cluster import cluster_options, take_cluster
from daskdedup.errors import InputError


def _sizes(text: str) -> dict[str, float]:
    terms = [term.rpartition("=") for term in text.split(",")]
    try:
        sizes = {name.strip(): float(share) for name, _, share in terms}
    except ValueError:
        sizes = {}
    if len(sizes) < len(terms) or "" in sizes:
        raise InputError(
            f"--sizes is {text!r}: give each name once with its share, "
            "such as train=0.9,validation=0.1"
        )
    return sizes


@click.command(context_settings={"show_default": True})
@click.argument("run")
@click.argument("output")
@click.option("--sizes", required=True, metavar="NAME=SHARE,...", help="Shares that add up to 1.")
@click.option("--eps", type=float, help="What counts as a duplicate. By default the run's own.")
@click.option("--seed", default=0, help="Another seed gives another split.")
@click.option("--stratify", metavar="COLUMN", help="Give each part its share of each label.")
@click.option("--no-duplicates", is_flag=True, help="Divide only the rows that the run kept.")
@click.option("--search", default="auto", help="auto, exact or probe.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@cluster_options
def split(
    run: str, output: str, sizes: str, no_duplicates: bool, as_json: bool, **flags: Any
) -> None:
    """Divide RUN's rows into parts, so that no row has a duplicate in another part.

    OUTPUT is a .parquet, .csv, .tsv or .jsonl file with the columns row, id and split. The split
    is null for a row in no part. The same command resumes an interrupted split.
    """
    from daskdedup.paths import absolute
    from daskdedup.pipeline.run import open_run
    from daskdedup.splitting.options import split_options
    from daskdedup.splitting.table import require_target

    opened, shares = open_run(run), _sizes(sizes)
    # Bad input is refused now, and not after the search or a wait in the queue.
    split_options(opened._result, shares, flags["eps"], flags["seed"], True, flags["search"])
    require_target(opened._result, absolute(output, "the output"))
    if (where := take_cluster(flags, output, False)) is None:
        return
    parts = opened.split(shares, duplicates=not no_duplicates, **flags, **where)
    parts.export(output)
    click.echo(json.dumps(parts.summary) if as_json else f"{parts}\nWrote {output}")
