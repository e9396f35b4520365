"""Call SLURM's commands: sbatch, squeue and scancel."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection
from dataclasses import dataclass

from daskdedup.errors import DaskdedupError, InputError

_SECONDS = 120
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"),
}
# A user's defaults for these two commands would hide our jobs from us.
_FILTERS = ("SQUEUE_", "SCANCEL_")


class SlurmError(DaskdedupError):
    """A command failed; the message holds SLURM's words."""


@dataclass(frozen=True)
class Listed:
    """A job as squeue shows it."""

    state: str
    reason: str
    script: str

    @property
    def ended(self) -> bool:
        return self.state in _ENDED


def require_slurm() -> None:
    for program in ("sbatch", "squeue", "scancel"):
        if shutil.which(program) is None:
            raise InputError(f"{program} is not on PATH: run this on a SLURM cluster's login node")


def _call(
    program: str, cluster: str | None, *arguments: str, given: str = "", unset: Collection[str] = ()
) -> str:
    command = [program, *[f"--clusters={cluster}"] * bool(cluster), *arguments]
    hidden = {*unset, *(name for name in os.environ if name.startswith(_FILTERS))}
    try:
        done = subprocess.run(
            command,
            input=os.fsencode(given),
            capture_output=True,
            timeout=_SECONDS,
            env={name: text for name, text in os.environ.items() if name not in hidden},
            # Out of reach of Ctrl-C, which could leave a job submitted and its number unread.
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"{program}: {error}") from None
    if done.returncode:
        words = (done.stderr or done.stdout).decode(errors="replace").strip()
        raise SlurmError(words or f"{program} exited with {done.returncode}")
    return os.fsdecode(done.stdout)


def submit(
    path: str | None = None, text: str = "", cluster: str | None = None, unset: Collection[str] = ()
) -> tuple[str, str | None]:
    """Submit the script at `path`, or else `text`, without the variables `unset`.

    Gives the job's number, and the cluster that it has that number in, if one was asked for.
    """
    arguments = "--parsable", *([path] if path else [])
    printed = _call("sbatch", cluster, *arguments, given=text, unset=unset)
    # Sites add banners of their own.
    if not (jobs := re.findall(r"^(\d+)(?:;(\S+))?$", printed, re.MULTILINE)):
        raise SlurmError(f"sbatch printed no job number: {printed.strip()}")
    return jobs[-1][0], jobs[-1][1] or cluster


def listing(cluster: str | None) -> dict[str, Listed]:
    """This user's jobs by number, with those that ended in the last few minutes."""
    options = "--noheader", "--all", "--states=all", f"--user={os.getuid()}"
    lines = _call("squeue", cluster, *options, "--format=%i|%T|%r|%o").split("\n")
    rows = [line.split("|", 3) for line in lines]
    return {row[0]: Listed(*row[1:]) for row in rows if len(row) == 4}


def cancel(jobs: Collection[str], cluster: str | None) -> None:
    if jobs:
        _call("scancel", cluster, "--quiet", *jobs)


def how_to_cancel(jobs: Collection[str], cluster: str | None) -> str:
    """The command for a user to type."""
    return " ".join(["scancel", *[f"--clusters={cluster}"] * bool(cluster), *jobs])
