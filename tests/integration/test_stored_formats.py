"""What each release stored opens whole, and its plans go on. That very code stores it."""

import json
import sys

import msgspec
import pytest

from priority_operator.policy.cluster import NAME, Cluster
from priority_operator.sandbox import objects
from priority_operator.sandbox.install import CONFIGURER, DEPLOY, Replica, keep_pods_out, kubeconfig_of
from priority_operator.sandbox.processes import free_port
from tests.support.kube import until
from tests.support.proxy import FaultyApi
from tests.support.release import FIRST_RELEASE, RELEASE, check_out_the_release, within

BUDGET = {"maxEvictions": 3, "per": "1h"}
SELECTOR = {"matchLabels": {}, "matchExpressions": [{"key": "never", "operator": "DoesNotExist"}]}
POLICIES = [
    objects.eviction_policy(
        "all-fields",
        mode="Enforce",
        namespaceSelector=SELECTOR,
        podSelector=SELECTOR,
        asPreemptor={"waitFor": "0s", "victimsFrom": "SameNamespace"},
        asVictim={"minRunTime": "1m", "protected": False},
        budget=BUDGET,
        clusterBudget=BUDGET,
    ),
    objects.priority_policy(
        "all-fields",
        mode="Warn",
        namespaceSelector=SELECTOR,
        allowedClasses=["p1"],
        maxPriority=9,
        defaultClass="p1",
    ),
]
KINDS = ("EvictionPolicy", "PriorityPolicy", "Preemption")


@pytest.mark.parametrize("release", [FIRST_RELEASE, RELEASE])
def test_policies_and_records_open_whole_and_a_plan_in_progress_is_resumed(private, tmp_path, release):
    check_out_the_release(tmp_path, release)
    scene = private(installed=False)
    keep_pods_out(scene.sandbox)
    scene.kubectl("apply", "-k", tmp_path / "deploy")
    with FaultyApi(scene.sandbox) as api:
        old = Replica(scene.sandbox, "operator-old", server=api.url)
        command = ("env", f"PYTHONPATH={tmp_path / 'operator'}", sys.executable, "-m", "priority_operator")
        if release != FIRST_RELEASE:  # which wrote the admission rules from the same process
            kubeconfig = kubeconfig_of(scene.sandbox, f"{NAME}-admission", NAME, CONFIGURER)
            scene.sandbox.processes.start(
                CONFIGURER, *command, "configure-admission", "--kubeconfig", kubeconfig
            )
        process = scene.sandbox.processes.start(
            old.name,
            *(*command, "run"),
            *("--kubeconfig", old.kubeconfig, "--listen", old.address, "--http-port", str(free_port())),
        )
        scene.run("first-victim", "p1", 1, scene.node(cpu=1), age=600)
        for policy in POLICIES:
            scene.policy(policy)
        scene.submit("first", "m6", 1)
        scene.record("first")
        node = scene.node()
        for name in "ab":
            scene.run(name, "p1", 2, node, age=600, labels={"app": "pair"})
        scene.run("beyond-budget", "p2", 4, scene.node(), age=600)
        scene.pdb("one-by-one", {"app": "pair"}, healthy=2, minAvailable=0)
        api.inject("POST", "/pods/a/eviction", after=process.kill)
        scene.submit("second", "m6", 4)
        process.wait(30)
    scene.sandbox.processes.kill(CONFIGURER)
    stored = {kind: scene.list(kind) for kind in KINDS}
    assert ("members" in stored["Preemption"][0]["spec"]) == (release == RELEASE)  # it really was that code

    scene.kubectl("apply", "-k", DEPLOY)
    for kind, items in stored.items():
        for item in items:
            served = scene.get(kind, item["metadata"]["name"])
            assert within({part: item[part] for part in ("spec", "status")}, served)
            opened = Cluster().stores[kind].read(json.dumps(served).encode())
            assert not getattr(opened, "problem", "")
            assert within(item["spec"], json.loads(msgspec.json.encode(opened.spec)))
            assert kind != "Preemption" or within(
                item["status"], json.loads(msgspec.json.encode(opened.status))
            )

    scene.patch("Lease", NAME, {"spec": {"holderIdentity": None}}, NAME)
    Replica(scene.sandbox).start()
    scene.running("second")
    until(lambda: sorted(scene.evicted()) == ["a", "b", "first-victim"])
    assert len(scene.records()) == 2
    scene.submit("third", "m6", 4)
    scene.refused_for("third", "budget is used up")
