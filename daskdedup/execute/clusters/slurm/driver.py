"""The driver as a SLURM job of its own, since login nodes end long processes."""

import os
import shlex
from collections.abc import Sequence

from daskdedup.errors import InputError
from daskdedup.execute.clusters.slurm import commands, directives
from daskdedup.execute.clusters.slurm.scripts import assemble, folder_path, python_command
from daskdedup.execute.clusters.slurm.settings import Settings

# SLURM ends a job by sending TERM to all of it, and the shell must outlast the driver's clean-up.
# USR1 comes shortly before the walltime. 137 is the status of a driver that was killed outright.
_SUPERVISOR = """\
trap : TERM
trap 'env -u SLURM_CLUSTERS scontrol requeue "$SLURM_JOB_ID"' USR1
for attempt in 1 2 3 4 5; do
    {command} &
    driver=$!
    while wait $driver; code=$?; kill -0 $driver 2>/dev/null; do :; done
    [ $code = 137 ] || break
done
exit $code"""


def _log(settings: Settings, job: str) -> str:
    return f"{folder_path(settings.driver.get('log_directory', '.'))}/daskdedup-{job}.log"


def script(settings: Settings, arguments: Sequence[str]) -> str:
    """A job that runs `daskdedup ARGUMENTS` until that ends of its own accord."""
    command = f"{python_command(settings.driver)} -m daskdedup {shlex.join(arguments)}"
    # The workers' jobs may have a use for the variables that this one is submitted without.
    exports = [f"export {name}={shlex.quote(os.environ[name])}" for name in _unset(settings)]
    return _assemble(settings, [*exports, _SUPERVISOR.format(command=command)])


def _assemble(settings: Settings, body: Sequence[str]) -> str:
    options = "--requeue", "--signal=B:USR1@60"
    return assemble(settings.driver, _log(settings, "%j"), body, "-driver", *options)


def _unset(settings: Settings) -> list[str]:
    lines = directives.header([_assemble(settings, [])])[0]
    return directives.overruled(lines, settings.workers_only)


def submit(settings: Settings, arguments: Sequence[str]) -> tuple[str, str | None, str]:
    """Queue that job; give its number, its cluster if one was asked for, and its log's path."""
    commands.require_slurm()
    logs = os.path.dirname(_log(settings, ""))
    os.makedirs(logs, exist_ok=True)
    if not os.access(logs, os.W_OK):
        raise InputError(f"the driver's log cannot be written in {logs}: set log_directory")
    try:
        job, cluster = commands.submit(text=script(settings, arguments), unset=_unset(settings))
    except commands.SlurmError as error:
        raise InputError(
            f'SLURM refused the driver\'s job, which "driver" in the settings describes:\n{error}'
        ) from None
    return job, cluster, _log(settings, job)
