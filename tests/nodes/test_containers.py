"""What an eviction means to real containers, and to the kubelet that runs them."""

from datetime import datetime

import pytest

from priority_operator.sandbox import objects
from tests.nodes.shell import KEEP, condition, is_ready, run, shell_pod, turn_unready
from tests.support.kube import until
from tests.support.scene import ENDINGS

IGNORE_DISRUPTIONS = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def state(pod):
    return pod["status"]["containerStatuses"][0]["state"]


def test_victims_get_sigterm_and_their_grace_period_before_the_preemptor_starts(scene):
    node, grace = scene.node(cpu=4), 4
    save = "sleep 2; echo -n saved >/dev/termination-log; exit 0"
    run(
        scene,
        shell_pod(scene, "tidy", "p1", 1, node, on_sigterm=save, finalizers=KEEP),
        shell_pod(scene, "prompt", "p1", 1, node, on_sigterm="exit 143", finalizers=KEEP),
        shell_pod(
            scene, "deaf", "p1", 2, node, on_sigterm="", finalizers=KEEP, terminationGracePeriodSeconds=grace
        ),
    )
    scene.submit("urgent", "m6", 4)
    started = state(scene.running("urgent"))["running"]["startedAt"]
    assert sorted(scene.evicted()) == ["deaf", "prompt", "tidy"]

    for name, code in {"tidy": 0, "prompt": 143, "deaf": 137}.items():
        assert scene.ending(name) == ENDINGS[code]
        assert state(scene.get("Pod", name))["terminated"]["finishedAt"] <= started
    assert state(scene.get("Pod", "tidy"))["terminated"]["message"] == "saved"
    deaf = scene.get("Pod", "deaf")
    told, killed = (
        condition(deaf, "DisruptionTarget")["lastTransitionTime"],
        state(deaf)["terminated"]["finishedAt"],
    )
    assert (datetime.fromisoformat(killed) - datetime.fromisoformat(told)).total_seconds() >= grace


@pytest.mark.parametrize(
    ("cpu", "ports", "refusal"),
    [(3, [], "OutOfcpu"), (1, [{"containerPort": 80, "hostPort": 8000}], "NodePorts")],
    ids=["cpu", "host port"],
)
def test_the_kubelet_admits_the_preemptor_but_no_second_pod_like_it(scene, cpu, ports, refusal):
    def pod(name, class_name, on=""):
        manifest = shell_pod(scene, name, class_name, cpu, on, on_sigterm="sleep 1; exit 143")
        manifest["spec"]["containers"][0]["ports"] = ports
        return manifest

    node = scene.node(cpu=4)
    run(scene, pod("low", "p1", node))
    scene.create(pod("urgent", "m6"))
    assert scene.placed("urgent") == node
    assert scene.evicted() == ["low"]
    scene.record("urgent", "Bound")
    # Last, since the scheduler forgets that a port is in use when any pod that asked for it fails.
    scene.create(pod("forced", "m6", node))
    assert until(lambda: scene.get("Pod", "forced")["status"].get("reason")) == refusal


@pytest.mark.parametrize("policy", [IGNORE_DISRUPTIONS, None], ids=["ignores disruptions", "has no policy"])
def test_a_job_without_retries_outlives_an_eviction_only_by_its_pod_failure_policy(scene, policy):
    def job():
        return scene.get("Job", "train")

    scene.node(cpu=4)
    pod = shell_pod(scene, "train", "p1", 4, on_sigterm="exit 143")
    scene.create(objects.job(pod, backoffLimit=0, podFailurePolicy=policy))
    (victim,) = until(
        lambda: [each["metadata"]["name"] for each in scene.replicas("train") if is_ready(each)]
    )
    scene.submit("urgent", "m6", 4)
    scene.running("urgent")
    assert scene.evicted() == [victim]
    until(lambda: not scene.get("Pod", victim))
    if policy:
        scene.delete("Pod", "urgent")
        until(lambda: scene.replicas("train"))
        assert not job()["status"].get("failed")
    else:
        assert until(lambda: condition(job(), "Failed"))["reason"] == "BackoffLimitExceeded"


def test_a_pdb_shields_a_pod_until_its_readiness_probe_fails(scene):
    run(scene, shell_pod(scene, "db", "p1", 4, scene.node(cpu=4), on_sigterm="exit", labels={"app": "db"}))
    scene.pdb("db", {"app": "db"}, healthy=1, minAvailable=1, unhealthyPodEvictionPolicy="AlwaysAllow")
    scene.submit("urgent", "m6", 4)
    scene.refused_for("urgent", "PodDisruptionBudget")
    turn_unready(scene, "db")
    scene.running("urgent")
    assert scene.evicted() == ["db"]
