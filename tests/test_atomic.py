import errno
import os
from pathlib import Path

import pytest

from daskdedup.atomic import building, is_partial, new_file


def build_folder(target, content, **options):
    with building(target, **options) as path:
        os.mkdir(path)
        Path(path, content).touch()


def test_a_file_has_a_partial_name_until_it_is_whole(tmp_path):
    with new_file(str(tmp_path / "a")) as file:
        file.write(b"new")
        assert list(map(is_partial, os.listdir(tmp_path))) == [True]
    assert os.listdir(tmp_path) == ["a"]
    assert (tmp_path / "a").read_bytes() == b"new"


def test_what_a_killed_process_of_release_0_1_0_left_is_recognised():
    assert is_partial(".manifest.json.0123456789ab.partial")
    assert not is_partial(".notes.partial")


def test_a_full_disk_keeps_the_old_file_and_names_it(tmp_path):
    (target := tmp_path / "a").write_bytes(b"old")
    with pytest.raises(OSError, match="full") as caught, new_file(str(target)):
        raise OSError(errno.ENOSPC, "full")
    assert caught.value.filename == str(target)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_an_exclusive_file_replaces_no_other(tmp_path):
    (target := tmp_path / "a").write_bytes(b"old")
    with pytest.raises(FileExistsError), new_file(str(target), exclusive=True) as file:
        file.write(b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_losing_the_race_for_a_folder_is_an_error_unless_the_winner_will_do(tmp_path):
    build_folder(target := tmp_path / "a", "first")
    with pytest.raises(OSError, match=r"not empty|exists"):
        build_folder(target, "second")
    build_folder(target, "third", already_built=(target / "first").exists)
    assert (os.listdir(tmp_path), os.listdir(target)) == (["a"], ["first"])
