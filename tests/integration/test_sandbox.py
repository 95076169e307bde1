"""The demo, the simulated kubelets, and that a sandbox leaves nothing behind."""

import os
import signal
import subprocess
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

import pytest

from priority_operator.sandbox import objects
from priority_operator.sandbox.programs import FOLDER_VARIABLE, default_version, kubernetes_programs
from tests.support.kube import until
from tests.support.plugin import BIN
from tests.support.scene import ENDINGS


def test_the_demo_shows_a_pdb_kept_two_jobs_spared_and_one_default_winning(tmp_path):
    environment = os.environ | {"COLUMNS": "140", "KUBECONFIG": str(tmp_path / "config")}
    shown = subprocess.check_output([BIN / "priority-operator", "demo"], text=True, env=environment)
    print(shown)
    rows = {cells[1].strip(): cells[2:4] for line in shown.splitlines() if len(cells := line.split("│")) > 3}
    assert [each.split()[0] for each in rows["The database's PDB"]] == ["broken:", "intact:"]
    assert [each.split()[0] for each in rows["The training Job"]] == ["failed:", "running:"]
    assert [each.split()[0] for each in rows["The 6-hour render Job"]] == ["failed:", "running:"]
    assert shown.count("web, web") == 1  # both now share a node, on the operator's side
    assert rows["Defaults admitted of 8"][1].strip() == "1, 1, 1, 1, 1"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_process_or_file_outlives_a_sandbox(ending, tmp_path):
    def its_processes():
        found = []
        for command in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                found += [command] if str(tmp_path) in command.read_text(errors="replace") else []
        return found

    command, environment = (
        [BIN / "priority-operator", "sandbox", "--no-operator"],
        os.environ | {"TMPDIR": str(tmp_path)},
    )
    # A test run in the background ignores SIGINT, and its children would inherit that.
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=environment, preexec_fn=interruptible
    ) as sandbox:
        assert "The sandbox is up" in sandbox.stdout.readline()
        assert len(its_processes()) >= 5
        sandbox.send_signal(ending)
    until(lambda: not its_processes() and not list(tmp_path.iterdir()))


@pytest.mark.parametrize("code", [0, 143])
def test_a_stopped_pod_ends_by_its_exit_code_and_frees_its_room_despite_a_finalizer(scene, code):
    script = {objects.EXIT_CODE: str(code)}
    scene.run("kept", "p1", 4, scene.node(cpu=4), finalizers=["example.com/keep"], annotations=script)
    scene.delete("Pod", "kept")
    scene.submit("next", "p1", 4)
    scene.running("next")
    assert scene.ending("kept") == ENDINGS[code]


@pytest.mark.parametrize("ending", ["deleted", "node lost"])
def test_a_job_that_waits_for_its_pod_to_fail_sees_it_fail(scene, ending):
    node = scene.node(cpu=4)
    rule = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    scene.create(objects.job(objects.pod("train"), backoffLimit=0, podFailurePolicy={"rules": [rule]}))
    name = until(lambda: scene.replicas("train"))[0]["metadata"]["name"]
    if ending == "deleted":
        scene.delete("Pod", name)
        until(lambda: scene.get("Job", "train")["status"].get("failed") == 1)
    else:
        scene.lose_node(node)
        until(lambda: scene.replicas("train", phase="Pending"))
        assert not scene.get("Job", "train")["status"].get("failed")
    until(lambda: not scene.get("Pod", name))


def test_the_stock_scheduler_also_answers_to_gkes_profile(scene):
    node = scene.node(cpu=4)
    scene.submit("packed", "p1", schedulerName="gke.io/optimize-utilization-scheduler")
    assert scene.placed("packed") == node


def test_a_folder_of_programs_is_run_whatever_version_is_asked_for(private, tmp_path, monkeypatch):
    version = default_version()
    for program in kubernetes_programs(version).iterdir():
        (tmp_path / program.name).symlink_to(program)
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    sandbox = private(installed=False, version="1.99", controllers="").sandbox
    assert sandbox.options.version == version
    assert sandbox.processes.running["scheduler"].args[0] == tmp_path / "kube-scheduler"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(None, "no executable kube-apiserver, kube-c"), ("\0", "does not run"), ("#!/bin/sh", "no version")],
)
def test_an_unusable_folder_of_programs_is_refused_naming_the_cause(tmp_path, content, complaint):
    for name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl") if content else ():
        (tmp_path / name).write_text(content)
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {FOLDER_VARIABLE: str(tmp_path)}
    result = subprocess.run(
        [BIN / "priority-operator", "demo"], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert complaint in result.stderr


def test_an_aged_pod_became_ready_when_its_start_up_was_over(scene):
    script = {objects.STARTUP_SECONDS: "90"}
    status = scene.run("old", "p1", 1, scene.node(), age=3600, annotations=script)["status"]
    ready = next(each["lastTransitionTime"] for each in status["conditions"] if each["type"] == "Ready")
    assert (datetime.fromisoformat(ready) - datetime.fromisoformat(status["startTime"])).total_seconds() == 90


@pytest.mark.parametrize("annotation", [objects.AGE, objects.STOP_SECONDS, objects.EXIT_CODE])
def test_a_mistyped_annotation_is_logged_and_holds_up_only_its_own_pod(scene, annotation):
    node = scene.node(cpu=4)
    scene.submit("mistyped", "p1", 1, node, annotations={annotation: "10s"})
    scene.run("next", "p1", 1, node)
    assert scene.get("Pod", "mistyped")["status"]["phase"] == "Pending"
    assert f"{scene.namespace}/mistyped" in scene.sandbox.processes.log("kubelets").read_text()
