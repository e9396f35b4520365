"""`daskdedup status`: show how far a run has come."""

import json

import click


@click.command()
@click.argument("run")
@click.option("--verify", is_flag=True, help="Check every chunk; exit with 1 if any is damaged.")
@click.option("--json", "as_json", is_flag=True, help="Print the status as JSON.")
def status(run: str, verify: bool, as_json: bool) -> int:
    """Show each stage of RUN, and while it runs its progress."""
    import msgspec

    from daskdedup.execute.progress.record import Record
    from daskdedup.results.result import open_result
    from daskdedup.results.status import status as read_status
    from daskdedup.results.summary import describe

    found = read_status(run, verify)
    if as_json:
        click.echo(json.dumps(found))
    else:
        owner = f" ({found['owner']})" if found["owner"] else ""
        click.echo(f"{run}: {found['state']}{owner}")
        for stage in found["stages"]:
            click.echo(f"  {stage['name']:<14}{stage['done']:,} of {stage['units']:,} units")
        if found["progress"]:
            click.echo(f"\n{msgspec.convert(found['progress'], Record)}")
        if "rows" in found:
            earlier = "" if found["state"] == "complete" else "The last finished result:\n"
            click.echo(f"\n{earlier}{describe(found, open_result(run).manifest.dedups)}")
        if verify and not found["damaged"]:
            click.echo("\nEvery chunk is whole.")
    for fault in found["damaged"] or ():
        click.echo(f"daskdedup: {fault}", err=True)
    return 1 if found["damaged"] else 0
