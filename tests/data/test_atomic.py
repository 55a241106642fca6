"""What a failed sync means for a write."""

import errno
import os
import stat

import pytest

from tfdialog.data.atomic import staged


def write_folder_where_folders_fail_to_sync(monkeypatch, path, code):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)
    with staged(path) as draft:
        draft.mkdir()
        (draft / "weights").write_text("whole")


def test_a_share_that_cannot_sync_folders_takes_a_folder(tmp_path, monkeypatch):
    write_folder_where_folders_fail_to_sync(monkeypatch, tmp_path / "model", errno.EINVAL)
    assert (tmp_path / "model/weights").read_text() == "whole"


def test_a_failing_disk_is_reported_and_leaves_nothing(tmp_path, monkeypatch):
    with pytest.raises(OSError, match="Input/output error"):
        write_folder_where_folders_fail_to_sync(monkeypatch, tmp_path / "model", errno.EIO)
    assert not list(tmp_path.iterdir())
