"""The Python version is in .python-version. The two files that cannot read it must agree with it."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
VERSION = (ROOT / ".python-version").read_text().strip()


def make_venv(folder, **programs):
    """With only these programs, and `dirname`, on the PATH."""
    (path := folder / "path").mkdir()
    for name, target in {"dirname": shutil.which("dirname"), **programs}.items():
        (path / name).symlink_to(target)
    environment = {"PATH": str(path), "HOME": str(folder)}
    command = [ROOT / "tools/venv.sh", folder / "venv"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_package_the_image_and_the_tests_use_that_version():
    assert "{}.{}".format(*sys.version_info) == VERSION
    assert re.findall(r"python:([\d.]+)", (ROOT / "Dockerfile").read_text()) == [VERSION]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"].startswith(f">={VERSION},")


def test_a_machine_without_python_gets_one_line(tmp_path):
    result = make_venv(tmp_path, mktemp=shutil.which("mktemp"), rm=shutil.which("rm"))
    assert result.returncode == 2
    assert re.fullmatch(f"error: this needs Python {VERSION} .*\n", result.stderr)


def test_a_venv_of_that_version_is_left_alone(tmp_path):
    (tmp_path / "venv/bin").mkdir(parents=True)
    (tmp_path / "venv/bin/python").symlink_to(sys.executable)
    assert make_venv(tmp_path).returncode == 0
    assert [each.name for each in (tmp_path / "venv").iterdir()] == ["bin"]
