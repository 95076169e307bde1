"""`kubectl priority simulate` where the operator moves pods."""

import json
from functools import partial

import pytest

from priority_operator.cli.plugin import node_losses
from priority_operator.sandbox.objects import eviction_policy, node, priority_class
from tests.support.offline import ago, pdb
from tests.support.plugin import quota, write_snapshot
from tests.unit.test_simulate import app_on, deployment, forecast, told

FIRST = eviction_policy("first", asPreemptor={"moves": "First"})
MOVABLE = eviction_policy("movable", asVictim={"movable": True})
URGENT = deployment("urgent", "m6", 4)


@pytest.fixture
def snapshot(tmp_path):
    return partial(write_snapshot, tmp_path, priority_class("m6", 6, managed=True))


def service(name, cpu, nodes, class_name="p2", start_up=20, **options):
    manifest, *pods = app_on(name, class_name, cpu, nodes, age=3600, **options)
    for each in pods:
        each["status"]["conditions"][0]["lastTransitionTime"] = ago(3600 - start_up)
    return [manifest, *pods]


def pinned(name, replicas=1):
    """A PDB that allows no eviction."""
    manifest = pdb(
        name, {"app": name}, 0, currentHealthy=replicas, desiredHealthy=replicas, expectedPods=replicas
    )
    manifest["spec"]["maxUnavailable"] = 0
    return manifest


def scattered(**options):
    return [node("a", 4), node("b", 2), *service("web", 2, "a", **options), pinned("web")]


def test_a_move_loses_nothing_and_delays_the_urgent_pod_by_the_start_up(snapshot):
    source = snapshot(*scattered())
    workloads, pods = forecast(source, apply=[URGENT])
    assert {key: pods["web-0"].get(key) for key in ("move", "movedFor", "node", "evictedBy", "lostWork")} == {
        "move": "ReplacementFirst",
        "movedFor": "default/urgent-0",
        "node": "b",
        "evictedBy": None,
        "lostWork": None,
    }
    assert [workloads["web"][key] for key in ("running", "evicted", "moved", "delay")] == [
        [1, 1],
        [0, 0],
        [1, 1],
        0,
    ]
    assert (pods["urgent-0"]["node"], workloads["urgent"]["delay"]) == ("a", 22)
    text = told(source, "--pods", apply=[URGENT])
    assert text.startswith("Yes: every workload gets its pods. 1 pod would be moved.")
    assert "survives after 22s" in text
    assert "Moved by the operator for default/urgent-0, replacement first." in text
    assert "evicted" not in text.lower()


def test_a_move_of_many_minutes_counts_as_a_delay(snapshot):
    assert "delayed by 10m" in told(snapshot(*scattered(start_up=600)), apply=[URGENT], exits=1)


@pytest.mark.parametrize(("room", "moved", "evicted"), [(4, 1, 0), (3, 0, 1)])
def test_a_move_needs_quota_for_the_extra_pod_or_a_victim_goes_instead(snapshot, room, moved, evicted):
    batch = app_on("batch", "p1", 4, "c", kind="StatefulSet")
    source = snapshot(*scattered(), node("c", 4), *batch, FIRST, quota("default", {"pods": room}))
    workloads, pods = forecast(source, "--min-priority", 2, apply=[URGENT])
    assert ("web" in workloads, "batch" in workloads) == (moved, evicted)
    assert ("exceed pods in ResourceQuota" in pods["urgent-0"].get("failedMove", "")) == evicted
    assert pods["urgent-0"]["node"] == "ac"[evicted]


def test_under_a_full_quota_a_blocked_pod_stays_pending_and_is_told_why(snapshot):
    text = told(snapshot(*scattered(), quota("default", {"pods": 2})), apply=[URGENT], exits=1)
    assert "The move of default/web-0 fails" in text and "PodDisruptionBudget blocks" in text
    assert "would be moved" not in text


@pytest.mark.parametrize(("room", "verdict"), [(5, "survives"), (4, "fails")])
def test_replacements_that_start_together_need_quota_together(snapshot, room, verdict):
    apps = [each for name in ("web", "api") for each in (*service(name, 2, "a"), pinned(name))]
    source = snapshot(node("a", 4), node("b", 2), node("c", 2), *apps, quota("default", {"pods": room}))
    workloads, _ = forecast(source, apply=[URGENT], exits=verdict == "fails")
    assert workloads["urgent"]["verdict"] == verdict
    assert len(workloads) == (3 if verdict == "survives" else 1)


def test_a_plan_that_finds_the_quota_used_by_another_plans_move_is_tried_again_later(snapshot):
    apps = [
        each for name, on in (("web", "a"), ("api", "b")) for each in (*service(name, 2, on), pinned(name))
    ]
    nodes = (node("a", 4), node("b", 4), node("c", 2), node("d", 2))
    elsewhere = deployment("urgent", "m6", 4, replicas=2)
    elsewhere["metadata"]["namespace"] = "other"
    workloads, _ = forecast(
        snapshot(*nodes, *apps, quota("default", {"pods": 3})), apply=[elsewhere], exits=1
    )
    assert workloads["urgent"]["running"][1] == 2 and workloads["urgent"]["delay"] >= 300


def test_a_chain_goes_from_its_far_end(snapshot):
    apps = [
        each
        for name, cpu in (("a", 7), ("b", 5), ("c", 3))
        for each in (*service(name, cpu, name, start_up=8, terminationGracePeriodSeconds=5), pinned(name))
    ]
    source = snapshot(node("a", 8), node("b", 7), node("c", 5), node("d", 3), *apps)
    _, pods = forecast(source, apply=[deployment("urgent", "m6", 8)])
    assert {name: each["node"] for name, each in pods.items()} == {
        "urgent-0": "a",
        "a-0": "b",
        "b-0": "c",
        "c-0": "d",
    }
    assert pods["urgent-0"]["delay"] == 3 * 10 + 2 * 5


@pytest.mark.parametrize("room", [4, 3])
def test_a_mixed_plan_evicts_only_if_its_move_succeeds(snapshot, room):
    batch = app_on("batch", "p1", 2, "a", kind="StatefulSet")
    source = snapshot(*scattered(), *batch, quota("default", {"pods": room}))
    _, pods = forecast(source, apply=[URGENT], exits=1)
    assert {name: (each["outcome"], each.get("evictedBy")) for name, each in pods.items()} == (
        {"urgent-0": ("Placed", None), "web-0": ("Moved", None), "batch-0": ("Pending", "Operator")}
        if room == 4
        else {"urgent-0": ("Pending", None)}
    )


def test_a_pod_that_is_evicted_first_gets_the_place_that_is_held_for_it(snapshot, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1_800_000_000)
    db = app_on("db", "m6", 2, "a", kind="StatefulSet", age=7200)
    source = snapshot(node("a", 4), node("b", 2), node("c", 3), *db, MOVABLE)
    _, pods = forecast(source, apply=[URGENT])
    assert (pods["db-0"]["move"], pods["db-0"]["node"]) == ("EvictionFirst", "b")
    assert "1 pod would be moved, 1 of them evicted first, losing about 1." in told(source, apply=[URGENT])


@pytest.mark.parametrize(
    ("stored", "applied", "exits"),
    [({"type": "Recreate"}, {"type": "RollingUpdate"}, 0), (None, {"type": "Recreate"}, 1)],
)
def test_an_applied_strategy_decides_whether_a_pod_can_be_moved(snapshot, stored, applied, exits):
    web = deployment("web", "p2", 2, strategy=applied, age=3600)
    source = snapshot(
        node("a", 4), node("b", 2), *app_on("web", "p2", 2, "a", strategy=stored), pinned("web")
    )
    del web["spec"]["template"]["metadata"]["annotations"]
    assert ("would be moved" in told(source, apply=[web, URGENT], exits=exits)) == (not exits)


@pytest.mark.parametrize(("replicas", "verdict"), [(1, "survives"), (2, "fails")])
def test_a_new_deployments_pods_are_moved_only_once_it_is_rolled_out(snapshot, replicas, verdict):
    """Its second replica never finds a node, so its rollout never ends."""
    apart = {"nodeSelector": {"web": "yes"}}
    nodes = (node("a", 4, {"web": "yes"}), node("b", 3, {"web": "yes"}), node("lost", 4))
    prod = app_on("prod", "m6", 4, ["lost"])
    blocker = app_on("blocker", "p9", 3, "b") * (replicas == 2)
    source = snapshot(*nodes, node("c", 3, {"web": "yes"} if replicas == 1 else {}), *prod, *blocker, MOVABLE)
    web = deployment("web", "m6", 3, replicas, **apart)
    workloads, _ = forecast(source, "--lose-node", "lost", apply=[web], exits=verdict == "fails")
    assert workloads["prod"]["verdict"] == verdict
    assert workloads["web"]["moved"][1] == (verdict == "survives")


def test_a_move_into_room_that_another_plan_is_still_freeing_may_not_be_made(snapshot):
    def urgent(name, class_name, cpu, on):
        return deployment(name, class_name, cpu, nodeSelector={"kubernetes.io/hostname": on})

    batch = app_on("batch", "p1", 6, "b", kind="StatefulSet")
    source = snapshot(node("a", 4), node("b", 6), *service("web", 2, "a"), *batch, FIRST)
    changes = [
        priority_class("m7", 7, managed=True),
        urgent("one", "m7", 4, "b"),
        urgent("two", "m6", 4, "a"),
    ]
    workloads, pods = forecast(source, apply=changes, exits=1)
    assert pods["web-0"]["move"] == "ReplacementFirst"
    assert workloads["web"]["moved"] == workloads["web"]["evicted"] == [0, 1]


def test_a_replacement_is_not_moved_again(snapshot):
    only = {"nodeSelector": {"kubernetes.io/hostname": "a"}}
    source = snapshot(node("a", 4), node("b", 3), node("c", 2), *service("web", 2, "a"), pinned("web"))
    second = deployment("second", "m6", 3, nodeSelector={"kubernetes.io/hostname": "b"})
    first = deployment("first", "m7", 4, **only)
    _, pods = forecast(source, apply=[priority_class("m7", 7, managed=True), first, second], exits=1)
    assert (pods["web-0"]["node"], pods["second-0"]["outcome"]) == ("b", "Pending")


def test_a_move_that_is_under_way_counts_as_finished(snapshot):
    manifest, old, new = service("web", 2, "ab")
    old["metadata"] |= {"ownerReferences": [], "generateName": "web-x-"}
    old["metadata"]["labels"] = old["metadata"]["labels"] | {"pod-template-hash": "x.moving"}
    source = snapshot(node("a", 4), node("b", 2), manifest, old, new)
    assert list(forecast(source, apply=[URGENT])[1]) == ["urgent-0"]
    assert told(source, "--lose-node", "a") == "Yes: no pod is affected."


@pytest.mark.parametrize(
    "rules",
    [[FIRST], [], [MOVABLE], [eviction_policy("never", asPreemptor={"moves": "Never"})]],
    ids=["first", "last replica", "equals", "never"],
)
def test_cached_plans_miss_no_move(snapshot, monkeypatch, rules):
    web = service("web", 2, "a", "m6" if MOVABLE in rules else "p2")
    batch = [node("c", 4), *app_on("batch", "p1", 4, "c", kind="StatefulSet")] * (FIRST in rules)
    source = snapshot(
        node("a", 4), node("b", 2), node("z", 4), *app_on("prod", "m6", 4, "z"), *web, *batch, *rules
    )

    def losing_z():
        nodes = json.loads(told(source, "--each-node", "--min-priority", 6, "-o", "json"))["nodes"]
        return nodes[-1]["moves"], nodes[-1]["evictions"]

    exact = losing_z()
    monkeypatch.setattr(node_losses, "_CACHE_PLANS_FROM", 1)
    never = rules and rules[0]["metadata"]["name"] == "never"
    assert losing_z() == exact == (([0, 0], [1, 1]) if never else ([1, 1], [0, 0]))
    assert ("up to 1 move" in told(source, "--each-node", "--min-priority", 6)) == (not never)
