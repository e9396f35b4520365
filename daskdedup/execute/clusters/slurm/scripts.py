"""Write the scripts of SLURM jobs, quoting each path so that no shell takes it apart."""

import hashlib
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dask_jobqueue.slurm import SLURMJob

from daskdedup.errors import InputError
from daskdedup.execute.clusters.dashboard import LOOPBACK, PRIVATE_ADDRESS
from daskdedup.execute.clusters.local import GPU_MONITOR, worker_config
from daskdedup.execute.clusters.slurm.settings import Settings
from daskdedup.store.folder import Folder

#: A worker's TLS files by Dask's name for each.
Keys = Mapping[str, str]
KEY_NAMES = ("ca_file", "cert", "key")

_DEFAULT_NAME = "dask-worker"
_VARIABLE = re.compile(r"(\$\w+|\$\{\w+\})")
# Written here or elsewhere in this package, and not by dask-jobqueue, which quotes nothing.
_OURS = ("log_directory", "shared_temp_directory", "job_script_prologue")


@dataclass(frozen=True)
class Places:
    """Local folders that every node sees: for the workers' script, their logs and their keys."""

    home: str
    logs: str
    keys: str

    @property
    def script(self) -> str:
        return f"{self.home}/worker.sh"

    def log(self, job: str) -> str:
        return f"{self.logs}/worker-{job}.log"


def folder_path(path: str) -> str:
    """A folder named in the settings, where ~ and variables are expanded."""
    return os.path.abspath(os.path.expanduser(os.path.expandvars(path)))


def places(settings: Settings, folder: Folder) -> Places:
    """Choose the folders for a run's SLURM files.

    They are the same for every driver of one run folder, so each finds what the last one left.
    """
    shared, logs = map(settings.job.get, ("shared_temp_directory", "log_directory"))
    path = os.path.realpath(folder.path) if folder.local else folder.path
    name = f"daskdedup-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}-{os.getuid()}"
    outside = f"{folder_path(shared or '~/.cache')}/{name}"
    # squeue prints the script's path on one line, and a backslash turns off the %j of a log's.
    plain = folder.local and path.isprintable() and "\\" not in path
    home = f"{folder.path}/slurm" if plain else outside
    return Places(home, folder_path(logs) if logs else home, f"{outside if shared else home}/keys")


def _output(log: str) -> str:
    """The option that sends a job's output to `log`, whose last "%j" is the job's number."""
    if "\\" in log or not log.isprintable():
        raise InputError(f"SLURM cannot write a log at {log!r}: set log_directory to a plain path")
    start, _, end = log.rpartition("%j")
    return "--output=" + shlex.quote(f"{start.replace('%', '%%')}%j{end}")


def python_command(job: Mapping[str, Any]) -> str:
    """How a job starts Python.

    A path is quoted; anything else is a command, such as "apptainer exec image.sif python".
    """
    python: str = job.get("python") or sys.executable
    return shlex.quote(python) if os.path.exists(python) else python


def _expanding(path: str) -> str:
    """Quote a path for the shell, except variables such as $TMPDIR, which only the job knows."""
    parts = _VARIABLE.split(re.sub("^~(?=/|$)", "$HOME", path))
    return "".join(f'"{p}"' if i % 2 else shlex.quote(p) for i, p in enumerate(parts) if p)


def _export(setting: str, value: object) -> str:
    return f"export DASK_{setting.replace('-', '_').replace('.', '__').upper()}={value}"


def _jobqueue(job: Mapping[str, Any], address: str = "", **changes: Any) -> Any:
    """dask-jobqueue's undocumented job class: its public cluster would start a scheduler."""
    keywords = {key: value for key, value in job.items() if key not in _OURS}
    return SLURMJob(address, **{**keywords, "processes": 1, **changes})  # type: ignore[no-untyped-call]


def assemble(
    job: Mapping[str, Any], log: str, body: Sequence[str], suffix: str = "", *directives: str
) -> str:
    """A script with dask-jobqueue's header, the user's prologue and `body`."""
    ours = _output(log), "--open-mode=append", *directives
    name = job.get("job_name", _DEFAULT_NAME)
    made = _jobqueue(
        job,
        job_name=shlex.quote(("daskdedup" if name == _DEFAULT_NAME else name) + suffix),
        job_extra_directives=[*ours, *job["job_extra_directives"]],
        job_directives_skip=["#SBATCH -e ", "#SBATCH -o ", *job["job_directives_skip"]],
    )
    return "\n".join([made.shebang, made.job_header, "", *job["job_script_prologue"], *body, ""])


def worker_script(
    settings: Settings, device: str, where: Places, address: str, keys: Keys, profile: bool = False
) -> str:
    """One job: a worker for each GPU, named after the job and the worker's place in it."""
    job, resources = settings.job, settings.resources(device)
    arguments = ["--no-dashboard", "--dashboard-address", PRIVATE_ADDRESS]
    placed = job.get("interface") or re.search("--(listen|interf)", str(job["worker_extra_args"]))
    if f"//{LOOPBACK}:" in address and not placed:
        # A worker listens on every interface unless told otherwise; this cluster needs none.
        arguments += ["--host", LOOPBACK]
    for name, path in keys.items():
        arguments += [f"--tls-{name.replace('_', '-')}", shlex.quote(path)]
    scratch, on_gpus = job.get("local_directory"), bool(settings.gpus) and device != "cpu"
    body = [
        _export(name, value)
        for name, value in worker_config(profile, on_gpus).items()
        if not name.startswith("distributed.scheduler.")
    ]
    if settings.gpus:
        body.append('gpus="${CUDA_VISIBLE_DEVICES:?SLURM gave this job no GPU},"')
    if on_gpus:
        # As on one machine, Dask must not monitor a divided card. Only the job knows if it has one.
        body.append(f'case "$gpus" in *MIG-*) {_export(GPU_MONITOR, False)} ;; esac')
    for index in range(settings.processes):
        worker = _jobqueue(
            job,
            shlex.quote(address),
            name=f'"$SLURM_JOB_ID-{index}"',
            cores=resources.threads,
            memory=resources.memory,
            python=python_command(job),
            local_directory=scratch and _expanding(scratch),
            worker_extra_args=[*arguments, *job["worker_extra_args"]],
        )
        own = f'CUDA_VISIBLE_DEVICES=$(echo "$gpus" | cut -d, -f{index + 1}) ' * bool(settings.gpus)
        body.append(f"{own}{worker.job_script().splitlines()[-1]} &")
    return assemble(job, where.log("%j"), [*body, "wait"])


def preview(settings: Settings, device: str, folder: Folder) -> str:
    """The workers' script, with a stand-in for the address of a scheduler that has not started."""
    where = places(settings, folder)
    keys = {name: f"{where.keys}/{name}.pem" for name in KEY_NAMES if settings.security}
    address = f"{'tls' if keys else 'tcp'}://SCHEDULER:PORT"
    return worker_script(settings, device, where, address, keys)
