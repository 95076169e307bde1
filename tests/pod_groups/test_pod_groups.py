"""Kubernetes' own PodGroups, with the scheduler's gang scheduling switched on."""

import pytest

from priority_operator.sandbox import objects
from tests.integration.test_jobs import HOUR, full_nodes, start_job
from tests.support.kube import until
from tests.support.moves import place_holders


def create_pod_group(scene, min_count=0, **spec):
    policy = {"gang": {"minCount": min_count}} if min_count else {"basic": {}}
    scene.apply(
        {
            "apiVersion": "scheduling.k8s.io/v1alpha2",
            "kind": "PodGroup",
            "metadata": {"name": "group"},
            "spec": {"schedulingPolicy": policy, **spec},
        }
    )


def submit_members(scene, indexes, class_name="m6", **options):
    options |= {"labels": {"app": "member"}, "schedulingGroup": {"podGroupName": "group"}}
    for index in indexes:
        scene.submit(f"member-{index}", class_name, 4, **options)


def await_members(scene, count):
    until(lambda: len(scene.replicas("member")) == count)


def test_a_gang_gets_room_for_its_minimum_or_none(scene):
    full_nodes(scene, 2)
    create_pod_group(scene, 3)
    submit_members(scene, range(3))
    scene.refused_for("member-0", "only for 2 of 3")
    assert scene.records() == []
    scene.node()
    await_members(scene, 3)
    assert sorted(scene.evicted()) == ["low-0", "low-1"]


@pytest.mark.parametrize("min_count", [0, 2])
def test_as_many_run_as_can_where_the_pod_group_allows_it(scene, min_count):
    full_nodes(scene, 2)
    create_pod_group(scene, min_count)
    submit_members(scene, range(3))
    await_members(scene, 2)
    assert sorted(scene.evicted()) == ["low-0", "low-1"]


def test_nothing_goes_while_the_scheduler_holds_the_pods_back(scene):
    full_nodes(scene, 3)
    submit_members(scene, range(2))
    scene.let_the_operator_catch_up()
    create_pod_group(scene, 3)
    scene.let_the_operator_catch_up()
    assert scene.records() == []
    submit_members(scene, [2])
    await_members(scene, 3)
    assert len(scene.evicted()) == 3


def test_a_gang_keeps_its_room_while_its_slowest_victim_stops(scene):
    """The scheduler clears the nomination of a member that fits while its gang does not."""
    scene.node()
    scene.deploy("quick", "p1", 4)
    scene.run("slow", "p1", 4, scene.node(), finalizers=[objects.HOLD])
    create_pod_group(scene, 2)
    submit_members(scene, range(2))
    until(lambda: not scene.survivors())
    for _ in range(3):
        scene.nudge_the_scheduler()
        scene.let_the_operator_catch_up()
    scene.patch("Pod", "slow", {"metadata": {"finalizers": None}})
    await_members(scene, 2)
    assert sorted(name.partition("-")[0] for name in scene.evicted()) == ["quick", "slow"]
    until(lambda: not place_holders(scene))


def test_an_indexed_job_is_the_gang_that_its_controller_makes(scene):
    full_nodes(scene, 2)
    start_job(scene, "member", "m6", 4, 3, {"completionMode": "Indexed"})
    member = until(lambda: scene.replicas("member", phase="Pending"))[0]
    assert member["spec"]["schedulingGroup"]
    scene.refused_for(member["metadata"]["name"], "only for 2 of 3")
    scene.node()
    await_members(scene, 3)


@pytest.mark.parametrize(("min_count", "victim"), [(3, "lone"), (2, "member"), (0, "member")])
def test_a_gang_at_its_minimum_is_priced_whole(scene, min_count, victim):
    scene.run("lone", "p1", 4, scene.node(), age=15 * HOUR)
    for _ in range(3):
        scene.node()
    create_pod_group(scene, min_count)
    submit_members(scene, range(3), "p1", age=10 * HOUR)
    await_members(scene, 3)
    scene.submit("urgent", "m6", 4)
    scene.running("urgent")
    assert [name.partition("-")[0] for name in scene.evicted()] == [victim]


def test_nothing_goes_for_a_gang_with_a_topology_constraint(scene):
    full_nodes(scene, 2)
    create_pod_group(scene, 2, schedulingConstraints={"topology": [{"key": "rack"}]})
    submit_members(scene, range(2))
    scene.refused_for("member-0", "spec.schedulingConstraints")
    assert scene.records() == []
