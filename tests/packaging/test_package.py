"""Installed outside the checkout, every command works. The git URL installs what is committed."""

import json
import subprocess
from pathlib import Path

import pytest

from priority_operator.sandbox.programs import default_version, kubernetes_programs
from tests.support.pasted import priority_class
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


def test_make_install_and_the_pre_commit_hook_work_from_a_fresh_clone(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert run("git", "clone", "--quiet", ROOT, "clone").returncode == 0
    (tmp_path / "class.yaml").write_text(priority_class("preemptionPolicy: never"))
    installed = run("make", "-C", "clone", "install", f"PREFIX={tmp_path}/prefix")
    assert installed.returncode == 0, installed.stderr
    for command in (["prefix/bin/kubectl-priority", "lint"], ["clone/tools/lint-hook.sh"]):
        linted = run(*command, "class.yaml")
        assert (linted.returncode, "write Never" in linted.stdout) == (1, True), linted.stderr
