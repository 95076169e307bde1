"""The policies that end a wait, and classes that are released or deleted, on a real control plane."""

import json

from priority_operator.sandbox import objects
from priority_operator.sandbox.install import Replica
from priority_operator.sandbox.objects import STOP_SECONDS
from tests.integration.test_rights import manifests
from tests.support.helm import named
from tests.support.kube import until
from tests.support.moves import policy

SLOW = {"annotations": {STOP_SECONDS: "3600"}}


def test_a_pod_that_another_hand_has_evicted_is_awaited_and_no_old_bystander_goes(scene):
    node = scene.node()
    scene.run("evicted", "p1", 4, node, terminationGracePeriodSeconds=120, **SLOW)
    scene.run("bystander", "p1", 4, scene.node(), age=36_000)
    scene.delete("Pod", "evicted")
    scene.submit("urgent", "m6", 4)
    scene.event("urgent", "RoomHeld", "waits for 1 terminating pod")
    until(lambda: scene.metric('held_back_seconds{reason="Terminating"}'))
    scene.delete("Pod", "evicted", gracePeriodSeconds=0)
    assert scene.placed("urgent") == node and "bystander" in scene.survivors()


def test_a_policy_shortens_a_victims_grace_period_and_caps_the_evictions_for_a_workload(scene):
    for name in "ab":
        scene.run(name, "p1", 4, scene.node(), terminationGracePeriodSeconds=86_400, **SLOW)
    policy(scene, asVictim={"maxGracePeriod": "45s"})
    policy(scene, "capped", app="urgent", asPreemptor={"budget": {"maxEvictions": 1, "per": "1h"}})
    scene.submit("first", "m6", 4, labels={"app": "urgent"})
    (victim,) = until(lambda: [each for each in scene.list("Pod") if "deletionTimestamp" in each["metadata"]])
    assert victim["metadata"]["deletionGracePeriodSeconds"] == 45
    scene.submit("second", "m6", 4, labels={"app": "urgent"})
    scene.refused_for("second", "budget is used up")
    scene.submit("another", "m6", 4)
    scene.event("another", "Preempting")


def test_max_unavailable_over_a_jobs_pods_is_named_as_the_cause(scene):
    scene.node()
    scene.classes("p1")
    scene.create(objects.job(objects.pod("work", "p1", 4)))
    until(lambda: scene.replicas("work"))
    scene.create(objects.pdb("work", {"app": "work"}, maxUnavailable=1))
    until(lambda: "SyncFailed" in str(scene.get("PodDisruptionBudget", "work")["status"]))
    scene.submit("urgent", "m6", 4)
    scene.refused_for("urgent", "cannot count its pods")


def test_pods_of_a_class_that_is_deleted_or_released_are_served_or_told_why(scene):
    scene.run("low", "p1", 4, scene.node())
    gate = {"schedulingGates": [{"name": "example.com/later"}]}
    for name, class_name in (("deleted", "m5"), ("released", "m6"), ("patient", "n4")):
        scene.submit(name, class_name, 2, **gate)
    scene.let_the_operator_catch_up()
    for name in ("m5", "m6", "n4"):
        scene.delete("PriorityClass", name)
    scene.create(objects.priority_class("m6", 6))
    scene.patch("Pod", "patient", {"spec": {"schedulingGates": None}})
    scene.refused_for("patient", "its class is gone")
    scene.delete("Pod", "patient")
    scene.patch("Pod", "released", {"spec": {"schedulingGates": None}})
    scene.running("released")
    scene.run("filler", "p1", 2, scene.placed("released"))
    scene.patch("Pod", "deleted", {"spec": {"schedulingGates": None}})
    scene.running("deleted")
    assert scene.evicted() == ["low", "filler"]


def test_with_the_right_to_delete_pods_go_past_ignored_and_overlapping_pdbs(private):
    scene = private()
    scene.kubectl(
        "apply", "-f", "-", stdin=json.dumps(named(manifests("--allow-pdb-override"), "ClusterRole"))
    )
    for name in ("twice", "again"):
        scene.run(name, "p1", 4, scene.node(), labels={"app": "twice"})
    scene.run("ignored", "p2", 4, scene.node(), labels={"app": "ignored"})
    scene.pdb("lenient", {"app": "twice"}, healthy=2, minAvailable=0)
    scene.pdb("strict", {"app": "twice"}, healthy=2, minAvailable=1)
    scene.pdb("shut", {"app": "ignored"}, healthy=1, minAvailable=1)
    Replica(scene.sandbox).start()
    policy(scene, app="ignored", asVictim={"ignorePDBs": True})
    scene.deploy("urgent", "m6", 4, replicas=3, ready=False)
    until(lambda: len(scene.replicas("urgent")) == 2)
    scene.refused_for(
        scene.replicas("urgent", phase="Pending")[0]["metadata"]["name"], "PodDisruptionBudget blocks"
    )
    evicted = scene.evicted()
    broke = {
        each["name"]: each["brokePdb"] for record in scene.records() for each in record["spec"]["victims"]
    }
    assert sorted((name == "ignored", broke[name]) for name in evicted) == [(False, False), (True, True)]
