"""Rollouts while pods keep coming: of today's version, and from the last release to today's."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from priority_operator.sandbox import objects
from priority_operator.sandbox.install import DEPLOY
from tests.nodes.images import IMAGE, RELEASED_IMAGE
from tests.support.existing import EXISTING
from tests.support.installed import HOME, Installed
from tests.support.kube import Kube, Refused, until
from tests.support.release import check_out_the_release, within

AS_INTENDED = {("classless", "p1"), ("forbidden", "refused by the policy"), ("global default", "admitted")}


@pytest.fixture
def released(tmp_path):
    """Uninstalls today's operator, and installs the release."""
    manifests = check_out_the_release(tmp_path) / "deploy"
    for file in manifests.glob("*.yaml"):
        file.write_text(file.read_text().replace(IMAGE, RELEASED_IMAGE))
    kube = Kube(EXISTING)
    kube.kubectl("delete", "-k", DEPLOY, "--timeout=120s")
    Installed(kube).apply(manifests)


def team_namespace(scene):
    """There p1 is the default class, and the only one allowed."""
    scene.classes("p1", "m6")
    team, selector = scene.new_namespace(team="a"), {"matchLabels": {"team": "a"}}
    scene.policy(
        objects.priority_policy("team", namespaceSelector=selector, allowedClasses=["p1"], defaultClass="p1")
    )
    until(lambda: not scene.admits(objects.pod("probe", "m6", namespace=team)))
    until(lambda: scene.admits(objects.pod("probe", namespace=team))["spec"].get("priorityClassName"))
    return team


@contextmanager
def pods_keep_coming(namespace):
    """Counts what admission made of each kind of request. One request is under way at any time."""
    kube, answers, done = Kube(EXISTING), Counter(), threading.Event()
    kube.namespace = namespace

    def answer(manifest, **params):
        try:
            created = kube.create(manifest, **params)
        except Refused as refused:
            if "PriorityPolicy team" in str(refused):
                return "refused by the policy"
            return "webhook failed" if "failed calling webhook" in str(refused) else str(refused)
        return created["spec"].get("priorityClassName") if "spec" in created else "admitted"

    def keep_coming():
        gates = [{"name": "example.com/never"}]
        default = objects.priority_class("default", 1, globalDefault=True)
        for number in itertools.count():
            pod = objects.pod(f"new-{number}", schedulingGates=gates)
            answers["classless", answer(pod)] += 1
            for _ in range(20):  # these pass the same admission, and leave nothing to clear away
                answers["classless", answer(objects.pod("dry"), dryRun="All")] += 1
            answers["forbidden", answer(objects.pod(f"forbidden-{number}", "m6"))] += 1
            answers["global default", answer(default, dryRun="All")] += 1
            if done.is_set():
                return

    with ThreadPoolExecutor(1) as thread:
        stream = thread.submit(keep_coming)
        try:
            yield answers
        finally:
            done.set()
        stream.result()
    print(answers)


def images(scene):
    return {pod["spec"]["containers"][0]["image"] for pod in scene.installed.pods().values()}


def preempt(scene, victim, preemptor):
    scene.run(victim, "p1", 4, scene.node(cpu=4))
    scene.submit(preemptor, "m6", 4)
    record = scene.record(preemptor)
    scene.delete("Pod", preemptor)
    return record


def test_a_rollout_loses_no_call_to_a_webhook(scene):
    before = set(scene.installed.pods())
    with scene.all_nodes(), pods_keep_coming(team_namespace(scene)) as answers:
        scene.kubectl("rollout", "restart", "deployment", f"--namespace={HOME}")
        scene.installed.settle()
    assert set(answers) == AS_INTENDED
    assert not before & set(scene.installed.pods())
    scene.restarts = {}


def test_an_upgrade_from_the_release_keeps_admission_policies_and_records(released, scene):
    assert images(scene) == {RELEASED_IMAGE}
    record, team = preempt(scene, "first-victim", "before"), team_namespace(scene)

    with scene.all_nodes(), pods_keep_coming(team) as answers:
        scene.installed.apply(DEPLOY)
    assert set(answers) == AS_INTENDED
    assert images(scene) == {IMAGE}
    assert scene.admits(objects.priority_class("default", 1, globalDefault=True))

    assert within(record["spec"], scene.record("before")["spec"])
    preempt(scene, "second-victim", "after")
    assert scene.evicted() == ["first-victim", "second-victim"]
    scene.patch("PriorityPolicy", "team", {"spec": {"allowedClasses": ["p1", "m6"]}})
    until(lambda: scene.admits(objects.pod("probe", "m6", namespace=team)))
    scene.settled("PriorityPolicy", "team")
