"""Whole jobs as victims and as preemptors, with the real Job controller."""

import pytest

from priority_operator.model.groups import GROUP_LABEL, GROUP_SIZE
from priority_operator.model.pod_wire import CHECKPOINTED_AT
from priority_operator.sandbox import objects
from tests.support.kube import until

GPU, HOUR = "example.com/gpu", 3600
IGNORE_DISRUPTIONS = {
    "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]
}


def start_job(scene, name, class_name, cpu, pods, spec=None, **options):
    scene.classes(class_name)
    scene.create(
        objects.job(
            objects.pod(name, class_name, cpu, **options), parallelism=pods, completions=pods, **spec or {}
        )
    )


def has_failed(scene, name):
    return any(
        each["type"] in ("FailureTarget", "Failed")
        for each in scene.get("Job", name)["status"].get("conditions", ())
    )


@pytest.mark.parametrize(
    ("policy", "victim"), [({}, "restartable"), ({"podFailurePolicy": IGNORE_DISRUPTIONS}, "train")]
)
def test_a_job_that_an_eviction_would_fail_is_spared(scene, policy, victim):
    scene.node(cpu=64, resources={GPU: "12"})
    start_job(scene, "train", "p1", 1, 8, {"backoffLimit": 0, **policy}, requests={GPU: "1"}, age=10 * HOUR)
    scene.deploy("restartable", "p1", 1, 2, kind="StatefulSet", requests={GPU: "2"}, age=6 * HOUR)
    until(lambda: len(scene.replicas("train")) == 8)
    scene.let_the_operator_catch_up()
    scene.submit("urgent", "m6", 1, requests={GPU: "1"})
    scene.running("urgent")
    assert [name.partition("-")[0] for name in scene.evicted()] == [victim]
    until(lambda: scene.replicas(victim, phase="Pending"))
    assert not has_failed(scene, "train")


@pytest.mark.parametrize(("class_name", "by"), [("m6", "Operator"), ("p6", "Scheduler")])
def test_a_failed_job_is_named_with_its_whole_loss_whoever_preempted(scene, class_name, by):
    scene.node(cpu=4)
    start_job(scene, "train", "p1", 1, 4, {"backoffLimit": 0}, age=10 * HOUR)
    until(lambda: len(scene.replicas("train")) == 4)
    scene.let_the_operator_catch_up()
    scene.submit("urgent", class_name, 2)
    spec = scene.record("urgent", by=by)["spec"]
    until(lambda: has_failed(scene, "train"))
    assert spec["lostWork"] == pytest.approx(10, abs=0.1)
    assert [(each["job"], each["failsJob"]) for each in spec["victims"]] == [
        ("Job/train", True),
        ("Job/train", False),
    ]
    if by == "Operator":
        assert "Job/train fails with it. 10.0" in scene.event(spec["victims"][0]["name"], "Preempted")
        assert "which stops Job/train" in scene.event("urgent", "Preempting")


def test_a_ray_head_is_spared_for_a_larger_lone_pod(scene):
    node, ray = scene.node(cpu=3), {"ray.io/cluster": "ray"}
    scene.run("head", "p1", 1, node, age=HOUR, labels=ray | {"ray.io/node-type": "head"})
    scene.run("lone", "p1", 2, node, age=HOUR)
    scene.run("worker", "p1", 8, scene.node(cpu=8), age=HOUR, labels=ray | {"ray.io/node-type": "worker"})
    scene.submit("urgent", "m6", 1)
    scene.running("urgent")
    assert scene.evicted() == ["lone"]


def test_a_month_old_replica_goes_before_a_five_hour_old_job(scene):
    scene.node(cpu=12)
    scene.deploy("web", "p1", 4, replicas=2, age=720 * HOUR)
    start_job(scene, "batch", "p1", 4, 1, age=5 * HOUR)
    until(lambda: scene.replicas("batch"))
    scene.submit("urgent", "m6", 4)
    scene.running("urgent")
    assert [name[:3] for name in scene.evicted()] == ["web"]


def test_of_two_like_pods_the_one_without_an_hours_grace_goes(scene):
    scene.run("slow", "p1", 4, scene.node(), terminationGracePeriodSeconds=HOUR)
    scene.run("quick", "p1", 4, scene.node(), age=5)
    scene.submit("urgent", "m6", 4)
    scene.running("urgent")
    assert scene.evicted() == ["quick"]


def full_nodes(scene, count, **options):
    nodes = [scene.node() for _ in range(count)]
    for index, node in enumerate(nodes):
        scene.run(f"low-{index}", "p1", 4, node, age=600 * index, labels={"app": f"low-{index}"}, **options)
    return nodes


def submit_gang(scene, size, members=None, annotations=None):
    for index in range(size) if members is None else members:
        notes = {GROUP_SIZE: str(size)} if annotations is None else annotations
        scene.submit(f"member-{index}", "m6", 4, labels={GROUP_LABEL: "gang"}, annotations=notes)


def nominations(scene):
    return [
        each
        for pod in scene.list("Pod", fieldSelector="spec.nodeName=")
        if (each := pod["status"].get("nominatedNodeName"))
    ]


def test_nothing_goes_until_all_eight_can_run(scene):
    full_nodes(scene, 8)
    scene.pdb("last", {"app": "low-7"}, healthy=1, minAvailable=1)
    start_job(scene, "gang", "m6", 4, 8, labels={"training.kubeflow.org/job-name": "gang"})
    members = until(lambda: len(found := scene.replicas("gang", phase="Pending")) == 8 and found)
    for member in members:
        scene.refused_for(member["metadata"]["name"], "only for 7 of 8")
    assert (len(scene.survivors()), nominations(scene), scene.records()) == (8, [], [])
    scene.delete("PodDisruptionBudget", "last")
    until(lambda: len(scene.replicas("gang")) == 8)
    assert len(scene.evicted()) == 8
    assert (
        len(
            {
                (each["spec"]["plan"], each["spec"]["group"], each["spec"]["members"])
                for each in scene.records()
            }
        )
        == 1
    )


def test_a_gang_waits_for_its_size_and_is_nominated_whole_before_the_first_eviction(shaky):
    full_nodes(shaky, 20)
    held = []
    shaky.api.inject("POST", "/eviction", before=lambda: held.append(len(nominations(shaky))))
    submit_gang(shaky, 20, range(19))
    shaky.refused_for("member-18", "it is to have 20 pods")
    assert not held
    submit_gang(shaky, 20, [19])
    until(lambda: shaky.survivors() == {f"member-{index}" for index in range(20)})
    assert held == [20]


def test_a_member_deleted_midway_withdraws_the_plan_and_leaves_no_nomination(shaky):
    full_nodes(shaky, 3)
    shaky.api.inject(
        "POST",
        "/preemptions",
        after=lambda: shaky.delete("Pod", "member-2") and shaky.let_the_operator_catch_up(),
    )
    submit_gang(shaky, 3)
    assert shaky.record("member-0", "Withdrawn")["status"]["reason"] == "PodGone"
    until(lambda: not nominations(shaky))
    assert (shaky.evicted(), len(shaky.survivors())) == ([], 3)


def test_a_plan_is_repaired_when_a_node_is_lost_while_its_victims_stop(scene):
    nodes = full_nodes(scene, 4, finalizers=[objects.HOLD])
    submit_gang(scene, 3)
    until(lambda: scene.survivors() == {"low-3"})
    scene.lose_node(nodes[0])
    until(lambda: sorted(nominations(scene)) == sorted(nodes[1:]) and not scene.survivors())
    for index in range(4):
        scene.patch("Pod", f"low-{index}", {"metadata": {"finalizers": None}})
    until(lambda: scene.survivors() == {"member-0", "member-1", "member-2"})
    assert len(scene.evicted()) == 4


@pytest.mark.parametrize("step", ["/preemptions", "/eviction"])
def test_a_gang_outlives_its_leader(shaky, step):
    full_nodes(shaky, 4)
    shaky.api.inject("POST", step, after=shaky.operator.process.kill)
    shaky.api.inject("POST", step, lose_request=True, times=2)
    submit_gang(shaky, 3)
    shaky.operator.process.wait(30)
    shaky.api.faults.clear()
    shaky.free_the_lease()
    shaky.operator.start()
    until(lambda: shaky.survivors() == {"low-3", "member-0", "member-1", "member-2"})
    assert sorted(shaky.evicted()) == ["low-0", "low-1", "low-2"]


def test_malformed_annotations_are_ignored_with_an_event(scene):
    full_nodes(scene, 2, annotations={CHECKPOINTED_AT: "yesterday"})
    submit_gang(scene, 2, annotations={GROUP_SIZE: "two"})
    scene.event("low-0", "MalformedAnnotation", CHECKPOINTED_AT)
    scene.event("member-0", "MalformedAnnotation", GROUP_SIZE)
    until(lambda: scene.survivors() == {"member-0", "member-1"})


def test_victims_with_the_longest_group_and_owner_names_are_evicted(scene):
    node, name = scene.node(cpu=8), "x" * 250_000
    scene.classes("p1")
    for index in range(8):
        pod = objects.pod(f"low-{index}", "p1", 1, node, annotations={"scheduling.k8s.io/group-name": name})
        owner = {
            "apiVersion": "example.com/v1",
            "kind": "Trainer",
            "name": name,
            "uid": "1",
            "controller": True,
        }
        pod["metadata"]["ownerReferences"] = [owner]
        scene.create(pod)
    scene.submit("urgent", "m6", 8)
    scene.running("urgent")
    assert len(scene.evicted()) == 8


def test_a_job_whose_failure_policy_has_no_rules_is_still_spared(scene):
    scene.node(cpu=8)
    start_job(scene, "train", "p1", 4, 1, {"backoffLimit": 0, "podFailurePolicy": {"rules": []}}, age=HOUR)
    start_job(scene, "retries", "p1", 4, 1, age=2 * HOUR)
    until(lambda: scene.replicas("train") and scene.replicas("retries"))
    scene.let_the_operator_catch_up()
    scene.submit("urgent", "m6", 4)
    scene.running("urgent")
    assert [name.partition("-")[0] for name in scene.evicted()] == ["retries"]
