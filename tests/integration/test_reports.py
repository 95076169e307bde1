"""Failures of stock preemption that people have reported in public."""

import pytest

from priority_operator.sandbox import objects
from tests.support.kube import until
from tests.support.plugin import prose

HOSTNAME = "kubernetes.io/hostname"


def brokers_and_agents(scene, spare_node):
    nodes = [scene.node(cpu=4, labels={"agents": "yes"}) for _ in range(3)]
    scene.deploy("broker", "p100", "3500m", replicas=3)
    scene.pdb("brokers-budget", {"app": "broker"}, healthy=3, maxUnavailable=1)
    if spare_node:
        # Replacements there become Ready only when the test says so.
        unready = {"spec": {"template": {"metadata": {"annotations": {objects.READY: "false"}}}}}
        (replica_set,) = scene.list("ReplicaSet")
        scene.delete("Deployment", "broker", propagationPolicy="Orphan")
        until(lambda: not scene.get("Deployment", "broker"))
        scene.patch("ReplicaSet", replica_set["metadata"]["name"], unready)
        scene.node(cpu=16)
    agents = scene.new_namespace()
    scene.deploy(
        "agent", "m1000", 1, kind="DaemonSet", ready=False, namespace=agents, nodeSelector={"agents": "yes"}
    )
    return nodes, agents


def blocked_agents(scene, agents, count):
    until(lambda: len(scene.replicas("agent", agents)) == 3 - count)
    pending = until(lambda: scene.replicas("agent", agents, phase="Pending"))
    return [scene.refused_for(pod["metadata"]["name"], "PodDisruptionBudget", agents) for pod in pending]


def test_a_daemonset_rollout_takes_one_broker_at_a_time(scene):
    """kubernetes#91492"""
    _, agents = brokers_and_agents(scene, spare_node=True)
    for done in (1, 2):
        blocked_agents(scene, agents, 3 - done)
        until(lambda: len(scene.replicas("broker")) == 3)
        assert len(scene.evicted()) == done
        for pod in scene.replicas("broker"):
            scene.patch(
                "Pod", pod["metadata"]["name"], {"metadata": {"annotations": {objects.READY: "true"}}}
            )
    until(lambda: len(scene.replicas("agent", agents)) == 3)
    assert len(scene.evicted()) == 3


def test_with_nowhere_to_go_one_broker_is_lost_at_most_and_the_pdb_is_not_named(scene):
    """kubernetes#91492"""
    _, agents = brokers_and_agents(scene, spare_node=False)
    messages = blocked_agents(scene, agents, 2)
    assert len(messages) == 2
    assert not any("brokers-budget" in each for each in messages)
    assert len(scene.evicted()) == 1


def test_a_new_default_class_starts_no_cascade(scene):
    """Grafana Labs, 2019"""
    scene.node(cpu=16), scene.node(cpu=16)
    scene.deploy("ingester", "", 4, replicas=8)
    scene.let_the_operator_catch_up()
    scene.create(objects.priority_class("medium", 1000, managed=True, globalDefault=True))
    assert "8 running pods with no class" in scene.warnings
    until(lambda: scene.admits(objects.pod("probe"))["spec"]["priority"] == 1000)
    scene.submit("newcomer", cpu=4)
    scene.refused_for("newcomer", "replacement would not have a lower priority")
    assert [pod["spec"]["priority"] for pod in scene.replicas("ingester")] == [0] * 8


def test_an_autoscaler_gets_its_chance(scene):
    """kubernetes#137655"""
    scene.run("job", "p1", 4, scene.node(cpu=4), age=3 * 3600)
    scene.policy(objects.eviction_policy("wait", asPreemptor={"waitFor": "10m"}))
    scene.submit("urgent", "m6", 4)
    scene.refused_for("urgent", "autoscaler")
    assert not scene.nomination("urgent")
    joined = scene.node(cpu=4)
    assert scene.placed("urgent") == joined
    assert scene.evicted() == []


def test_eviction_follows_when_no_node_comes_within_the_wait(scene):
    """kubernetes#137655"""
    scene.run("job", "p1", 4, scene.node(cpu=4), age=3 * 3600)
    scene.policy(objects.eviction_policy("wait", asPreemptor={"waitFor": "2s"}))
    scene.submit("urgent", "m6", 4)
    until_when = scene.refused_for("urgent", "autoscaler").rpartition("until ")[2][:19]
    assert scene.record("urgent")["spec"]["plannedAt"][:19] >= until_when
    assert scene.evicted() == ["job"]


def gpu_jobs(scene, *ages):
    gpu = {"nvidia.com/gpu": "1"}
    scene.policy(objects.eviction_policy("settle", asVictim={"minRunTime": "30m"}))
    for name, age in zip(("p100", "p200"), ages, strict=True):
        scene.run(name, name, 1, scene.node(resources=gpu), age=age, requests=gpu)
    scene.submit("urgent", "m1000", 1, requests=gpu)


def test_a_young_pod_is_spared_for_an_older_one_of_higher_priority(scene):
    """scheduler-plugins#205"""
    gpu_jobs(scene, 5 * 60, 50 * 60)
    scene.running("urgent")
    assert scene.evicted() == ["p200"]


def test_when_all_are_too_young_it_says_until_when_and_then_acts(scene):
    """scheduler-plugins#205"""
    gpu_jobs(scene, 5 * 60, 30 * 60 - 6)
    scene.refused_for("urgent", "minimum run time until 20")
    scene.running("urgent")
    assert scene.evicted() == ["p200"]


def test_it_gives_up_when_something_refills_each_freed_slot(scene):
    """kubernetes#130429"""
    node, held = scene.node(resources={"pods": "2"}), ["example.com/hold"]
    for index in range(2):
        scene.run(f"filler-{index}", "p1", 0, node, finalizers=held)
    scene.submit("urgent", "m6", 0)
    for index in range(2, 5):
        (victim,) = until(
            lambda: [pod for pod in scene.list("Pod") if "deletionTimestamp" in pod["metadata"]]
        )
        scene.run(f"filler-{index}", "p1", 0, node, finalizers=held)
        scene.patch("Pod", victim["metadata"]["name"], {"metadata": {"finalizers": None}})
        until(lambda victim=victim: not scene.get("Pod", victim["metadata"]["name"]))
    scene.refused_for("urgent", "repeatedly led to no binding")
    assert len(scene.evicted()) == 3
    until(lambda: 'waiting_pods{reason="TriesExhausted"} 1.0' in scene.operator.fetch("/metrics"))
    until(lambda: not scene.nomination("urgent"))


def test_a_deployment_pod_goes_rather_than_a_daemonset_pod(scene):
    """kubernetes#141227"""
    first = scene.node(cpu=4, labels={"role": "first"})
    scene.deploy("web", "", 2, age=3600)
    scene.deploy("agent", "", 2, kind="DaemonSet", nodeSelector={"role": "first"})
    second = scene.node(cpu=2)
    scene.submit("urgent", "m6", 2, nodeSelector={"role": "first"})
    assert scene.placed("urgent") == first
    until(lambda: [pod["spec"]["nodeName"] for pod in scene.replicas("web")] == [second])
    assert [name[:4] for name in scene.evicted()] == ["web-"]


@pytest.mark.portable
def test_an_anti_affinity_behind_the_shortage_is_named(scene):
    """kubernetes#97182"""
    node = scene.node(cpu=4)
    scene.run("db", "p9", 2, node, labels={"app": "db"})
    scene.run("low", "p1", 2, node)
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "db"}}}
    scene.submit(
        "urgent",
        "m6",
        2,
        affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
    )
    assert "Insufficient cpu" in scene.unschedulable("urgent")
    scene.refused_for("urgent", "anti-affinity")
    assert scene.survivors() == {"db", "low"}


def test_a_victim_that_never_finishes_is_reported_and_another_is_taken_once(scene):
    """kubernetes#95752"""
    scene.run(
        "stuck", "p1", 4, scene.node(cpu=4), finalizers=["example.com/hold"], terminationGracePeriodSeconds=1
    )
    other = scene.node(cpu=4)
    scene.run("p10", "p10", 4, other)
    scene.submit("urgent", "m60", 4)
    assert scene.placed("urgent", timeout=90) == other
    scene.event("urgent", "PreemptionFailed", "still terminating")
    assert scene.evicted() == ["stuck", "p10"]


@pytest.mark.portable
def test_a_pdb_with_an_empty_selector_covers_its_whole_namespace(scene):
    """kubernetes#141785"""
    elsewhere = scene.new_namespace()
    scene.run("p10", "p10", 4, scene.node(cpu=4))
    scene.run("p50", "p50", 4, scene.node(cpu=4), namespace=elsewhere)
    scene.pdb("everything", {}, healthy=1, minAvailable=1)
    scene.submit("urgent", "m60", 4)
    scene.running("urgent")
    assert scene.evicted() == ["p50"]


def test_a_plan_needing_two_of_a_pdb_that_allows_one_evicts_neither(scene):
    node = scene.node(cpu=4)
    for name in ("a", "b"):
        scene.run(name, "p1", 2, node, labels={"app": "db"})
    scene.pdb("db", {"app": "db"}, healthy=2, minAvailable=1)
    scene.submit("urgent", "m6", 4)
    scene.refused_for("urgent", "PodDisruptionBudget")
    assert scene.survivors() == {"a", "b"}
    scene.patch("PodDisruptionBudget", "db", {"spec": {"minAvailable": 0}})
    scene.running("urgent")


def test_an_unready_pod_may_go_under_always_allow_and_overlapping_pdbs_shield_theirs(scene):
    scene.run("twice", "p1", 4, scene.node(cpu=4), labels={"a": "1", "b": "1"})
    scene.run(
        "unready", "p2", 4, scene.node(cpu=4), labels={"app": "db"}, annotations={objects.READY: "false"}
    )
    for label in "ab":
        scene.pdb(label, {label: "1"}, healthy=1, minAvailable=0)
    scene.pdb("db", {"app": "db"}, healthy=0, minAvailable=1)
    scene.submit("urgent", "m6", 4)
    assert "several PodDisruptionBudgets" in scene.refused_for("urgent", "PodDisruptionBudget blocks")
    scene.patch("PodDisruptionBudget", "db", {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}})
    scene.running("urgent")
    assert scene.evicted() == ["unready"]


def test_a_burst_shares_one_pdb(scene):
    for index in range(8):
        scene.run(f"db-{index}", "p1", 4, scene.node(cpu=4), labels={"app": "db"})
    scene.pdb("db", {"app": "db"}, healthy=8, minAvailable=5)
    scene.deploy("urgent", "m6", 4, replicas=8, ready=False)
    until(lambda: len(scene.replicas("urgent")) == 3 and len(scene.replicas("urgent", phase="Pending")) == 5)
    for pod in scene.replicas("urgent", phase="Pending"):
        scene.refused_for(pod["metadata"]["name"], "PodDisruptionBudget")
    assert len(scene.evicted()) == 3


def test_history_after_the_schedulers_pod_changed_nodes_and_one_pdb_was_broken_thrice(scene):
    for index in range(3):
        scene.run(f"db-{index}", "p1", 4, scene.node(), labels={"app": "db"}, finalizers=[objects.HOLD])
    scene.pdb("db", {"app": "db"}, healthy=3, minAvailable=3)
    scene.submit("stock", "p6", 4)
    first = scene.record("stock", "InProgress", by="Scheduler")["spec"]["node"]
    scene.submit("higher", "p9", 4, nodeSelector={HOSTNAME: first})
    until(lambda: scene.nomination("higher"))
    scene.nudge_the_scheduler()
    scene.submit("third", "p6", 4)
    until(lambda: not scene.survivors())
    for index in range(3):
        scene.patch("Pod", f"db-{index}", {"metadata": {"finalizers": None}})
    assert scene.placed("stock") != first
    assert scene.record("stock", "BoundElsewhere", by="Scheduler")["spec"]["node"] == first
    scene.record("third", by="Scheduler")
    until(lambda: sum(len(each["status"].get("evicted", ())) for each in scene.records("Scheduler")) >= 3)

    told = prose("history", "-n", scene.namespace, KUBECONFIG=scene.sandbox.kubeconfig)
    assert "1 PDB broken" in told
    assert "never bound" not in told
