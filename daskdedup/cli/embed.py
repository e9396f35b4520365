"""`daskdedup embed`: turn texts or images into a store of vectors."""

import json
from typing import Any

import click

from daskdedup.cli.cluster import cluster_options, take_cluster
from daskdedup.cli.inputs import raw_input, raw_options
from daskdedup.errors import warn


@click.command(context_settings={"show_default": True})
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("--out", required=True, metavar="STORE.zarr", help="The store, or its URL.")
@raw_options
@cluster_options
@click.option("--dry-run", is_flag=True, help="Check the input and the model, and stop.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def embed(sources: tuple[str, ...], out: str, dry_run: bool, as_json: bool, **flags: Any) -> None:
    """Embed SOURCE: a folder of images or clips, tars, Parquet, JSON Lines, CSV or plain lines.

    The store is an input for dedup. The same command resumes an interrupted run.
    """
    if (where := take_cluster(flags, out, dry_run)) is None:
        return
    from daskdedup.embedding.write_store import write_store
    from daskdedup.execute.clusters.choice import Where

    summary = write_store(raw_input(sources, **flags)._input, out, Where(**where), dry_run)
    for warning in summary.get("warnings", ()):
        warn(warning, line=True)
    click.echo(json.dumps(summary) if as_json else _describe(summary))


def _describe(summary: dict[str, Any]) -> str:
    lines = [
        ("store", summary["store"]),
        ("rows", f"{summary['rows']:,} x {summary['width']} {summary['dtype']}"),
        ("model", summary["model"]),
        *((name, f"{summary[name]:,}") for name in ("invalid", "truncated") if summary.get(name)),
    ]
    if "seconds" in summary:
        lines.append(("seconds", f"{summary['seconds']['total']:.1f}"))
    return "\n".join(f"{name:<11}{value}" for name, value in lines)
