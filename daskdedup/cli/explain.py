"""`daskdedup explain`: say why some rows stay or go."""

import json

import click

from daskdedup.cli.report import showing_options
from daskdedup.errors import say


@click.command()
@click.argument("run")
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--eps", type=float, help="Decide at this eps, at most the run's own.")
@showing_options
@click.option("--json", "as_json", is_flag=True, help="Print a list, with an entry for each row.")
def explain(
    run: str,
    ids: tuple[str, ...],
    eps: float | None,
    show: tuple[str, ...],
    dataset: tuple[str, ...],
    as_json: bool,
) -> None:
    """Say whether RUN keeps the rows with these ids, why, and which row stays in their place.

    For a run without ids, give row numbers. Put -- before an id that starts with a dash.
    """
    from daskdedup.report.explain import explain as look_up
    from daskdedup.results.result import open_result
    from daskdedup.results.selected import select

    found = look_up(select(open_result(run), eps), ids, show, dataset or None)
    click.echo(json.dumps(found.as_data()) if as_json else str(found))
    for note in found.notes:
        say(note)
