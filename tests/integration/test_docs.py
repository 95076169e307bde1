"""Runs the manual: each `$` command in a console block, and each YAML block."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from priority_operator.sandbox import objects
from tests.support.plugin import BIN

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(console|yaml)\n(.*?)^```", re.M | re.S)


@pytest.mark.parametrize(
    "page", [each for each in PAGES if BLOCK.search(each.read_text())], ids=lambda each: each.name
)
def test_a_pages_commands_and_yaml_work(scene, page, tmp_path):
    scene.create(objects.node("node-1"), objects.priority_class("batch", 100))
    scene.run("job", "batch", 1, "node-1")
    if "dev-and-prod" not in page.read_text():
        scene.create(objects.priority_class("prod", 1_000_000))
    for name in ("examples", "deploy"):
        (tmp_path / name).symlink_to(ROOT / name)
    path = f"{scene.sandbox.programs}:{BIN}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "KUBECONFIG": scene.kubeconfig, "HOME": str(tmp_path)}
    for language, block in BLOCK.findall(page.read_text()):
        if language == "yaml":
            scene.kubectl("apply", "-f", "-", stdin=block)
        for command in re.findall(r"^\$ (.*)", block, re.M):
            result = subprocess.run(
                command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            found_something = "kubectl priority" in command and result.returncode == 1 and result.stdout
            assert result.returncode == 0 or found_something, f"{command}\n{result.stderr}"
            assert "Traceback" not in result.stderr


def test_links_and_make_targets_lead_somewhere():
    targets = set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M))
    for page in PAGES:
        text = page.read_text()
        assert set(re.findall(r"(?:`|^)make ([a-z-]+)", text, re.M)) <= targets, page
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / link if link else page
            assert target.exists(), (page, link)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
                ], (page, anchor)


def test_each_alert_has_a_runbook():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "chart/monitoring/alerts.yaml").read_text())
    assert alerts == re.findall(r"^### (\w+)", (ROOT / "docs/operations.md").read_text(), re.M)
