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


def _call(*command: str, given: str = "") -> str:
    try:
        done = subprocess.run(
            command,
            input=os.fsencode(given),
            capture_output=True,
            timeout=_SECONDS,
            env={name: text for name, text in os.environ.items() if not name.startswith(_FILTERS)},
            # Out of reach of Ctrl-C, which could leave a job submitted and its number unread.
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"{command[0]}: {error}") from None
    if done.returncode:
        words = (done.stderr or done.stdout).decode(errors="replace").strip()
        raise SlurmError(words or f"{command[0]} exited with {done.returncode}")
    return os.fsdecode(done.stdout)


def submit(path: str | None = None, text: str = "") -> str:
    """Submit the script at `path`, or else `text`, and give the job's number."""
    printed = _call("sbatch", "--parsable", *([path] if path else []), given=text)
    # Sites add banners of their own.
    if not (numbers := re.findall(r"^(\d+)(?:;\S+)?$", printed, re.MULTILINE)):
        raise SlurmError(f"sbatch printed no job number: {printed.strip()}")
    return str(numbers[-1])


def listing() -> dict[str, Listed]:
    """This user's jobs by number, with those that ended in the last few minutes."""
    options = "--noheader", "--all", "--states=all", f"--user={os.getuid()}"
    lines = _call("squeue", *options, "--format=%i|%T|%r|%o").split("\n")
    rows = [line.split("|", 3) for line in lines]
    return {row[0]: Listed(*row[1:]) for row in rows if len(row) == 4}


def cancel(jobs: Collection[str]) -> None:
    if jobs:
        _call("scancel", "--quiet", *jobs)
