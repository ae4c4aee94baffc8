"""One writer at a time for a folder of results."""

import errno
import fcntl
import os

import pytest

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.record.locks import is_being_written, is_held, sole_writer, takes

LOCK = ".gpuaccept.lock"


def test_a_folder_is_made_and_held_until_its_writer_ends_even_by_an_error(tmp_path):
    folder = tmp_path / "new" / "out"
    with pytest.raises(KeyError), sole_writer(folder):
        assert is_being_written(folder)
        with pytest.raises(BadInput, match="another run is writing"), sole_writer(folder):
            pass
        assert is_being_written(folder)
        raise KeyError

    assert not is_being_written(folder) and not list(folder.iterdir())


def test_a_new_folder_takes_no_lock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with sole_writer(None):
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("other", "held", "taken"),
    [(fcntl.LOCK_UN, False, True), (fcntl.LOCK_SH, False, False), (fcntl.LOCK_EX, True, False)],
)
def test_only_a_writer_holds_a_lock(tmp_path, other, held, taken):
    with (tmp_path / LOCK).open("w") as theirs, (tmp_path / LOCK).open() as ours:
        fcntl.flock(theirs, other)

        assert (is_held(tmp_path / LOCK), takes(ours.fileno())) == (held, taken)


def test_where_the_file_system_has_no_locks_everybody_may_write(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with sole_writer(tmp_path), sole_writer(tmp_path):
        assert is_being_written(tmp_path) is False


def test_a_lock_that_is_a_link_is_not_followed(tmp_path):
    (tmp_path / LOCK).symlink_to(tmp_path / "target")
    with pytest.raises(BadInput, match="cannot write the results"), sole_writer(tmp_path):
        pass

    assert not (tmp_path / "target").exists() and is_being_written(tmp_path) is False


@pytest.fixture
def read_only(monkeypatch):
    """By a stand-in, since root may write anywhere."""
    real = os.open

    def refusing(path, flags, *rest, **named):
        if flags & os.O_RDWR and str(path).endswith(LOCK):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, flags, *rest, **named)

    monkeypatch.setattr(os, "open", refusing)


def test_another_users_lock_is_taken_over(tmp_path, read_only):
    (tmp_path / LOCK).touch()
    with sole_writer(tmp_path):
        assert is_being_written(tmp_path)


def test_another_users_folder_is_refused(tmp_path, read_only):
    with pytest.raises(BadInput, match=r"cannot write the results .*Permission denied"), sole_writer(tmp_path):
        pass


@pytest.mark.parametrize("is_made_anew", [False, True])
def test_a_lock_that_its_last_holder_removed_meanwhile_is_taken_again(tmp_path, monkeypatch, is_made_anew):
    def too_late(*_):
        monkeypatch.undo()
        (tmp_path / LOCK).unlink()
        if is_made_anew:
            (tmp_path / LOCK).touch()

    monkeypatch.setattr(fcntl, "flock", too_late)
    with sole_writer(tmp_path):
        assert is_being_written(tmp_path)
