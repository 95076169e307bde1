"""Who is evicted for whom, in the plainest cases."""

import pytest

from priority_operator.sandbox import objects
from priority_operator.sandbox.install import Replica
from tests.support.kube import until
from tests.support.storage import bound_claim


def full_node(scene):
    node = scene.node(cpu=4)
    scene.run("p7", "p7", 2, node)
    scene.run("p5", "p5", 2, node)
    return node


@pytest.mark.portable
def test_the_lower_pod_is_evicted_and_both_sides_are_told(scene):
    node = full_node(scene)
    scene.submit("p6", "m6", 2)
    assert scene.placed("p6") == node
    assert scene.survivors() == {"p6", "p7"}
    assert "pod p5" in scene.event("p6", "Preempting")
    assert "pod p6" in scene.event("p5", "Preempted")
    for pod in scene.list("Pod"):
        assert not pod["metadata"].get("annotations")
        assert not pod["metadata"].get("finalizers")


@pytest.mark.portable
def test_a_plain_never_pod_waits_and_goes_first_when_room_appears(scene):
    full_node(scene)
    # The older pod is tried last: the scheduler would let it pass a higher one that is still backing off.
    scene.submit("p4", "n4", 2, schedulingGates=[{"name": "example.com/later"}])
    scene.submit("p6", "n6", 2)
    scene.unschedulable("p6")
    scene.patch("Pod", "p4", {"spec": {"schedulingGates": None}})
    scene.unschedulable("p4")
    scene.let_the_operator_catch_up()
    assert scene.survivors() == {"p5", "p7"}
    scene.delete("Pod", "p7")
    scene.running("p6")
    assert scene.survivors() == {"p5", "p6"}


@pytest.mark.portable
def test_a_stock_class_costs_one_victim_and_it_is_the_schedulers(scene):
    full_node(scene)
    other = scene.node(cpu=2)
    scene.run("also-p5", "p5", 2, other)
    scene.submit("p6", "p6", 2)
    scene.running("p6")
    scene.let_the_operator_catch_up()
    assert len(scene.survivors() & {"p5", "also-p5"}) == 1
    assert scene.records() == []


def test_the_operator_steps_in_where_the_schedulers_preemption_is_off(private):
    scene = private(scheduler_preempts=False)
    Replica(scene.sandbox).start()
    full_node(scene)
    scene.submit("p6", "p6", 2)
    scene.running("p6")
    assert scene.evicted() == ["p5"]


@pytest.mark.portable
def test_pods_of_equal_or_higher_priority_are_never_evicted(scene):
    full_node(scene)
    scene.submit("also-p5", "m5", 2)
    assert scene.refused_for("also-p5").endswith("No eviction could help.")
    assert scene.survivors() == {"p5", "p7"}


@pytest.mark.portable
def test_small_higher_pods_on_every_node_make_a_large_pod_hopeless(scene):
    for index in range(3):
        node = scene.node(cpu=4)
        scene.run(f"small-{index}", "p9", "100m", node)
        scene.run(f"low-{index}", "p1", 1, node)
    scene.submit("large", "m6", 4)
    assert "3 Insufficient cpu" in scene.unschedulable("large")
    assert "No eviction could help" in scene.refused_for("large", "3 nodes")
    assert len(scene.survivors()) == 6


def test_requests_count_against_allocatable_not_capacity(scene):
    manifest = objects.node("roomy", cpu=10)
    manifest["status"]["capacity"] = manifest["status"]["capacity"] | {"cpu": "16"}
    scene.create(manifest)
    scene.run("kept", "p9", 7, "roomy")
    scene.run("low", "p1", 1, "roomy")
    scene.submit("quarter", "m6", "2500m")
    scene.running("quarter")
    assert scene.evicted() == ["low"]


@pytest.mark.portable
def test_prod_survives_a_lost_node_on_room_taken_from_dev_alone(scene):
    nodes = [scene.node(cpu=4) for _ in range(3)]
    scene.deploy("prod", "m1000000", 1, replicas=6)
    scene.deploy("dev", "p100", 1, replicas=6)
    placed = [pod["spec"]["nodeName"] for pod in scene.replicas("prod")]
    lost = max(nodes, key=placed.count)
    scene.lose_node(lost)
    until(lambda: sum(pod["spec"]["nodeName"] != lost for pod in scene.replicas("prod")) == 6)
    victims = scene.evicted()
    assert len(victims) == placed.count(lost)
    assert all(name.startswith("dev-") for name in victims)


def test_a_victims_replacement_cannot_steal_the_room(scene):
    node = scene.node(cpu=4)
    scene.deploy("quick", "p1", 2)
    scene.run("slow", "p1", 2, node, finalizers=[objects.HOLD])
    scene.submit("urgent", "m6", 4)
    until(lambda: scene.survivors() == set())
    (replacement,) = until(lambda: scene.replicas("quick", phase="Pending"))
    until(lambda: len(scene.list("Pod")) == 3)  # half the node is free now
    scene.submit("latecomer", "p1", 2)
    scene.unschedulable(replacement["metadata"]["name"])
    scene.unschedulable("latecomer")
    scene.patch("Pod", "slow", {"metadata": {"finalizers": None}})
    scene.running("urgent")
    assert scene.survivors() == {"urgent"}


@pytest.mark.parametrize(
    ("allocatable", "requests"),
    [
        ({"nvidia.com/gpu": "1"}, {"nvidia.com/gpu": "1"}),
        ({"pods": "2"}, {}),
        ({"memory": "1Gi"}, {"memory": "600Mi"}),
    ],
    ids=["gpu", "pod slots", "memory"],
)
def test_any_scarce_resource_is_a_trigger(scene, allocatable, requests):
    node = scene.node(cpu=4, resources=allocatable)
    scene.run("bystander", "p2", "100m", node)
    scene.run("holder", "p1", "100m", node, requests=requests)
    scene.submit("urgent", "m6", "100m", requests=requests)
    scene.running("urgent")
    assert scene.evicted() == ["holder"]


def test_gated_pods_and_other_schedulers_pods_are_left_alone(scene):
    full_node(scene)
    scene.submit("hopeless", "m9", 100)
    scene.submit("gated", "m6", 2, schedulingGates=[{"name": "example.com/gate"}])
    scene.submit("foreign", "m6", 2, schedulerName="other")
    scene.let_the_operator_catch_up()
    assert scene.survivors() == {"p5", "p7"}


def test_a_pod_whose_class_is_gone_keeps_its_number_and_can_be_evicted(scene):
    scene.run("orphan", "p5", 2, scene.node(2))
    scene.delete("PriorityClass", "p5")
    scene.submit("lower", "m4", 2)
    scene.refused_for("lower", "too little would be free")
    scene.submit("p6", "m6", 2)
    scene.running("p6")
    assert scene.evicted() == ["orphan"]


def test_one_victims_room_serves_several_pods(scene):
    scene.run("large", "p1", 4, scene.node(cpu=4), annotations={objects.STOP_SECONDS: "1"})
    scene.run("other", "p1", 4, scene.node(cpu=4), age=3600)
    scene.deploy("urgent", "m6", 1, replicas=4)
    assert scene.evicted() == ["large"]


def test_events_name_nothing_in_other_namespaces_but_the_record_does(scene):
    elsewhere = scene.new_namespace()
    victim = scene.run("secret-job", "p1", 4, scene.node(cpu=4), namespace=elsewhere, age=7200)
    preemptor = scene.submit("secret-service", "m6", 4)
    told_preemptor = scene.event("secret-service", "Preempting", victim["metadata"]["uid"])
    told_victim = scene.event("secret-job", "Preempted", preemptor["metadata"]["uid"], elsewhere)
    assert "secret" not in told_preemptor + told_victim
    assert elsewhere not in told_preemptor

    record = scene.record("secret-service")
    (recorded,) = record["spec"]["victims"]
    assert (recorded["namespace"], recorded["name"], recorded["priority"]) == (elsewhere, "secret-job", 1)
    assert recorded["lostWork"] == pytest.approx(2, abs=0.05)
    name = record["metadata"]["name"]
    scene.kubectl("wait", "--for=condition=Ready", f"preemption/{name}")
    assert {"Operator", "secret-service", "Bound"} <= set(scene.kubectl("get", "pre", name).stdout.split())


def test_a_statefulset_is_placed_where_its_volume_is(scene):
    near, far = scene.node(labels={"zone": "a"}), scene.node(labels={"zone": "b"})
    scene.run("old", "p1", 4, near, age=36_000)
    scene.run("young", "p1", 4, far)
    scene.create(*bound_claim("data", "zone", "a"))
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    scene.deploy("db", "m6", 4, kind="StatefulSet", volumes=volumes)
    assert scene.evicted() == ["old"]


def test_nothing_is_evicted_for_a_pod_that_uses_what_is_not_modelled(scene):
    full_node(scene)
    disk = {
        "name": "disk",
        "iscsi": {"targetPortal": "127.0.0.1", "iqn": "iqn.2001-04.com.example:disk", "lun": 0},
    }
    scene.submit("p6", "m6", 2, volumes=[disk])
    scene.refused_for("p6", "not modelled (inline iscsi volumes)")
    assert scene.survivors() == {"p5", "p7"}


def test_a_higher_pod_that_asked_to_wait_is_not_served_by_accident(scene):
    full_node(scene)
    scene.submit("patient", "n9", 2)
    scene.submit("p6", "m6", 2)
    scene.refused_for("p6", "higher priority would take the room")
    scene.delete("Pod", "patient")
    scene.running("p6")
