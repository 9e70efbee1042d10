import errno
import os

import pytest

from mlpkit.errors import InputError
from mlpkit.files import write_whole, writing


def test_a_file_is_replaced_only_once_it_is_whole(tmp_path):
    path = tmp_path / "new" / "notes.txt"
    write_whole(path, "ünë")
    with writing(path) as file:
        file.write(b"two")
        assert path.read_text("utf-8") == "ünë"
    assert path.read_bytes() == b"two"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), InputError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_failed_write_keeps_the_old_file(tmp_path, fault, raised):
    path = tmp_path / "notes.txt"
    write_whole(path, b"old")
    with pytest.raises(raised), writing(path) as file:
        file.write(b"half")
        raise fault
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]
