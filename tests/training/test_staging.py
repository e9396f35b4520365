import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from daskdedup.errors import DaskdedupError, InputError
from daskdedup.training import stage_archive
from tests.formats.tars.test_archives import packed

STAGERS = Path(__file__).with_name("stagers.py")


@pytest.fixture
def archive(tmp_path):
    path = tmp_path / "data.tar"
    path.write_bytes(packed((f"set/v1/{n}.bin", b"x" * 40 * n) for n in range(200)))
    return path


@pytest.fixture(autouse=True)
def _outside_a_job(monkeypatch):
    for name in "SLURM_TMPDIR", "SLURM_JOB_ID", "SLURM_JOBID":
        monkeypatch.delenv(name, raising=False)


def race(archive, scene="plain", before=()):
    command = [*before, sys.executable, STAGERS, archive, archive.parent / "scratch/tree", scene]
    return json.loads(subprocess.check_output(command, timeout=250))


def test_of_four_racing_ranks_one_unpacks_and_all_see_the_whole_tree(archive):
    assert race(archive) == {"outcomes": [200] * 4, "leaders": 1, "left": [".tree.lock", "tree"]}


def test_a_leader_killed_half_way_is_replaced(archive):
    found = race(archive, "killed")
    assert found == {"outcomes": [200] * 3, "leaders": 2, "left": [".tree.lock", "tree"]}


def assert_all_failed(found, *words):
    assert (found["leaders"], found["left"], len(found["outcomes"])) == (1, [".tree.lock"], 4)
    (message,) = set(found["outcomes"])
    assert all(word in message for word in words)


def test_a_truncated_archive_fails_every_rank_and_a_whole_one_then_works(archive):
    whole = archive.read_bytes()
    archive.write_bytes(whole[: whole.index(b"set/v1/100.bin")])
    assert_all_failed(race(archive), "InputError", "data.tar is cut short")
    archive.write_bytes(whole)
    assert race(archive)["outcomes"] == [200] * 4


def test_a_failed_write_fails_every_rank_and_the_next_call_tries_again(archive):
    assert_all_failed(race(archive, "limited"), "File too large", "make room")
    assert race(archive)["outcomes"] == [200] * 4


@pytest.mark.system
def test_a_full_disk_fails_every_rank(archive):
    (archive.parent / "scratch").mkdir()
    mount = 'mount -t tmpfs -o size=300k tmpfs "$0" && exec "$@"'
    before = ["unshare", "--mount", "sh", "-c", mount, archive.parent / "scratch"]
    assert_all_failed(race(archive, before=before), "No space left", "make room")


def test_a_new_target_becomes_the_tree_and_an_existing_folder_holds_it(archive, tmp_path):
    assert stage_archive(archive, tmp_path / "a/b") == tmp_path / "a/b"
    assert stage_archive(archive, tmp_path / "a/b", subfolder="set/v1") == tmp_path / "a/b/set/v1"
    assert stage_archive(archive, tmp_path) == tmp_path / "data"
    assert (tmp_path / "data/set/v1/3.bin").read_bytes() == b"x" * 120


def test_the_default_target_is_the_jobs_folder_or_none(archive, tmp_path, monkeypatch, tune):
    for name in "tmp-4200", "tmp-42", "jobs/42", "named":
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp-4200"))
    assert stage_archive(archive) is None
    monkeypatch.setenv("SLURM_JOB_ID", "42")
    assert stage_archive(archive) is None
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp-42"))
    assert stage_archive(archive) == tmp_path / "tmp-42/data"
    tune(job_folders=str(tmp_path / "jobs"))
    assert stage_archive(archive) == tmp_path / "jobs/42/data"
    monkeypatch.setenv("SLURM_TMPDIR", str(tmp_path / "named"))
    assert stage_archive(archive) == tmp_path / "named/data"


def test_a_tree_of_other_content_is_neither_used_nor_replaced(archive, tmp_path):
    tree = stage_archive(archive, tmp_path / "tree")
    archive.write_bytes(packed([("new", b"")]))
    with pytest.raises(InputError, match=r"tree holds another archive, or an older data\.tar"):
        stage_archive(archive, tree)
    (tmp_path / "data").mkdir()
    with pytest.raises(InputError, match="data exists, and was not unpacked"):
        stage_archive(archive, tmp_path)
    assert len(os.listdir(tree / "set/v1")) == 200


def test_a_disk_without_locks_still_gets_a_whole_tree(archive, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    with pytest.warns(UserWarning, match="no file locks"):
        assert len(os.listdir(stage_archive(archive, tmp_path / "t", subfolder="set/v1"))) == 200


def test_bad_arguments_are_named(archive, tmp_path):
    with pytest.raises(InputError, match=r"missing\.tar: No such file"):
        stage_archive(tmp_path / "missing.tar", tmp_path / "tree")
    with pytest.raises(InputError, match=r"no folder 'train': it starts with \['set'\]"):
        stage_archive(archive, tmp_path / "tree", subfolder="train")
    with pytest.raises(InputError, match="inside the archive"):
        stage_archive(archive, tmp_path / "tree", subfolder="../tree")
    with pytest.raises(DaskdedupError, match="give another target"):
        stage_archive(archive, archive / "tree")


def test_a_url_is_not_taken_for_a_relative_path(archive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="mounted"):
        stage_archive(archive, "memory://scratch")
