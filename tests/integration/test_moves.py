"""Moves, with the real ReplicaSet, StatefulSet, Job and disruption controllers."""

import pytest

from priority_operator.model.groups import GROUP_LABEL, GROUP_SIZE
from priority_operator.sandbox import objects
from priority_operator.sandbox.objects import HOLD, STARTUP_SECONDS
from tests.support.devices import gpu_node, gpus, needs_devices
from tests.support.kube import until
from tests.support.moves import detached, moves_of, place_holders, policy, ready_counts, replacement, service

STARTS_SLOWLY = {"annotations": {STARTUP_SECONDS: "1"}}
FIRST = {"asPreemptor": {"moves": "First"}}


@pytest.mark.parametrize("pdb", [{"minAvailable": 1}, {"minAvailable": "100%"}, {"maxUnavailable": 0}])
def test_a_service_that_its_pdb_pins_is_moved_and_is_never_without_a_ready_pod(scene, pdb):
    big = scene.node(4)
    (old,) = service(scene, "web", **STARTS_SLOWLY)
    scene.pdb("web", {"app": "web"}, 1, **pdb)
    small = scene.node(2)
    counters = ('moves_total{order="ReplacementFirst"}', 'evictions_total{by="Operator"}')
    moved, evicted = map(scene.metric, counters)
    with ready_counts(scene, "web") as counts:
        scene.submit("urgent", "m6", cpu=4)
        assert scene.placed("urgent") == big
    assert min(counts) == counts[-1] == 1 and max(counts) == 2
    new = replacement(scene, "web", [old])
    assert new["spec"]["nodeName"] == small and not detached(scene)
    spec = scene.record("urgent")["spec"]
    assert spec["victims"][0]["move"] == {"order": "ReplacementFirst", "fromNode": big, "toNode": small}
    assert (spec["moveCount"], spec["lostWork"]) == (1, 0)
    scene.event(old, "Moved", f"Pod {new['metadata']['name']} on node {small} has taken over")
    scene.event("urgent", "Preempting", f"by moving 1 pod (pod {old})")
    assert not scene.events(old, "Preempted") and not scene.events(old, "MoveUndone")
    assert list(map(scene.metric, counters)) == [moved + 1, evicted]


@pytest.mark.parametrize(
    ("moves", "outcome"), [("First", [("web", "ReplacementFirst")]), ("WhenBlocked", [("batch", "Evicted")])]
)
def test_moves_come_before_a_lower_job_only_where_a_policy_says_so(scene, moves, outcome):
    scene.node(4)
    service(scene, "web", "p2")
    scene.classes("p1")
    scene.create(objects.job(objects.pod("batch", "p1", 4, scene.node(4), age=3600)))
    until(lambda: scene.replicas("batch"))
    scene.node(2)
    policy(scene, asPreemptor={"moves": moves})
    scene.submit("urgent", "m6", cpu=4)
    assert moves_of(scene.record("urgent")) == outcome


def test_equals_are_moved_only_once_a_policy_calls_them_movable(scene):
    big = scene.node(4)
    service(scene, "web", "m6")
    scene.node(2)
    scene.submit("urgent", "m6", cpu=4)
    scene.refused_for("urgent")
    policy(scene, app="web", asVictim={"movable": True})
    assert scene.placed("urgent") == big
    assert moves_of(scene.record("urgent")) == [("web", "ReplacementFirst")]


def test_a_chain_of_three_with_a_lower_pod_waiting_for_each_gap(scene):
    """Each service fits only where the next one runs. The thief fits in any of those rooms."""
    nodes = []
    for name, cpu, size in (("a", 7, 8), ("b", 5, 7), ("c", 3, 5)):
        nodes.append(scene.node(size))
        service(scene, name, "p2", cpu)
        scene.pdb(name, {"app": name}, 1, minAvailable=1)
    nodes.append(scene.node(3))
    scene.submit("thief", "p1", cpu=4)
    scene.unschedulable("thief")
    scene.submit("urgent", "m6", cpu=8)
    assert scene.placed("urgent") == nodes[0]
    assert moves_of(scene.record("urgent")) == [(name, "ReplacementFirst") for name in "abc"]
    assert [scene.replicas(name)[0]["spec"]["nodeName"] for name in "abc"] == nodes[1:]
    assert "thief" not in scene.survivors()
    until(lambda: not place_holders(scene))


def test_several_pods_of_one_deployment_move_one_by_one_within_its_surge(scene):
    big = scene.node(3)
    service(scene, "web", cpu=1, replicas=3, spec={"minReadySeconds": 1})
    scene.pdb("web", {"app": "web"}, 3, maxUnavailable=0)
    scene.node(2)
    scene.node(1)
    with ready_counts(scene, "web") as counts:
        scene.submit("urgent", "m6", cpu=3)
        assert scene.placed("urgent") == big
    assert (min(counts), max(counts), counts[-1]) == (3, 4, 3)


def test_a_plan_evicts_only_once_its_moves_have_succeeded(scene):
    big = scene.node(4)
    (old,) = service(scene, "web", annotations={STARTUP_SECONDS: "2"})
    scene.pdb("web", {"app": "web"}, 1, minAvailable=1)
    scene.run("batch", "p1", 2, big)
    scene.node(2)
    scene.submit("urgent", "m6", cpu=4)
    until(lambda: "batch" not in scene.survivors())
    assert old not in scene.survivors()
    assert moves_of(scene.record("urgent")) == [("batch", "Evicted"), ("web", "ReplacementFirst")]


def test_a_gang_gets_its_nodes_by_moves(scene):
    big = {scene.node(4), scene.node(4)}
    service(scene, "web", cpu=3, replicas=2)
    scene.pdb("web", {"app": "web"}, 2, maxUnavailable=0)
    scene.node(3)
    scene.node(3)
    with ready_counts(scene, "web") as counts:
        for name in ("one", "two"):
            scene.submit(name, "m6", cpu=4, labels={GROUP_LABEL: "gang"}, annotations={GROUP_SIZE: "2"})
        assert {scene.placed("one"), scene.placed("two")} == big
    assert min(counts) == 2


@pytest.mark.parametrize(
    ("kind", "moved", "thief"),
    [
        ("StatefulSet", "p2", "p1"),
        # Before 1.34, a place is held only against lower pods.
        pytest.param("StatefulSet", "m6", "n6", marks=needs_devices),
        pytest.param("Job", "p1", "p1", marks=needs_devices),
    ],
)
def test_the_place_of_a_pod_that_is_evicted_first_is_held_until_its_replacement_has_it(
    scene, kind, moved, thief
):
    big = scene.node(4)
    scene.classes(moved, thief)
    pod = objects.pod("db", moved, 2, finalizers=[HOLD])
    scene.create(
        objects.job(pod, podReplacementPolicy="Failed") if kind == "Job" else objects.workload(kind, pod)
    )
    old = until(lambda: scene.replicas("db"))[0]["metadata"]
    small = scene.node(2)
    policy(scene, asVictim={"movable": True}, **FIRST)
    scene.submit("urgent", "m6", cpu=4)
    scene.event(old["name"], "Moved", f"Room is held for its replacement on node {small}")
    scene.submit("thief", thief, cpu=2)
    scene.unschedulable("thief")
    others = [each for each in scene.get("Pod", old["name"])["metadata"]["finalizers"] if each != HOLD]
    if kind == "Job":
        scene.patch("Pod", f"{old['name']}/status", {"status": {"phase": "Failed"}})
    scene.patch("Pod", old["name"], {"metadata": {"finalizers": others}})
    assert scene.placed("urgent") == big
    new = until(lambda: [each for each in scene.replicas("db") if each["metadata"]["uid"] != old["uid"]])
    assert new[0]["spec"]["nodeName"] == small and "thief" not in scene.survivors()
    assert moves_of(scene.record("urgent")) == [("db", "EvictionFirst")]
    until(lambda: not place_holders(scene))


@needs_devices
def test_claimed_devices_are_gathered_though_free_ones_lie_beside_the_old_pod(scene):
    big = gpu_node(scene, gpus=4, cpu=64)
    service(scene, "web", cpu=1, **gpus(scene, 1))
    scene.pdb("web", {"app": "web"}, 1, minAvailable=1)
    small = gpu_node(scene, gpus=1, cpu=2)
    with ready_counts(scene, "web") as counts:
        scene.submit("urgent", "m6", **gpus(scene, 4))
        assert scene.placed("urgent") == big
    assert min(counts) == 1 and scene.replicas("web")[0]["spec"]["nodeName"] == small
    assert moves_of(scene.record("urgent")) == [("web", "ReplacementFirst")]


@needs_devices
def test_devices_are_held_for_the_replacement_of_a_pod_that_is_evicted_first(scene):
    big = gpu_node(scene, gpus=2)
    scene.deploy("db", "m6", 1, kind="StatefulSet", finalizers=[HOLD], **gpus(scene, 1))
    small = gpu_node(scene, gpus=1)
    policy(scene, asVictim={"movable": True})
    scene.submit("urgent", "m6", **gpus(scene, 2))
    scene.event("db-0", "Moved")
    scene.submit("thief", "p1", nodeSelector={"kubernetes.io/hostname": small}, **gpus(scene, 1))
    until(lambda: "a device is held" in str(scene.get("Pod", "thief")["status"]))
    scene.delete("Pod", "thief")
    scene.patch("Pod", "db-0", {"metadata": {"finalizers": None}})
    assert scene.placed("urgent") == big
    assert scene.placed("db-0") == small


def test_observe_records_a_move_and_makes_none(scene):
    scene.node(4)
    (old,) = service(scene, "web")
    scene.node(2)
    policy(scene, mode="Observe")
    scene.submit("urgent", "m6", cpu=4)
    assert scene.record("urgent", "Observed")["spec"]["moveCount"] == 1
    scene.event("urgent", "WouldPreempt", "by moving 1 pod")
    assert scene.survivors() == {old} and not detached(scene)
