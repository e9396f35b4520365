"""Job scripts, run by a real shell with a `python` that only records what it is given."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from daskdedup import InputError
from daskdedup.cli import run
from daskdedup.execute.clusters.slurm import driver, scripts
from daskdedup.execute.clusters.slurm.settings import load
from daskdedup.store.folder import Folder

AWKWARD = "a b 'c' \"d\" $(touch ran) `touch ran` $HOME; #&"
SIZE = {"cores": 4, "memory": "8GB"}


@pytest.fixture
def recorder(tmp_path):
    path = tmp_path / f"python {AWKWARD}"
    path.write_text('#!/bin/sh\nprintf "%s\\n" "$CUDA_VISIBLE_DEVICES" "$@" > call-$$\n')
    path.chmod(0o755)
    return str(path)


def calls(script, folder, **environment):
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", **environment}
    subprocess.run(["sh"], input=script, text=True, cwd=folder, env=environment, check=True)
    assert not (folder / "ran").exists()
    return sorted(path.read_text().splitlines() for path in folder.glob("call-*"))


def after(call, flag):
    return call[call.index(flag) + 1]


def test_each_worker_gets_one_of_the_jobs_gpus_and_its_paths_as_text(tmp_path, recorder):
    given = {"gpus": 2, "python": recorder, "local_directory": "$SCRATCH/it's `here`"}
    script = scripts.preview(load({**SIZE, **given}), "auto", Folder(f"/runs/{AWKWARD}"))
    made = calls(script, tmp_path, CUDA_VISIBLE_DEVICES="5,GPU-7", SLURM_JOB_ID="9", SCRATCH="/a b")
    assert [(call[0], after(call, "--name")) for call in made] == [("5", "9-0"), ("GPU-7", "9-1")]
    assert after(made[0], "--tls-key") == f"/runs/{AWKWARD}/slurm/keys/key.pem"
    assert after(made[0], "--local-directory") == "/a b/it's `here`"


@pytest.mark.parametrize(
    ("asked", "given", "threads"),
    [
        ({"gpus": 1}, ["3"], "16"),
        ({"job_extra_directives": ["--gres=gpu:1g.10gb:2"]}, ["MIG-a", "MIG-b"], "8"),
    ],
)
def test_cards_and_slices_get_a_worker_each_and_all_the_cores(
    tmp_path, recorder, asked, given, threads
):
    settings = load({**SIZE, "cores": 16, "python": recorder, **asked})
    script = scripts.preview(settings, "auto", Folder("/run"))
    made = calls(script, tmp_path, CUDA_VISIBLE_DEVICES=",".join(given), SLURM_JOB_ID="9")
    assert [(call[0], after(call, "--nthreads")) for call in made] == [(g, threads) for g in given]


def test_a_job_that_was_given_no_gpu_says_so(tmp_path, recorder, capfd):
    script = scripts.preview(load({**SIZE, "gpus": 1, "python": recorder}), "auto", Folder("/run"))
    with pytest.raises(subprocess.CalledProcessError):
        calls(script, tmp_path)
    assert "SLURM gave this job no GPU" in capfd.readouterr().err


def test_the_drivers_arguments_stay_text(tmp_path, recorder):
    arguments = ["dedup", f"--out={AWKWARD}", "--", "{braces} *.npy"]
    script = driver.script(load({**SIZE, "python": recorder}), arguments)
    assert calls(script, tmp_path) == [["", "-m", "daskdedup", *arguments]]


def test_the_driver_hands_the_workers_the_variables_that_its_own_job_ignored(tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_CONSTRAINT", AWKWARD)
    python = """sh -c 'echo "$SBATCH_CONSTRAINT" > call-$$'"""
    script = driver.script(load({**SIZE, "gpus": 1, "python": python}), [])
    monkeypatch.delenv("SBATCH_CONSTRAINT")
    assert calls(script, tmp_path) == [[AWKWARD]]


@pytest.mark.parametrize(
    ("given", "device", "monitored"),
    [("", "cpu", False), ("0", "cpu", False), ("0", "auto", True), ("MIG-a", "auto", False)],
)
def test_dask_monitors_only_whole_cards_that_workers_use(tmp_path, given, device, monitored):
    setting = "DASK_DISTRIBUTED__DIAGNOSTICS__NVML"
    python = f"sh -c 'echo ${setting} > call-$$'"
    settings = load({**SIZE, "gpus": int(bool(given)), "python": python})
    script = scripts.preview(settings, device, Folder("/run"))
    made = calls(script, tmp_path, CUDA_VISIBLE_DEVICES=given, **{setting: "True"})
    assert made == [[str(monitored)]]


def test_a_driver_that_is_killed_again_and_again_is_given_up(tmp_path):
    python = "sh -c 'echo > call-$$; kill -9 $$'"
    with pytest.raises(subprocess.CalledProcessError, match="137"):
        calls(driver.script(load({**SIZE, "python": python}), []), tmp_path)
    assert len(list(tmp_path.glob("call-*"))) == 5


@pytest.mark.parametrize("folder", ["s3://bucket/run", "/runs/two\nlines", "/runs/back\\slash"])
def test_a_run_folder_that_slurm_cannot_write_to_keeps_its_files_elsewhere(folder):
    where = scripts.places(load({**SIZE, "shared_temp_directory": "/shared"}), Folder(folder))
    assert all(path.startswith("/shared/daskdedup-") for path in vars(where).values())


def test_a_log_folder_that_slurm_would_misread_is_refused():
    with pytest.raises(InputError, match="log_directory"):
        scripts.preview(load({**SIZE, "log_directory": "/a\\b"}), "cpu", Folder("/run"))


@pytest.fixture
def dry_run(tmp_path, vectors_file, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cluster.yaml").write_text("{jobs: 3, gpus: 1, cores: 4, memory: 8GB, queue: q}")

    def dry_run(*flags):
        line = ["dedup", str(vectors_file), "--out", "run", "--slurm", "cluster.yaml", *flags]
        assert run([*line, "--dry-run"]) == 0
        assert os.listdir() == ["cluster.yaml"]
        return capsys.readouterr()

    return dry_run


def test_a_dry_run_prints_the_job_script_and_the_plan_and_writes_nothing(dry_run):
    printed = dry_run().out
    for part in ("#SBATCH -p q\n", "#SBATCH --gres=gpu:1\n", "tls://", "workers  3 x 4 threads"):
        assert part in printed


def test_a_dry_run_with_json_keeps_the_script_off_standard_output(dry_run):
    printed = dry_run("--json")
    assert json.loads(printed.out)["workers"] == 3
    assert "#SBATCH" in printed.err


def test_the_submitted_command_is_the_given_one_less_submit(dry_run, vectors_file):
    printed = dry_run("--submit", "--eps", "0.1", "--keep", "first").out
    (line,) = (line for line in printed.splitlines() if " -m daskdedup " in line)
    *start, dashes, source, _ = shlex.split(line)
    assert start[:4] == [sys.executable, "-m", "daskdedup", "dedup"]
    assert set(start[4:]) == {"--out=run", "--eps=0.1", "--keep=first", "--slurm=cluster.yaml"}
    assert (dashes, source) == ("--", str(vectors_file))


def test_submit_refuses_a_missing_input_before_anything_is_queued(dry_run, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert run(["dedup", "none.npy", "--out", "run", "--slurm", "cluster.yaml", "--submit"]) == 2
    assert "none.npy: no such file" in capsys.readouterr().err


def test_a_machine_without_slurm_says_so(dry_run, vectors_file, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert run(["dedup", str(vectors_file), "--out", "run", "--slurm", "cluster.yaml"]) == 2
    assert "sbatch is not on PATH" in capsys.readouterr().err
    assert os.listdir() == ["cluster.yaml"]
