"""What `./run` installs for a command, and where an install finds its examples and its cache."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from keyhole import folders

ROOT = Path(__file__).parents[1]
# Notes what pip, colcon and Keyhole are asked, and runs anything else.
PYTHON = f"""#!/bin/sh
[ "$1" = -m ] || exec {shlex.quote(sys.executable)} "$@"
echo "$*" >>"$CALLS"
"""


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    root = tmp_path_factory.mktemp("a checkout")
    for folder in (".venv/bin", ".venv/share", "requirements", "src/keyhole_msgs"):
        (root / folder).mkdir(parents=True)
    for name in ("run", "pyproject.toml"):
        shutil.copy(ROOT / name, root)
    (root / ".venv/.made").write_text(f"wheels {root}")
    (root / ".venv/bin/python").write_text(PYTHON)
    (root / ".venv/bin/python").chmod(0o755)
    return root


@pytest.mark.parametrize(
    ("line", "extras"),
    [
        ("run 'barracuda/a test cell.yaml' --out 'x --address://y'", ""),
        ("train --help", ""),
        ("train nonsense", ""),
        ("test -k cuda", "dev"),
        ("exec true cuda --address", ""),
        ("xray --dev=CUDA:1", "gpu"),
        ("bench --json tissue", "vbd"),
        ("bench", "bench"),
        ("reconstruct my-points --mask a:a.png", "realsense"),
        ("reconstruct field --point a:1,2", "realsense sam"),
        ("dataset inspect export", ""),
        ("dataset export demos", "learn"),
        ("collect catheter --workers 1", ""),
        ("evaluate catheter --policy expert --policy groot://127.0.0.1", "learn"),
    ],
)
def test_run_installs_the_extras_that_a_command_needs_and_no_others(checkout, tmp_path, line, extras):
    for stamp in checkout.glob(".venv/.extra-*"):
        stamp.unlink()
    (calls := tmp_path / "calls").touch()
    environment = os.environ | {"ROS_DISTRO": "", "CALLS": str(calls)}
    subprocess.run([checkout / "run", *shlex.split(line)], env=environment, check=True)
    assert re.findall(r" -e .*\[(.*)\]$", calls.read_text(), re.M) == extras.split()


def test_the_examples_are_copied_as_the_manual_says(tmp_path):
    (line,) = re.findall(r"^cp .*", (ROOT / "docs/install.md").read_text(), re.M)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(line, shell=True, cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    assert (tmp_path / "config/tissue.csv").read_text() == (ROOT / "config/tissue.csv").read_text()


@pytest.fixture
def spare(tmp_path, monkeypatch):
    """Where the cache goes, as nothing can be made in the home folder, even by root."""
    (tmp_path / "home").touch()
    monkeypatch.delenv("KEYHOLE_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"keyhole-cache-{os.getuid()}"


def test_without_a_home_the_cache_is_private_and_the_same_each_time(spare):
    assert folders.cache("kernels") == folders.cache("kernels") == spare / "kernels"
    assert spare.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("how", ["open to all", "a link", "another's"])
def test_a_spare_cache_that_someone_else_could_fill_is_refused(spare, how, monkeypatch):
    if how == "a link":
        spare.symlink_to(spare.parent)
    elif how == "open to all":
        spare.mkdir()
        spare.chmod(0o777)
    else:
        monkeypatch.setattr(os, "getuid", lambda: spare.parent.stat().st_uid + 1)
    with pytest.raises(PermissionError, match="set KEYHOLE_CACHE"):
        folders.cache("kernels")
