"""Whatever ends a move halfway, the service stays whole and no pod stays detached."""

from contextlib import contextmanager

import pytest

from priority_operator.sandbox import objects
from priority_operator.sandbox.install import Replica
from priority_operator.sandbox.objects import HOLD, READY
from tests.support.kube import until
from tests.support.moves import (
    back_with_its_replica_set,
    detached,
    moves_of,
    place_holders,
    policy,
    ready_counts,
    replacement,
    rolled_out,
    service,
)


def make_ready(scene, pod):
    scene.patch("Pod", pod["metadata"]["name"], {"metadata": {"annotations": {READY: "true"}}})


def hesitant_service(scene):
    """One replica on the only large node. Its pods are Ready only when a test says so."""
    scene.big = scene.node(4)
    scene.deploy("web", "p1", 2, annotations={READY: "false"})
    (old,) = scene.replicas("web")
    make_ready(scene, old)
    rolled_out(scene, "web")
    scene.small = scene.node(2)
    return old["metadata"]["name"]


def in_mid_move(scene, pdb=True):
    old = hesitant_service(scene)
    if pdb:
        scene.pdb("web", {"app": "web"}, 1, minAvailable=1)
    scene.submit("urgent", "m6", cpu=4)
    new = replacement(scene, "web", [old])
    assert detached(scene) == [old]
    return old, new


def test_a_move_is_undone_when_its_preemptor_is_deleted(scene):
    old, _ = in_mid_move(scene)
    with ready_counts(scene, "web") as counts:
        scene.delete("Pod", "urgent")
        back_with_its_replica_set(scene, "web", old)
    assert min(counts) == 1
    scene.event(old, "MoveUndone", "belongs to its ReplicaSet again")
    assert moves_of(scene.record("urgent", "Withdrawn")) == []


def test_a_higher_pod_that_takes_the_node_in_mid_move_moves_the_service_too(scene):
    old, first = in_mid_move(scene, pdb=False)
    with ready_counts(scene, "web") as counts:
        scene.submit("higher", "m9", cpu=4)
        make_ready(scene, replacement(scene, "web", [old, first["metadata"]["name"]]))
        assert scene.placed("higher") == scene.big
    assert min(counts) == 1


def test_under_a_full_quota_the_move_is_undone_and_a_victim_goes_instead(scene):
    scene.node(4)
    (old,) = service(scene, "web", "p2")
    scene.run("batch", "p1", 4, other := scene.node(4))
    scene.node(2)
    policy(scene, asPreemptor={"moves": "First"})
    scene.submit("urgent", "m6", cpu=4, schedulingGates=[{"name": "example.com/later"}])
    scene.kubectl("create", "quota", "full", "--hard=pods=3", f"--namespace={scene.namespace}")
    status = '--patch={"status": {"hard": {"pods": "3"}, "used": {"pods": "3"}}}'
    scene.kubectl("patch", "quota", "full", "--subresource=status", status, f"--namespace={scene.namespace}")
    until(lambda: not scene.admits(objects.pod("probe")))
    scene.patch("Pod", "urgent", {"spec": {"schedulingGates": None}})
    assert scene.placed("urgent") == other
    assert scene.record("urgent", "Failed")["status"]["reason"] == "MoveFailed"
    scene.event("urgent", "PreemptionFailed", "was refused")
    back_with_its_replica_set(scene, "web", old)


@pytest.mark.parametrize("cascade", ["Background", "Foreground"])
def test_a_detached_pod_goes_with_its_deleted_deployment(scene, cascade):
    in_mid_move(scene, pdb=False)
    scene.delete("Deployment", "web", propagationPolicy=cascade)
    until(lambda: not scene.list("Pod", labelSelector="app=web"))


def test_a_pdb_that_outlives_the_deployment_keeps_the_pod_until_it_goes_too(scene):
    old, _ = in_mid_move(scene)
    scene.delete("Deployment", "web")
    scene.event(old, "StillDetached", "Delete it, or its PodDisruptionBudget")
    scene.delete("PodDisruptionBudget", "web")
    assert scene.placed("urgent") == scene.big


def test_a_rollout_in_mid_move_takes_the_detached_pod_with_it(scene):
    old, _ = in_mid_move(scene)
    scene.node(2)
    scene.patch("Deployment", "web", {"spec": {"template": {"metadata": {"annotations": {READY: "true"}}}}})
    assert scene.placed("urgent") == scene.big
    until(lambda: len(scene.list("Pod", labelSelector="app=web")) == 1)
    assert not scene.get("Pod", old) and not detached(scene)


def test_scaling_in_mid_move_leaves_the_number_of_pods_that_was_asked_for(scene):
    old, new = in_mid_move(scene)
    scene.node(2)
    scene.patch("Deployment", "web", {"spec": {"replicas": 2}})
    second = replacement(scene, "web", [old, new["metadata"]["name"]])
    make_ready(scene, second)
    scene.let_the_operator_catch_up()
    assert detached(scene) == [old]
    with ready_counts(scene, "web") as counts:
        scene.patch("Deployment", "web", {"spec": {"replicas": 1}})  # which deletes the replacement
        assert scene.record("urgent", "Withdrawn")["status"]["reason"] == "NoPlace"

        def bound_once_all_are_ready():
            for pod in scene.replicas("web"):
                make_ready(scene, pod)
            return "urgent" in scene.survivors()

        until(bound_once_all_are_ready)
    assert min(counts) == counts[-1] == 1 and not detached(scene)


def test_a_replacement_that_the_scheduler_puts_elsewhere_serves_as_well(scene):
    big = scene.node(4)
    (old,) = service(scene, "web")
    tight, roomy = scene.node(2), scene.node(3)
    scene.submit("urgent", "m6", cpu=4)
    assert scene.placed("urgent") == big
    assert scene.record("urgent")["spec"]["victims"][0]["move"]["toNode"] == tight
    assert replacement(scene, "web", [old])["spec"]["nodeName"] == roomy


def test_a_plan_goes_on_without_a_victim_that_it_no_longer_needs(scene):
    old = hesitant_service(scene)
    scene.pdb("web", {"app": "web"}, 1, minAvailable=1)
    scene.patch("Node", f"{scene.big}/status", {"status": {"allocatable": {"cpu": "5"}}})
    scene.run("batch", "p1", 2, scene.big)
    scene.run("higher", "p9", 1, scene.big)
    scene.submit("urgent", "m6", cpu=3)
    new = replacement(scene, "web", [old])
    scene.delete("Pod", "higher", gracePeriodSeconds=0)
    make_ready(scene, new)
    assert scene.placed("urgent") == scene.big
    (record,) = scene.records()
    assert len(record["spec"]["victims"]) == 2 and len(moves_of(scene.record("urgent"))) == 1


@contextmanager
def no_operator(scene):
    scene.sandbox.processes.kill(scene.operator.name)
    yield
    scene.free_the_lease()
    scene.operator = Replica(scene.sandbox, f"operator-{scene.namespace}-next")
    scene.operator.start()


@pytest.mark.parametrize("record", ["kept", "lost"])
def test_after_a_crash_the_move_is_undone_and_made_again(shaky, record):
    old, first = in_mid_move(shaky, pdb=False)
    with ready_counts(shaky, "web") as counts:
        with no_operator(shaky):
            if record == "lost":
                shaky.delete("Preemption")
        make_ready(shaky, replacement(shaky, "web", [old, first["metadata"]["name"]]))
        assert shaky.placed("urgent") == shaky.big
    assert min(counts) == counts[-1] == 1 and not detached(shaky)


def test_a_new_leader_removes_a_pod_whose_deployment_went_while_none_ran(shaky):
    old, _ = in_mid_move(shaky, pdb=False)
    with no_operator(shaky):
        shaky.delete("Pod", "urgent")
        shaky.delete("Deployment", "web")
        until(lambda: shaky.survivors() == {old} and not shaky.list("ReplicaSet"))
    until(lambda: not shaky.survivors())


def test_a_leader_that_is_stopped_leaves_no_pod_detached(shaky):
    old, _ = in_mid_move(shaky)
    assert shaky.operator.stop() == 0
    back_with_its_replica_set(shaky, "web", old)


def test_a_new_leader_hands_a_held_place_to_the_replacement_that_waits_for_it(shaky):
    big = shaky.node(4)
    shaky.deploy("db", "m6", 2, kind="StatefulSet", finalizers=[HOLD])
    small = shaky.node(2)
    policy(shaky, asVictim={"movable": True})
    shaky.submit("urgent", "m6", cpu=4)
    shaky.event("db-0", "Moved")
    with no_operator(shaky):
        shaky.submit("thief", "p1", cpu=2)
        shaky.patch("Pod", "db-0", {"metadata": {"finalizers": None}})
        assert shaky.placed("urgent") == big
        until(lambda: shaky.replicas("db", phase="Pending"))
    assert shaky.placed("db-0") == small
    until(lambda: not place_holders(shaky))


def test_another_pod_waits_until_a_move_is_undone_and_does_not_evict_the_detached_pod(scene):
    old, first = in_mid_move(scene, pdb=False)
    scene.submit("second", "m6", cpu=4)
    scene.refused_for("second")
    with ready_counts(scene, "web") as counts:
        scene.delete("Pod", "urgent")
        make_ready(scene, replacement(scene, "web", [old, first["metadata"]["name"]]))
        assert scene.placed("second") == scene.big
    assert min(counts) == 1
    assert moves_of(scene.record("second")) == [("web", "ReplacementFirst")]
