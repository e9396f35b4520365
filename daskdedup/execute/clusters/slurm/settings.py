"""The SLURM file: `jobs`, `gpus`, `driver` and the keywords of dask-jobqueue's `SLURMCluster`."""

import difflib
import functools
import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dask.config
import yaml
from dask_jobqueue.core import Job
from dask_jobqueue.slurm import SLURMJob
from distributed import Security

from daskdedup.arguments import require_whole
from daskdedup.errors import InputError
from daskdedup.execute.clusters.dashboard import PRIVATE_ADDRESS
from daskdedup.execute.clusters.slurm import directives
from daskdedup.execute.resources import CUDA_BYTES, Resources, gpu_threads, memory_bytes
from daskdedup.kernels.backend import backend

Given = str | os.PathLike[str] | Mapping[str, Any]

_OWN = {"jobs", "gpus", "driver"}
_CLUSTER = {"name", "scheduler_options", "scheduler_cls", "silence_logs", "n_workers"}
_SCHEDULER = {"host", "dashboard_address"}
# dask-jobqueue has no public list of a job's keywords, and its clusters pass on any.
_JOB = {
    *inspect.signature(Job.__init__).parameters,
    *inspect.signature(SLURMJob.__init__).parameters,
    "shared_temp_directory",
} - {"self", "scheduler", "name", "base_class_kwargs"}
_LISTS = ("job_extra_directives", "job_script_prologue", "worker_extra_args", "job_directives_skip")
_RENAMED = dict(zip(("job_extra", "env_extra", "extra", "header_skip"), _LISTS, strict=True))
_RENAMED["project"] = "account"
_LINES = ("queue", "account", "walltime", "job_name", "job_mem", "interface", "shebang", "python")
_FOLDERS = ("log_directory", "local_directory", "shared_temp_directory")
# What the driver's job asks for, unless `driver` says otherwise.
_DRIVER_SIZE = {"cores": 1, "memory": "4GB", "job_cpu": None, "job_mem": None}
# The option of sbatch that a keyword sets, and the variable that gives its default.
_OPTIONS = {
    "queue": ("partition", "SBATCH_PARTITION"),
    "account": ("account", "SBATCH_ACCOUNT"),
    "walltime": ("time", "SBATCH_TIMELIMIT"),
    "job_name": ("job-name", "SBATCH_JOB_NAME"),
}
_count = functools.partial(require_whole, kind=int)


@dataclass(frozen=True)
class Settings:
    """What the SLURM file asks for, checked.

    `job` and `driver` hold a job's keywords, with the defaults of Dask's configuration.
    """

    jobs: int
    gpus: int
    #: Workers in each job.
    processes: int
    job: Mapping[str, Any]
    driver: Mapping[str, Any]
    #: The options of sbatch that the driver's job does not take over from the workers'.
    workers_only: set[str]
    #: Keywords for `SLURMCluster` that no job sees.
    cluster: Mapping[str, Any]
    #: True asks for temporary keys.
    security: Security | bool

    def device(self, asked: str) -> str:
        """What workers are told. A job must not use a GPU of its node that it was not given."""
        if asked not in ("auto", "cuda"):
            backend(asked)
        elif not self.gpus:
            if asked == "cuda":
                raise InputError('device is cuda, and the jobs have no GPU: give them "gpus: 1"')
            return "cpu"
        return asked

    def resources(self, device: str) -> Resources:
        cores, memory = self.job["cores"], self.job["memory"] // self.processes
        threads = gpu_threads(cores, self.gpus) if self.gpus else max(1, cores // self.processes)
        reserved = CUDA_BYTES if self.gpus and device != "cpu" else 0
        return Resources(self.jobs * self.processes, threads, memory, reserved)


class _Loader(yaml.SafeLoader):
    """Reads 12:00:00 as text. YAML's own reading is 43200, which SLURM takes as minutes."""


def _integer(loader: Any, node: Any) -> Any:
    return node.value if ":" in node.value else loader.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _integer)


def load(given: Given) -> Settings:
    """Read and check a YAML file, or a mapping with the same keys."""
    if not isinstance(given, str | os.PathLike | Mapping):
        raise InputError(f"slurm is {given!r}: give the path of a YAML file, or a mapping")
    try:
        if isinstance(given, Mapping):
            return _settings(given)
        with open(os.path.expanduser(given), "rb") as file:
            return _settings(yaml.load(file, _Loader))
    except (OSError, yaml.YAMLError, InputError) as error:
        source = "the SLURM settings" if isinstance(given, Mapping) else os.fspath(given)
        raise InputError(f"{source}: {getattr(error, 'strerror', None) or error}") from None


def _keywords(name: str, given: Any, known: set[str]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise InputError(f'{name} must be lines of "key: value", such as "cores: 8"')
    keywords = {}
    for key, value in given.items():
        word = str(key).replace("-", "_")
        if word not in known:
            close = difflib.get_close_matches(word, known, 1)
            hint = f'did you mean "{close[0]}"?' if close else f"choose from {sorted(known)}"
            raise InputError(f'"{key}" is not a setting here: {hint}')
        if value is not None:
            keywords[_RENAMED.get(word, word)] = value
    return keywords


def _job(given: Mapping[str, Any]) -> dict[str, Any]:
    section = dask.config.get(f"jobqueue.{given.get('config_name', 'slurm')}", {})
    defaults = {key.replace("-", "_"): value for key, value in section.items()}
    job = {key: defaults[key] for key in _JOB - {*_RENAMED} if defaults.get(key) is not None}
    job.update({key: os.environ[name] for key, (_, name) in _OPTIONS.items() if os.getenv(name)})
    job.update(given)
    if "cores" not in job or "memory" not in job:
        raise InputError('give the size of a job, such as "cores: 8" and "memory: 64GB"')
    _count("cores", job["cores"], 1)
    _count("job_cpu", job.get("job_cpu") or 1, 1)
    job["memory"] = memory_bytes(job["memory"], "memory")
    for key in _LISTS:
        lines = job.get(key, [])
        lines = [lines] if isinstance(lines, str) else lines
        if not isinstance(lines, list | tuple) or any(isinstance(x, dict | list) for x in lines):
            raise InputError(f"{key} is {lines!r}: give a list of lines, each in quotes")
        job[key] = list(map(str, lines))
    early, job["job_script_prologue"] = directives.header(job["job_script_prologue"])
    job["job_extra_directives"] = directives.with_one_gres([*job["job_extra_directives"], *early])
    for key in (*_LINES, *_FOLDERS):
        if job.get(key) is not None:
            if isinstance(job[key], dict | list) or not str(job[key]).isprintable():
                raise InputError(f"{key} is {job[key]!r}: give one line of text")
            job[key] = str(job[key])
    if not job.get("nanny", True):
        raise InputError("nanny is false, and such workers outlive their jobs: leave it out")
    return job


def _security(given: Any, protocol: str | None) -> Security | bool:
    if isinstance(given, Mapping):
        try:
            given = Security(**given)
        except (TypeError, ValueError) as error:
            raise InputError(f"security: {error}") from None
    if not isinstance(given, Security | bool):
        raise InputError(f"security is {given!r}: give true, false or the keywords of Security")
    if protocol is not None and bool(given) != str(protocol).startswith(("tls", "wss")):
        raise InputError(f'protocol is {protocol!r}: give "security: {str(not given).lower()}" too')
    return given


def _workers_only(driver: Mapping[str, Any], job: Mapping[str, Any], gpus: bool) -> set[str]:
    """The options that would give the driver a worker's size or place, or undo its own settings."""
    names = {"cpus-per-task", "mem", "gres", "signal", "no-requeue", *directives.FOR_GPUS}
    names |= {option for key, (option, _) in _OPTIONS.items() if key in driver}
    if moved := "queue" in driver and driver["queue"] != job.get("queue"):
        names.add("reservation")
    return names | directives.FOR_NODES if gpus or moved else names


def _settings(given: Any) -> Settings:
    keywords = _keywords("the settings", given, _OWN | _CLUSTER | _SCHEDULER | _JOB)
    security = _security(keywords.pop("security", True), keywords.get("protocol"))
    own = {key: value for key, value in keywords.items() if key in _JOB}
    job = _job(own)

    lines = job["job_extra_directives"]
    asked = directives.gpus_asked(lines)
    gpus = _count("gpus", keywords.get("gpus", asked), 0)
    if 0 < asked < gpus:
        raise InputError(f"gpus is {gpus}, and the directives ask for {asked}: make them agree")
    processes = _count("processes", own.get("processes", gpus or job.get("processes", 1)), 1)
    if gpus and processes != gpus:
        raise InputError(f"processes is {processes}, and each GPU gets one worker: leave it out")
    workers = _count("n_workers", keywords.pop("n_workers", 1), 0)
    jobs = _count("jobs", keywords.get("jobs", -(-workers // processes) or 1), 1)

    differences = _keywords("driver", keywords.get("driver", {}), _JOB)
    workers_only = _workers_only(differences, job, bool(gpus or asked))
    inherited = {
        "job_extra_directives": directives.without(lines, workers_only),
        "job_script_prologue": job["job_script_prologue"],
    }
    driver = {**own, **_DRIVER_SIZE, **inherited, **differences}
    if gpus and not asked:
        job["job_extra_directives"] = directives.with_one_gres([*lines, f"--gres=gpu:{gpus}"])

    cluster = {key: value for key, value in keywords.items() if key in _CLUSTER}
    options = cluster.get("scheduler_options", dask.config.get("jobqueue.slurm.scheduler-options"))
    if not isinstance(options, Mapping):
        raise InputError(f'scheduler_options is {options!r}: give lines such as "host: login1"')
    short = {key: keywords[key] for key in _SCHEDULER & keywords.keys()}
    cluster["scheduler_options"] = {"dashboard_address": PRIVATE_ADDRESS, **options, **short}
    return Settings(jobs, gpus, processes, job, _job(driver), workers_only, cluster, security)
