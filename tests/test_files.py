import os

import numpy as np
import pytest

import fitcore as fc
from fitcore.files import atomic_write, csv_text


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (file := tmp_path / "model.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(file) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert file.read_text() == "old" and list(tmp_path.iterdir()) == [file]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")
def test_a_link_and_its_permissions_survive(tmp_path):
    (file := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(file)
    with atomic_write(link) as stream:
        stream.write(b"new")
    assert link.is_symlink() and file.read_text() == "new"
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("name", "message"), [("", "names a folder"), ("a/b", "no folder")])
def test_an_impossible_path(tmp_path, name, message):
    with pytest.raises(fc.InputError, match=message), atomic_write(tmp_path / name):
        pass


def test_text_cannot_become_a_formula_and_numbers_stay_numbers():
    assert csv_text([["=1+1", "+a", "-a", "@a", " =a", "\ta", "-1+1", "a\r=b"]]) == (
        "'=1+1,'+a,'-a,'@a,' =a,'\ta,'-1+1,\"a\n=b\"\n"
    )
    assert csv_text([[-1, np.float64(-0.5), "-1e-3", None, "a=b"]]) == "-1,-0.5,-1e-3,,a=b\n"
