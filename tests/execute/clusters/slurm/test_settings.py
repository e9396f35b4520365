import re
import signal
import subprocess
import sys
from pathlib import Path

import dask.config
import pytest

from daskdedup import InputError
from daskdedup.execute.clusters.slurm import driver
from daskdedup.execute.clusters.slurm.scripts import preview
from daskdedup.execute.clusters.slurm.settings import load
from daskdedup.execute.resources import CUDA_BYTES, Resources
from daskdedup.store.folder import Folder

SIZE = {"cores": 8, "memory": "16GB"}


def written(tmp_path, text):
    (tmp_path / "cluster.yaml").write_text(text)
    return tmp_path / "cluster.yaml"


def test_the_recipes_file_gives_gpu_workers_and_a_driver_with_no_gpu():
    settings = load(Path(__file__).parents[4] / "recipes" / "slurm" / "cluster.yaml")
    assert settings.resources("auto") == Resources(8, 4, 64 * 10**9, CUDA_BYTES)
    assert settings.job["job_extra_directives"] == ["--gres=gpu:1"]
    assert (settings.driver["queue"], settings.driver["job_extra_directives"]) == ("cpu", [])
    assert settings.security is True


@pytest.mark.parametrize(
    ("given", "device", "expected"),
    [
        ({}, "auto", (1, 8, 16)),
        ({"jobs": 3, "processes": 2}, "auto", (6, 4, 8)),
        ({"n_workers": 5, "processes": 2}, "auto", (6, 4, 8)),
        ({"jobs": 3, "gpus": 2}, "auto", (6, 4, 8)),
        ({"gpus": 3, "memory": "24GB"}, "cuda", (3, 3, 8)),
        ({"jobs": 3, "gpus": 2}, "cpu", (6, 4, 8)),
    ],
)
def test_a_jobs_cores_and_memory_are_shared_among_its_workers(given, device, expected):
    workers, threads, gigabytes = expected
    found = load({**SIZE, **given}).resources(device)
    assert (found.workers, found.threads, found.memory) == (workers, threads, gigabytes * 10**9)


@pytest.mark.parametrize(
    ("directive", "gpus"),
    [
        ("--gres=gpu", 1),
        ("--gres=gpu:4", 4),
        ("--gres=gpu:a100:2", 2),
        ("--gres=gpu:3090:2", 2),
        ("--gres=gpu:1g.10gb", 1),
        ("--gres=tmp:20,gpu:2", 2),
        ("--gpus-per-node=h100:8", 8),
        ("--gpus 2", 2),
        ("-G2", 2),
        ("--gres gpu:a100:1,gpu:v100:2", 3),
        ("--gres='gres/gpu:2'", 2),
        ("--gpus-per-n=2", 2),
        ("--tres-per-task=cpu=4,gres/gpu=2", 2),
        ("--gpu-bind=closest", 0),
        ("--comment='not --gres=gpu:2'", 0),
        ("--qos=long # --gpus=2", 0),
        ("--qos=gpu", 0),
        ("--comment=team-G7", 0),
    ],
)
def test_gpus_asked_for_in_a_directive_are_counted_and_not_asked_for_twice(directive, gpus):
    settings = load({**SIZE, "job_extra_directives": [directive, "--nice"]})
    assert settings.gpus == gpus
    assert settings.job["job_extra_directives"] == [directive, "--nice"]
    assert (directive in settings.driver["job_extra_directives"]) == (
        not gpus and not directive.startswith("--gpu")
    )


@pytest.mark.parametrize(
    ("given", "gres", "gpus"),
    [
        ({"gpus": 2, "job_extra_directives": ["--gres=tmp:9"]}, "tmp:9,gpu:2", 2),
        ({"gpus": 1, "job_extra_directives": ["--gres=gpumem:20g"]}, "gpumem:20g,gpu:1", 1),
        ({"gpus": 1, "job_extra_directives": ["--gres=none"]}, "gpu:1", 1),
        ({"job_extra_directives": ["--gres=gpu:a:2", "--nice --gres tmp:9"]}, "gpu:a:2,tmp:9", 2),
        ({"job_extra_directives": ["--gres=gpu:4,tmp:9", "--gres=gpu:a:2"]}, "tmp:9,gpu:a:2", 2),
        ({"gpus": 1, "job_script_prologue": ["#SBATCH --gres=tmp:9", "true"]}, "tmp:9,gpu:1", 1),
    ],
)
def test_all_generic_resources_are_asked_for_in_one_option(given, gres, gpus):
    settings = load({**SIZE, **given})
    assert re.findall(r"--gres[= ](\S+)", preview(settings, "auto", Folder("/run"))) == [gres]
    assert settings.gpus == gpus
    assert "--gres" not in driver.script(settings, [])


@pytest.mark.parametrize(
    "option",
    [
        *("--constraint=a100", "--constraint 'a100|h100'", "--constr=a100", "-C a100", "-Ca100"),
        *("--prefer=h100", "--nodelist=gpu[1-4]", "-w gpu1", "--exclusive", "--mem-per-gpu=9G"),
        *("--gres-flags=enforce-binding", "--gpu-freq=high", "--mem=500G", "-c 64", "-t 10"),
    ],
)
def test_the_driver_does_not_inherit_what_suits_only_a_gpu_job(option):
    lines = [option, f"--mail-type=FAIL {option} -q long"]
    settings = load({**SIZE, "gpus": 1, "job_extra_directives": lines, "driver": {"walltime": 99}})
    assert settings.driver["job_extra_directives"] == ["--mail-type=FAIL -q long"]
    assert settings.job["job_extra_directives"] == [*lines, "--gres=gpu:1"]


def test_the_driver_of_cpu_jobs_keeps_their_choice_of_nodes_unless_it_has_its_own_queue():
    given = {**SIZE, "job_extra_directives": ["-C avx512", "--reservation=ours"]}
    assert load(given).driver["job_extra_directives"] == given["job_extra_directives"]
    assert load({**given, "driver": {"queue": "long"}}).driver["job_extra_directives"] == []


def test_exported_variables_come_between_the_settings_and_dasks_configuration(monkeypatch):
    monkeypatch.setenv("SBATCH_ACCOUNT", "exported")
    with dask.config.set({"jobqueue.slurm.account": "configured"}):
        assert load(SIZE).job["account"] == "exported"
        assert load({**SIZE, "account": "given"}).job["account"] == "given"


def test_a_walltime_without_quotes_stays_hours_minutes_and_seconds(tmp_path):
    settings = load(written(tmp_path, "cores: 2\nmemory: 4GB\nwalltime: 12:00:00"))
    assert settings.job["walltime"] == "12:00:00"


def test_dasks_own_configuration_gives_the_defaults():
    with dask.config.set({"jobqueue.slurm.account": "lab", "jobqueue.slurm.cores": 3}):
        settings = load({"memory": "4GB", "job-name": "mine"})
    assert [settings.job[key] for key in ("account", "cores", "job_name")] == ["lab", 3, "mine"]


def test_jobs_without_gpus_leave_those_of_their_node_alone():
    assert load(SIZE).device("auto") == "cpu"
    with pytest.raises(InputError, match="gpus: 1"):
        load(SIZE).device("cuda")
    with pytest.raises(InputError, match="'gpu': choose"):
        load(SIZE).device("gpu")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"waltime": "1:00"}, 'did you mean "walltime"'),
        ({"jobs": 0}, "jobs is 0"),
        ({"jobs": "many"}, "jobs is 'many'"),
        ({"gpus": -1}, "gpus is -1"),
        ({"cores": None}, "give the size of a job"),
        ({"memory": "lots"}, "memory is 'lots'"),
        ({"gpus": 2, "processes": 3}, "each GPU gets one worker"),
        ({"gpus": 2, "job_extra_directives": ["--gres=gpu:a100"]}, "the directives ask for 1"),
        ({"nanny": False}, "outlive their jobs"),
        ({"queue": "a\nb"}, "one line of text"),
        ({"job_extra_directives": [{"--gres=gpu": 1}]}, "each in quotes"),
        ({"protocol": "tcp://"}, "security: false"),
        ({"security": "yes please"}, "security is 'yes please'"),
        ({"security": {"key": "x"}}, "Unknown parameters"),
        ({"scheduler_options": "here"}, "scheduler_options is 'here'"),
        ({"driver": {"gpus": 1}}, '"gpus" is not a setting here'),
    ],
)
def test_bad_settings_are_refused_by_name(given, message):
    with pytest.raises(InputError, match=message):
        load({**SIZE, **given})


@pytest.mark.parametrize("text", ["", "- 1", "cores: [", "a: !!python/object/apply:os.getcwd []"])
def test_a_file_that_holds_no_settings_is_refused_by_its_name(tmp_path, text):
    with pytest.raises(InputError, match=r"cluster\.yaml: "):
        load(written(tmp_path, text))


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"none\.yaml: No such file"):
        load(tmp_path / "none.yaml")


def test_loading_leaves_ctrl_c_alone_and_works_off_the_main_thread():
    assert "dask_jobqueue" not in getattr(signal.getsignal(signal.SIGINT), "__module__", "")
    code = (
        "from concurrent.futures import ThreadPoolExecutor as Pool\n"
        "Pool().submit(__import__, 'daskdedup.execute.clusters.slurm').result()\n"
        "import signal; assert signal.signal.__module__ == 'signal'"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_dask_jobqueue_still_takes_over_ctrl_c_as_it_is_imported():
    """When this fails, the guard around that import can go."""
    code = "import signal, dask_jobqueue; print(signal.getsignal(signal.SIGINT).__module__)"
    assert subprocess.check_output([sys.executable, "-c", code]).startswith(b"dask_jobqueue")
