import os
import tempfile

import pytest

from daskdedup.cache import cache_folder


@pytest.fixture
def homeless(tmp_path, monkeypatch):
    """The temporary cache of a user whose home cannot be made: a file is in its way."""
    (tmp_path / "home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"daskdedup-{os.geteuid()}"


def test_the_first_folder_that_can_be_written_is_the_cache(homeless, tmp_path, monkeypatch):
    blocked, free = str(tmp_path / "home/inside"), str(tmp_path / "free")
    assert cache_folder(blocked, free) == free
    assert cache_folder(blocked) == str(homeless)
    assert homeless.stat().st_mode & 0o777 == 0o700
    monkeypatch.setenv("XDG_CACHE_HOME", free)
    assert cache_folder(blocked) == f"{free}/daskdedup"


def test_a_temporary_folder_that_others_can_write_is_no_cache(homeless):
    homeless.mkdir()
    homeless.chmod(0o777)
    assert cache_folder() is None


def test_a_link_in_place_of_the_temporary_folder_is_no_cache(homeless, tmp_path):
    (tmp_path / "elsewhere").mkdir(mode=0o700)
    homeless.symlink_to(tmp_path / "elsewhere")
    assert cache_folder() is None
