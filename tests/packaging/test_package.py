"""Installed outside the checkout, every command works. The git URL installs what is committed."""

import json
import subprocess
from pathlib import Path

import pytest

from priority_operator.sandbox.programs import default_version, kubernetes_programs
from tests.support.plugin import BIN

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs(source, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    url = f"git+file://localhost{ROOT}"
    if source == "wheel":
        run(BIN / "uv", "build", "--quiet", "--out-dir", tmp_path, ROOT)  # by way of the source archive
        url = next(tmp_path.glob("*.whl")).as_uri()
    run(BIN / "python", "-m", "venv", "env")
    installed = tmp_path / "env" / "bin"
    run(installed / "pip", "install", "--quiet", f"priority-operator[sandbox] @ {url}")
    packages = {each["name"] for each in json.loads(run(installed / "pip", "list", "--format=json"))}
    assert not packages & {"pytest", "pykube-ng", "hypothesis"}

    assert "image: example.com/op:1" in run(
        installed / "priority-operator", "manifests", "--image", "example.com/op:1"
    )
    assert "intact" in run(installed / "priority-operator", "demo")  # this starts `priority-operator run`
    path = f"PATH={installed}"
    kubectl = kubernetes_programs(default_version()) / "kubectl"
    assert run("env", path, kubectl, "priority", "lint", ROOT / "examples") == ""
