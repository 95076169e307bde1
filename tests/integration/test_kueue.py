"""Workloads under Kueue. Here they only carry its marks; `make test-kueue` runs a real one."""

import pytest

from priority_operator.sandbox import objects
from tests.integration.test_jobs import HOUR, start_job
from tests.support.kube import until
from tests.support.kueue import MarksOnly


@pytest.fixture
def kueue(scene):
    return MarksOnly(scene)


def add_full_node(scene, name):
    scene.run(name, "p1", 4, scene.node())


def pods_of(scene, name, count, phase="Running"):
    pods = until(lambda: len(found := scene.replicas(name, phase=phase)) == count and [found])[0]
    return [each["metadata"]["name"] for each in pods]


def assert_refused_whole(scene, name):
    for member in pods_of(scene, name, 3, "Pending"):
        scene.refused_for(member, "only for 2 of 3")
    assert (scene.survivors(), scene.records()) == ({"low-0", "low-1"}, [])


class TestBesideKueue:
    def test_a_job_gets_room_for_all_or_none_at_every_requeue(self, scene, kueue):
        add_full_node(scene, "low-0")
        add_full_node(scene, "low-1")
        kueue.submit("Job", "train", "m6", 3)
        assert_refused_whole(scene, "train")
        kueue.set_active("train", False)
        pods_of(scene, "train", 0, "Pending")
        kueue.set_active("train", True)
        assert_refused_whole(scene, "train")
        scene.node()
        pods_of(scene, "train", 3)
        assert sorted(scene.evicted()) == ["low-0", "low-1"]

    @pytest.mark.parametrize("named_by", ["labels", "annotations"])
    def test_a_pod_group_gets_room_for_all_or_none(self, scene, kueue, named_by):
        add_full_node(scene, "low-0")
        add_full_node(scene, "low-1")
        kueue.submit("Pod", "train", "m6", 3, named_by=named_by)
        assert_refused_whole(scene, "train")
        scene.node()
        pods_of(scene, "train", 3)
        assert sorted(scene.evicted()) == ["low-0", "low-1"]

    def test_a_retried_member_is_served_after_the_others_have_succeeded(self, scene, kueue):
        node = scene.node()
        kueue.submit("Pod", "train", "m6", 3, cpu=1)
        pods_of(scene, "train", 3)
        for index, phase in enumerate(["Succeeded", "Succeeded", "Failed"]):
            scene.patch("Pod", f"train-{index}/status", {"status": {"phase": phase}})
        scene.run("low", "p1", 4, node)
        kueue.submit("Pod", "train", "m6", 3, cpu=1, members=["retry"])
        scene.running("train-retry")
        assert scene.evicted() == ["low"]

    @pytest.mark.parametrize("kind", ["StatefulSet", "Deployment"])
    def test_each_replica_is_served_alone(self, scene, kueue, kind):
        add_full_node(scene, "low-0")
        add_full_node(scene, "low-1")
        kueue.submit(kind, "serve", "m6", 3)
        pods_of(scene, "serve", 2)
        assert sorted(scene.evicted()) == ["low-0", "low-1"]
        assert not any(each["spec"].get("group") for each in scene.records())

    @pytest.mark.parametrize("kind", ["Job", "Pod"])
    def test_a_gang_of_thirty_hours_outlasts_a_lone_pod_of_fifteen(self, scene, kueue, kind):
        for _ in range(4):
            scene.node()
        kueue.submit(kind, "train", "p1", 3, age=10 * HOUR)
        pods_of(scene, "train", 3)
        kueue.submit(kind, "lone", "p1", 1, age=15 * HOUR)
        lone = pods_of(scene, "lone", 1)
        scene.submit("first", "m6", 4)
        scene.running("first")
        assert scene.evicted() == lone
        scene.submit("second", "m6", 4)
        assert scene.record("second")["spec"]["lostWork"] == pytest.approx(30, abs=0.1)

    @pytest.mark.parametrize("kind", ["StatefulSet", "Deployment"])
    def test_a_replica_loses_only_its_own_work(self, scene, kueue, kind):
        for _ in range(4):
            scene.node()
        kueue.submit(kind, "serve", "p1", 3, age=10 * HOUR)
        replicas = pods_of(scene, "serve", 3)
        kueue.submit("Job", "lone", "p1", 1, age=15 * HOUR)
        pods_of(scene, "lone", 1)
        scene.submit("urgent", "m6", 4)
        spec = scene.record("urgent")["spec"]
        (victim,) = spec["victims"]
        assert victim["name"] in replicas
        assert spec["lostWork"] < 10.1

    def test_no_bystander_goes_while_a_victim_of_kueue_stops(self, scene, kueue):
        scene.node()
        start_job(scene, "bystander", "p1", 4, 1, age=10 * HOUR)
        (bystander,) = pods_of(scene, "bystander", 1)
        node = scene.node()
        kueue.set_quota(4)
        kueue.submit("Job", "low", "p1", 1, terminationGracePeriodSeconds=120, finalizers=[objects.HOLD])
        (victim,) = pods_of(scene, "low", 1)
        kueue.submit_in_place_of("low", "Job", "high", "m6", 1)
        (high,) = pods_of(scene, "high", 1, "Pending")
        assert until(lambda: scene.nomination(high)) == node
        scene.patch("Pod", victim, {"metadata": {"finalizers": None}})
        scene.running(high)
        assert (scene.evicted(), scene.survivors()) == ([], {bystander, high})
