"""Where stock preemption makes room, the operator does too, or says what it waits for."""

import json
import subprocess
import sys

import pytest

from priority_operator.sandbox import objects
from priority_operator.sandbox.install import Replica
from tests.support import storage
from tests.support.kube import until
from tests.support.offline import towards

GKE = "gke.io/optimize-utilization-scheduler"


def with_port(manifest):
    manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 8080}]
    return manifest


def test_a_lower_pod_gives_up_its_host_port(scene):
    scene.classes("p1", "m6")
    scene.create(
        with_port(objects.pod("low", "p1", 1, scene.node())), with_port(objects.pod("urgent", "m6", 1))
    )
    scene.running("urgent")
    assert scene.evicted() == ["low"]


@pytest.mark.parametrize("rule", ["anti-affinity", "spread"])
def test_a_lower_pod_goes_for_the_rules_on_neighbours_alone(scene, rule):
    scene.run("low", "p1", 1, scene.node(), labels={"app": "web"})
    scene.run("high", "p9", 4, scene.node())
    spread = {"topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    rules = {
        "anti-affinity": {"affinity": towards("podAntiAffinity", "web")},
        "spread": {
            "topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": {"app": "web"}}}]
        },
    }
    scene.submit("urgent", "m6", 1, labels={"app": "web"}, **rules[rule])
    scene.running("urgent")
    assert scene.evicted() == ["low"]


def test_a_lower_pod_gives_up_the_one_attach_slot(scene):
    node = scene.node()
    drivers = [{"name": storage.DRIVER, "nodeID": node, "allocatable": {"count": 1}}]
    scene.create(storage.manifest("CSINode", node, spec={"drivers": drivers}))
    scene.create(*storage.bound_claim("theirs"), *storage.bound_claim("ours"))
    scene.run("low", "p1", 1, node, volumes=storage.mounts("theirs"))
    scene.let_the_operator_catch_up()
    scene.submit("urgent", "m6", 1, volumes=storage.mounts("ours"))
    scene.running("urgent")
    assert scene.evicted() == ["low"]


def test_a_daemonset_gets_room_on_a_node_that_is_not_ready(scene):
    node = scene.node(taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}])
    scene.run("low", "p1", 4, node)
    scene.patch("Node", f"{node}/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
    scene.deploy("agent", "m6", 1, kind="DaemonSet", tolerations=[{"operator": "Exists"}])
    assert scene.evicted() == ["low"]


def test_gkes_profile_is_served_and_a_pod_of_another_scheduler_is_told(scene):
    scene.run("low", "p1", 4, scene.node())
    scene.submit("foreign", "m9", 4, schedulerName="other")
    scene.refused_for("foreign", "does not serve")
    until(lambda: scene.metric('waiting_pods{reason="OtherScheduler"}') == 1)
    scene.submit("urgent", "m6", 4, schedulerName=GKE)
    scene.running("urgent")


def test_scheduler_names_replace_the_default_and_are_published(private):
    scene = private(scheduler_profiles=("packer",))
    Replica(scene.sandbox).start(arguments=("--scheduler-name=packer", "--scheduler-name=unused"))
    scene.run("low", "p1", 4, scene.node())
    scene.submit("plain", "m6", 4)
    scene.refused_for("plain", "does not serve")
    scene.delete("Pod", "plain")
    scene.submit("packed", "m6", 4, schedulerName="packer")
    scene.running("packed")
    lease = scene.get("Lease", "priority-operator", "priority-operator")
    assert lease["metadata"]["annotations"]["priorityoperator.dev/scheduler-names"] == "packer,unused"


def test_a_bystanders_long_grace_period_is_awaited_only_with_no_other_way(scene):
    scene.run(
        "bystander",
        "p9",
        4,
        scene.node(),
        annotations={objects.STOP_SECONDS: "3600"},
        terminationGracePeriodSeconds=3600,
    )
    scene.run("low", "p1", 4, scene.node())
    scene.delete("Pod", "bystander")
    scene.submit("first", "m6", 4)
    scene.running("first")
    scene.submit("second", "m6", 4)
    scene.refused_for("second", "terminating (1 pod) until 20")
    until(lambda: scene.metric('waiting_pods{reason="Terminating"}') == 1)
    scene.delete("Pod", "bystander", gracePeriodSeconds=0)
    scene.running("second")


def test_one_pod_gets_the_room_of_sixty(scene):
    scene.node(cpu=6)
    scene.deploy("small", "p1", "100m", replicas=60)
    scene.deploy("urgent", "m6", 6)
    assert len(scene.evicted()) == 60


def test_all_top_pods_are_bound_after_a_third_of_the_nodes_is_lost(private):
    scene = private(scheduler_qps=5000, stop_seconds=1)
    scene.operator = Replica(scene.sandbox)
    scene.operator.start()
    nodes = [scene.node(cpu=8) for _ in range(30)]
    scene.deploy("top", "m6", 1, replicas=120)
    scene.deploy("batch", "p1", "250m", replicas=480)
    # Nodes are deleted one by one, and those still to go must not look like places to make room.
    for node in nodes[:10]:
        scene.patch("Node", node, {"spec": {"unschedulable": True}})
    for node in nodes[:10]:
        scene.lose_node(node)
    until(lambda: sum(pod["spec"]["nodeName"] in nodes[10:] for pod in scene.replicas("top")) == 120, 120)
    assert len(scene.evicted()) == 160


def test_a_pause_pod_goes_at_once_for_a_pod_that_waits_for_the_autoscaler(scene):
    scene.create(objects.priority_class("spare", -10))
    until(lambda: scene.admits(objects.pod("probe", "spare")))
    scene.run("spare", "spare", 4, scene.node(), age=36_000)
    scene.run("low", "p1", 4, scene.node())
    scene.policy(
        objects.eviction_policy("wait", asPreemptor={"waitFor": "1h"}, clusterBudget={"maxEvictions": 0})
    )
    scene.submit("first", "m6", 4)
    (victim,) = scene.record("first")["spec"]["victims"]
    assert (victim["name"], victim["placeholder"], victim["lostWork"]) == ("spare", True, 0)
    scene.submit("second", "m6", 4)
    scene.refused_for("second", "autoscaler")


def test_prod_waits_for_pdbs_that_a_lost_zone_used_up_until_it_may_override_them(private):
    scene = private(audit=True)
    scene.operator = Replica(scene.sandbox)
    scene.operator.start()
    tenants, apart = (
        [scene.new_namespace() for _ in range(3)],
        {"affinity": towards("podAntiAffinity", "web")},
    )
    lost, kept = scene.node(cpu=3), scene.node(cpu=3)
    for tenant in tenants:
        scene.deploy("web", "p1", 1, replicas=2, namespace=tenant, **apart)
        scene.pdb("web", {"app": "web"}, healthy=2, namespace=tenant, maxUnavailable=1)
    scene.lose_node(lost)
    for tenant in tenants:
        until(lambda t=tenant: scene.get("PodDisruptionBudget", "web", t)["status"]["currentHealthy"] == 1)
    scene.submit("prod", "m6", 2)
    scene.refused_for("prod", "PodDisruptionBudget")
    until(lambda: scene.metric('held_back_seconds{reason="PDB"}'))

    status = scene.policy(
        objects.eviction_policy("prod-first", asPreemptor={"overridePDBsAfter": "2s"}), "False"
    )
    assert "--allow-pdb-override" in status["conditions"][0]["message"]
    assert scene.records() == []
    command = [
        sys.executable,
        "-m",
        "priority_operator",
        "manifests",
        "--image=unused",
        "--allow-pdb-override",
    ]
    scene.kubectl("apply", "-f", "-", stdin=subprocess.check_output(command, text=True))
    scene.settled("EvictionPolicy", "prod-first")
    assert scene.placed("prod") == kept
    record = scene.record("prod")
    assert [each["brokePdb"] for each in record["spec"]["victims"]] == [True, True]

    entries = [json.loads(line) for line in scene.sandbox.audit_log.read_text().splitlines()]
    deletions = [
        each
        for each in entries
        if each["verb"] == "delete" and "priority-operator" in each["user"]["username"]
    ]
    assert sorted(each["requestObject"]["preconditions"]["uid"] for each in deletions) == sorted(
        record["status"]["evicted"]
    )
    for each in deletions:
        deleted = each["responseObject"]
        assert deleted["metadata"]["deletionGracePeriodSeconds"] == 30
        assert "DisruptionTarget" in [condition["type"] for condition in deleted["status"]["conditions"]]
