import errno
import fcntl
import os
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from daskdedup.locks import locked


def note_under(path):
    with locked(str(path)) as held:
        return held, path.read_text()


def test_a_holder_of_a_plain_flock_is_waited_for_and_its_note_is_kept(tmp_path):
    path = tmp_path / "lock"
    with ThreadPoolExecutor(1) as pool, path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # As release 0.1.0 locks.
        waiting = pool.submit(note_under, path)
        assert not wait([waiting], timeout=0.5).done
        file.write("failed")
    assert waiting.result() == (True, "failed")
    assert path.read_text() == "failed"


def refuse_locks(monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_disk_without_locks_says_so_and_leaves_no_claim(tmp_path, monkeypatch, number):
    refuse_locks(monkeypatch, number)
    with locked(str(tmp_path / "lock")) as held:
        assert not held
        assert note_under(tmp_path / "lock") == (False, "")


def test_a_failing_disk_is_not_taken_for_one_without_locks(tmp_path, monkeypatch):
    refuse_locks(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output"):
        note_under(tmp_path / "lock")


def test_a_link_in_the_place_of_the_lock_file_is_not_followed(tmp_path):
    (tmp_path / "lock").symlink_to("elsewhere")
    with pytest.raises(OSError, match="symbolic link"):
        note_under(tmp_path / "lock")
    assert not (tmp_path / "elsewhere").exists()


def test_the_umask_alone_decides_who_may_share_a_lock(tmp_path):
    usual = os.umask(0o002)
    try:
        note_under(tmp_path / "lock")
    finally:
        os.umask(usual)
    assert (tmp_path / "lock").stat().st_mode & 0o777 == 0o664


def test_a_held_lock_is_refused_to_one_who_will_not_wait(tmp_path):
    path = str(tmp_path / "lock")
    with locked(path, wait=False), pytest.raises(BlockingIOError), locked(path, wait=False):
        pass
