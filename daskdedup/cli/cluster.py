"""The flags that say where a command runs."""

import contextlib
import io
import json
from typing import Any, cast

import click
from click.core import ParameterSource

from daskdedup.cli.options import together
from daskdedup.errors import InputError
from daskdedup.execute.keywords import WhereKeywords

worker_options = together(
    click.option("--workers", type=int, metavar="N", help="Local worker processes."),
    click.option("--memory-limit", metavar="SIZE", help="Memory for each worker, such as 2GB."),
    click.option("--scheduler", "client", metavar="ADDRESS", help="Use this Dask scheduler."),
    click.option("--slurm", metavar="FILE.yaml", help="Run the workers as SLURM jobs."),
    click.option("--submit", is_flag=True, help="With --slurm: make this command a job, too."),
    click.option("--performance-report", metavar="FILE", help="Save Dask's report, as HTML."),
)
cluster_options = together(
    click.option("--device", default="auto", help="auto, cpu or cuda (one worker a GPU)."),
    worker_options,
)


def take_cluster(flags: dict[str, Any], out: str, dry_run: bool) -> WhereKeywords | None:
    """Take the cluster's flags out of `flags`, as keywords for `Pipeline.run` and `Pipeline.plan`.

    None means that the command has been handed on to run elsewhere.
    """
    names = [name for name in WhereKeywords.__annotations__ if name in flags]
    where = cast(WhereKeywords, {name: flags.pop(name) for name in names})
    submit = flags.pop("submit")
    if submit and where["slurm"] is None:
        raise InputError("--submit runs this command as a SLURM job: give --slurm FILE.yaml too")
    if where["slurm"] is None or not (submit or dry_run):
        return where

    from daskdedup.execute.clusters.choice import Where
    from daskdedup.execute.clusters.slurm import commands, driver, scripts
    from daskdedup.execute.clusters.slurm.settings import load
    from daskdedup.paths import absolute
    from daskdedup.store.folder import Folder

    context, settings = click.get_current_context(), load(where["slurm"])
    device, as_json = settings.device(Where(**where).device), context.params.get("as_json", False)
    if dry_run:
        shown = [driver.script(settings, _arguments(context))] if submit else []
        shown.append(scripts.preview(settings, device, Folder(absolute(out))))
        # With --json, standard output holds one object and nothing else.
        click.echo("\n".join(shown), err=as_json)
        return where
    if "dry_run" in context.params and context.command.callback is not None:
        # Bad input is refused now, and not after a wait in the queue.
        with contextlib.redirect_stdout(io.StringIO()):
            rehearsal = {**context.params, "submit": False, "dry_run": True, "as_json": False}
            context.command.callback(**{name: rehearsal[name] for name in context.params})
    job, cluster, log = driver.submit(settings, _arguments(context))
    place, stop = f" on cluster {cluster}" * bool(cluster), commands.how_to_cancel([job], cluster)
    text = f"Submitted the driver as SLURM job {job}{place}\n  log     {log}\n  stop    {stop}"
    click.echo(json.dumps({"job": int(job), "cluster": cluster, "log": log}) if as_json else text)
    return None


def _arguments(context: click.Context) -> list[str]:
    """The command as it was given, less the flags that keep it from running."""
    options: list[str] = []
    positions: list[str] = []
    for parameter in context.command.params:
        name = parameter.name or ""
        given = context.get_parameter_source(name) == ParameterSource.COMMANDLINE
        if not given or name in ("submit", "dry_run"):
            continue
        value = context.params[name]
        values = value if isinstance(value, tuple) else (value,)
        if not isinstance(parameter, click.Option):
            positions += map(str, values)
        elif parameter.is_flag:
            options.append((parameter.opts if value else parameter.secondary_opts)[0])
        else:
            options += [f"{max(parameter.opts, key=len)}={one}" for one in values]
    return [context.command.name or "", *options, "--", *positions]
