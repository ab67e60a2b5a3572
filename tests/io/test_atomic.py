"""The staging directory and its lock."""

import errno
import os

import pytest

from finedem.core.errors import FinedemError, OutputExistsError, OutputWriteError
from finedem.io.atomic import check_output, write_atomically
from tests.io.helpers import list_names


@pytest.mark.parametrize("error", [RuntimeError(), KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_failure_leaves_only_the_earlier_file(tmp_path, error):
    (path := tmp_path / "report.html").write_text("earlier")
    with pytest.raises(type(error)), write_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_text("partial")
        raise error
    assert (list_names(tmp_path), path.read_text()) == (["report.html"], "earlier")


def test_second_writer_is_refused_and_does_not_disturb_the_first(tmp_path):
    path = tmp_path / ("é" * 125 + ".txt")  # 254 bytes.
    with write_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_text("first")
        with pytest.raises(OutputWriteError, match="another job"):
            write_atomically(path, overwrite=True).__enter__()
    assert (list_names(tmp_path), path.read_text()) == ([path.name], "first")


def test_file_that_appears_during_the_work_is_not_replaced(tmp_path):
    path = tmp_path / "report.html"
    with pytest.raises(OutputExistsError), write_atomically(path, overwrite=False) as temporary_path:
        temporary_path.write_text("ours")
        path.write_text("theirs")
    assert (list_names(tmp_path), path.read_text()) == (["report.html"], "theirs")


def test_symbolic_link_is_written_through(tmp_path):
    (link := tmp_path / "link").symlink_to(tmp_path / "target")
    with write_atomically(link, overwrite=True) as temporary_path:
        temporary_path.write_text("new")
    assert link.is_symlink()
    assert (tmp_path / "target").read_text() == "new"


@pytest.mark.parametrize(
    ("name", "message"),
    [("", "directory"), ("missing/dem.tif", "does not exist"), ("fifo", "regular file"), ("x" * 300, "too long")],
    ids=["directory", "missing directory", "fifo", "long name"],
)
def test_unusable_path_is_refused(tmp_path, name, message):
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(FinedemError, match=message):
        check_output(tmp_path / name, overwrite=True)
