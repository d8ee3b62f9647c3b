"""Every writer keeps the mode and the links of the file that it replaces, and flushes it."""

import os
import stat

import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy import array

import bsde
import hjb
from hjb.plots import save_figure
from hjb.studies.study import Study

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes")
TABLE = pd.DataFrame({"x": [1]})


def save_solution(path):
    problem = bsde.Problem(bsde.Brownian([0]), 1, lambda t, x, y, z: -y, lambda x: x[:, 0])
    bsde.save(bsde.solve(problem, steps=2, paths=200, regressor=None), path)


def save_study(path):
    study = Study("cells", array([8, 16]), {"L1": array([0.4, 0.1])}, array([1, 2]), "exact", "A study.")
    study.save(path.parent, path.stem)


WRITERS = {
    "table.csv": lambda path: hjb.write_csv(TABLE, path),
    "value.hjb": lambda path: hjb.save({"x": 1.0}, path),
    "solution.bsde": save_solution,
    "figure.svg": lambda path: save_figure(Figure(), path),
    "study.tex": save_study,
}


@pytest.mark.parametrize("mode", [0o600, 0o664], ids=oct)
@pytest.mark.parametrize("name", WRITERS)
def test_replaced_file_keeps_its_mode_and_link_and_is_flushed(name, mode, tmp_path, monkeypatch):
    target = tmp_path / "target_directory" / "target"
    target.parent.mkdir()
    target.touch()
    target.chmod(mode)
    os.utime(target, (0, 0))
    (tmp_path / name).symlink_to(target)
    flushed_inodes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed_inodes.append(os.fstat(descriptor).st_ino))
    WRITERS[name](tmp_path / name)
    status = target.stat()
    assert (tmp_path / name).is_symlink()
    assert stat.S_IMODE(status.st_mode) == mode
    assert status.st_size > 0
    assert status.st_mtime > 0
    assert flushed_inodes.index(status.st_ino) < flushed_inodes.index(target.parent.stat().st_ino)
    assert os.listdir(target.parent) == ["target"]


def test_replaced_file_keeps_its_owner(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can change an owner")
    path = tmp_path / "table.csv"
    path.touch()
    os.chown(path, 1234, 5678)
    hjb.write_csv(TABLE, path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_pipe_is_written_to_and_not_replaced(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        hjb.write_csv(TABLE, path)
        assert reader.read() == b"x\n1\n"
    assert path.is_fifo()
