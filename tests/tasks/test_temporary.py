import errno
import tempfile
from pathlib import Path

import pytest

from fleetprof.tasks.errors import StorageError
from fleetprof.tasks.temporary import temporary_folder
from support.reading import read
from support.shared import ROOT


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_temporary_folder_is_named_with_the_cure(tmp_path, monkeypatch):
    make_folder = tempfile.mkdtemp

    def on_a_full_disk(*arguments):
        folder = make_folder(*arguments)
        Path(folder, "database.sqlite").symlink_to("/dev/full")
        return folder

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(tempfile, "mkdtemp", on_a_full_disk)
    with pytest.raises(StorageError, match=f"the temporary folder {tmp_path} is full .* set TMPDIR"):
        read((ROOT / "tests/fixtures/nsys_sqlite/two_processes.sqlite").read_bytes())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("code", "kind"), [(errno.EDQUOT, StorageError), (errno.EIO, OSError)])
def test_a_quota_counts_as_full_and_other_faults_pass_through(code, kind):
    with pytest.raises(kind), temporary_folder():
        raise OSError(code, "refused")
