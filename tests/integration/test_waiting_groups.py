"""Groups that wait for room, beside the real scheduler. Their rules are in test_groups_as_preemptors.py."""

from priority_operator.model.groups import GROUP_LABEL, GROUP_MIN, GROUP_SIZE
from tests.support.kube import until
from tests.support.offline import REQUIRED


def full_nodes(scene, *racks):
    """The pods on later nodes have run longer."""
    for index, rack in enumerate(racks):
        scene.run(f"low-{index}", "p1", 4, scene.node(labels={"rack": rack}), age=600 * index)


def test_an_elastic_job_runs_with_as_many_workers_as_can_have_room_once_its_launcher_can(scene):
    full_nodes(scene, *"aaa")
    gang = {GROUP_LABEL: "train"}
    scene.submit("launcher", "", 2, labels=gang)
    for index in range(5):
        scene.submit(f"worker-{index}", "m6", 4, labels=gang, annotations={GROUP_MIN: "2", GROUP_SIZE: "6"})
    scene.refused_for("worker-4", "not for its pod launcher")
    assert scene.records() == []

    scene.node(cpu=2)
    until(lambda: sum(name.startswith("worker") for name in scene.survivors()) == 3)
    scene.running("launcher")
    assert len(scene.evicted()) == 3


def test_nothing_goes_for_ray_workers_until_their_head_has_room_which_it_gets_first(scene):
    full_nodes(scene, "a")
    ray = {"ray.io/cluster": "ray"}
    head = ray | {"ray.io/node-type": "head"}
    scene.submit("head", "m6", 4, labels=head, nodeSelector={"pool": "heads"})
    scene.submit("worker", "m6", 4, labels=ray)
    scene.refused_for("worker", "leader must get room first")
    assert scene.records() == []

    scene.patch("Node", scene.placed("low-0"), {"metadata": {"labels": {"pool": "heads"}}})
    scene.running("head")
    assert (scene.evicted(), scene.survivors()) == (["low-0"], {"head"})


def test_a_leader_is_bound_in_the_rack_that_then_holds_its_followers(scene):
    full_nodes(scene, "small", "large", "large")
    lws = "leaderworkerset.sigs.k8s.io/"
    group, notes = {lws + "group-key": "k"}, {lws + "size": "2", lws + "exclusive-topology": "rack"}
    together = {"podAffinity": {REQUIRED: [{"topologyKey": "rack", "labelSelector": {"matchLabels": group}}]}}
    scene.submit(
        "leader", "m6", 4, labels=group | {lws + "worker-index": "0"}, annotations=notes, affinity=together
    )
    rack = scene.get("Node", scene.placed("leader"))["metadata"]["labels"]["rack"]
    assert (rack, scene.evicted()) == ("large", ["low-1"])

    scene.submit("follower", "m6", 4, labels=group, annotations=notes, nodeSelector={"rack": rack})
    scene.running("follower")
    assert scene.survivors() == {"low-0", "leader", "follower"}
