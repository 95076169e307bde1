"""A plan's state follows what the cluster confirms, whatever happens around it."""

import asyncio
import json
from math import inf

import pytest

from priority_operator.client.api import Api
from priority_operator.client.credentials import Credentials
from priority_operator.controller.context import Context
from priority_operator.controller.preemption.requests import Requests
from priority_operator.execution.actions import Done, DryRun, Failure
from priority_operator.model.pods import read_pod
from priority_operator.sandbox import objects
from priority_operator.sandbox.install import Replica
from priority_operator.sandbox.processes import free_port
from tests.support.kube import until
from tests.support.proxy import FaultyApi, spare_address


def release(scene, *names):
    for name in names:
        scene.patch("Pod", name, {"metadata": {"finalizers": None}})


def test_an_eviction_webhook_that_is_down_costs_no_false_record_and_another_victim_goes(shaky):
    guarded = shaky.new_namespace(guarded="yes")
    for index in range(5):
        shaky.run(f"guarded-{index}", "p1", 4, shaky.node(), namespace=guarded)
    shaky.run("usable", "p2", 4, shaky.node())
    webhook = {
        "name": "down.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{free_port()}"},
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["pods/eviction"],
                "operations": ["CREATE"],
            }
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": guarded}},
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    named = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": guarded}}
    shaky.create(named | {"kind": "ValidatingWebhookConfiguration", "webhooks": [webhook]})
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "guarded-0"}})
    path = f"/api/v1/namespaces/{guarded}/pods/guarded-0/eviction?dryRun=All"
    until(lambda: shaky.kubectl("create", "--raw", path, "-f", "-", stdin=eviction, check=False).returncode)

    shaky.submit("urgent", "m6", 4)
    shaky.running("urgent")
    shaky.delete("ValidatingWebhookConfiguration", guarded)
    assert shaky.evicted() == ["usable"]
    assert shaky.metric('evictions_total{by="Operator"}') == 1
    assert shaky.list("Event", guarded, fieldSelector="source=priority-operator") == []
    assert sum(f"/{guarded}/pods/" in line and "/eviction" in line for line in shaky.api.requests) == 1


def test_a_dry_run_touches_no_pod_even_past_a_pdb_and_with_the_right_to_delete(scene):
    node = scene.node()
    pods = [scene.run(name, "p1", 1, node, labels={"app": name}) for name in ("free", "guarded")]
    scene.pdb("guarded", {"app": "guarded"}, healthy=1, minAvailable=1)

    async def dry_run(manifest):
        async with Api(Credentials(scene.kubeconfig)) as api:
            requests = Requests(Context(api, "priority-operator", ("default-scheduler",)))
            return (await requests.perform(DryRun(read_pod(json.dumps(manifest).encode())), "any")).outcome

    free, guarded = (asyncio.run(dry_run(each)) for each in pods)
    assert (free, guarded.failure) == (Done(), Failure.PDB)
    assert [each["metadata"] for each in scene.list("Pod")] == [each["metadata"] for each in pods]


def test_evictions_that_fail_are_never_told_as_evictions(shaky):
    shaky.run("low", "p1", 4, shaky.node())
    failing = shaky.api.inject("POST", "/eviction", status=500, times=inf)
    shaky.submit("urgent", "m6", 4)
    assert shaky.record("urgent", "Withdrawn")["status"]["evicted"] == []
    assert "API server failed" in shaky.event("urgent", "PlansWithdrawn")
    until(lambda: shaky.metric('held_back_seconds{reason="ApiFailure"}'))
    assert (shaky.metric('evictions_total{by="Operator"}'), shaky.events("low", "Preempted")) == (0, [])
    failing.times = 0
    shaky.running("urgent")
    assert shaky.evicted() == ["low"]


def test_a_victim_that_someone_else_deletes_while_no_leader_runs_is_not_recorded_as_evicted(shaky):
    shaky.run("low", "p1", 4, shaky.node())
    shaky.api.inject("POST", "/preemptions", after=shaky.operator.process.kill)
    shaky.submit("urgent", "m6", 4)
    shaky.operator.process.wait(30)
    shaky.delete("Pod", "low")
    shaky.running("urgent")
    shaky.free_the_lease()
    shaky.operator.start()
    assert (shaky.record("urgent")["status"]["evicted"], shaky.events("low", "Preempted")) == ([], [])


def test_a_middle_pod_whose_room_goes_to_higher_pods_three_times_is_bound_too(scene):
    for index in range(4):
        scene.run(f"low-{index}", "p1", 4, scene.node(), finalizers=[objects.HOLD])
    scene.submit("middle", "m5", 4)
    for index in range(3):
        until(lambda index=index: len(scene.survivors()) == 3 - index)
        taken = scene.nomination("middle")
        scene.submit(f"higher-{index}", "m9", 4)
        until(lambda name=f"higher-{index}", taken=taken: scene.nomination(name) == taken)
    until(lambda: scene.survivors() == set())
    release(scene, *(f"low-{index}" for index in range(4)))
    until(lambda: scene.survivors() == {"middle", "higher-0", "higher-1", "higher-2"})
    assert len(scene.evicted()) == 4


def test_a_preemptor_that_gets_a_new_label_keeps_its_plan(scene):
    scene.run("low", "p1", 4, scene.node(), finalizers=[objects.HOLD])
    scene.run("other", "p2", 4, scene.node())
    scene.submit("urgent", "m6", 4)
    until(lambda: scene.survivors() == {"other"})
    scene.patch("Pod", "urgent", {"metadata": {"labels": {"new": "label"}}})
    until(lambda: scene.record("urgent", "InProgress")["status"].get("evicted"))  # written after a review
    release(scene, "low")
    scene.record("urgent", "Bound")
    assert (len(scene.records()), scene.evicted()) == (1, ["low"])


def test_a_budget_that_drops_to_nothing_stops_a_plan_that_is_made(shaky):
    shaky.run("low", "p1", 4, shaky.node())
    stop = objects.eviction_policy("stop", clusterBudget={"maxEvictions": 0})
    shaky.api.inject("POST", "/preemptions", after=lambda: shaky.policy(stop))
    shaky.submit("urgent", "m6", 4)
    assert shaky.record("urgent", "Withdrawn")["status"]["reason"] == "Budget"
    shaky.refused_for("urgent", "budget ever allows")
    assert shaky.survivors() == {"low"}


def test_a_leader_whose_view_stays_stale_hands_over_to_the_standby(shaky):
    shaky.run("low", "p1", 4, shaky.node())
    with FaultyApi(shaky.sandbox) as its_api:
        standby = Replica(shaky.sandbox, f"{shaky.operator.name}-standby", spare_address(), its_api.url)
        standby.start()
        shaky.api.inject("/v1/nodes?", status=500, times=inf)
        shaky.api.cut_watches()
        shaky.submit("urgent", "m6", 4)
        shaky.running("urgent")
        assert (shaky.metric("leader"), shaky.metric("leader", standby)) == (0, 1)


def test_each_of_the_schedulers_preemptions_for_one_pod_is_recorded(scene):
    node = scene.node()
    scene.run("low-0", "p1", 4, node, finalizers=[objects.HOLD])
    scene.submit("stock", "p6", 4)
    for index in range(1, 4):  # each is put on the node past the scheduler, before the last has gone
        until(lambda: scene.survivors() == set())
        scene.run(f"low-{index}", "p1", 4, node, finalizers=[objects.HOLD])
        release(scene, f"low-{index - 1}")
    until(lambda: scene.survivors() == set())
    release(scene, "low-3")
    scene.running("stock")

    def recorded():
        return sorted(
            victim["name"] for each in scene.records("Scheduler") for victim in each["spec"]["victims"]
        )

    until(lambda: recorded() == [f"low-{index}" for index in range(4)])


# Kopf's watches have the long timeout. With one of them silent, the cache still follows the cluster.
def silence_kopf(scene, plural):
    silenced = scene.api.inject(f"/{plural}?", "watch=true", "timeoutSeconds=60", status=503, times=inf)
    scene.api.cut_watches()
    until(lambda: silenced.hits)
    return silenced


def test_it_is_kopfs_handler_that_brings_up_a_pending_pod(shaky):
    shaky.run("low", "p1", 4, shaky.node())
    silenced = silence_kopf(shaky, "pods")
    shaky.submit("urgent", "m6", 4)
    until(lambda: shaky.metric("managed_pending_pods") == 1)
    shaky.policy(objects.priority_policy("a-while", maxPriority=100))
    assert shaky.survivors() == {"low"}
    silenced.times = 0
    shaky.running("urgent")


def test_adopting_a_class_brings_up_the_pods_that_wait_already(scene):
    scene.run("low", "p1", 4, scene.node())
    scene.submit("urgent", "n6", 4)
    scene.unschedulable("urgent")
    scene.let_the_operator_catch_up()
    scene.patch("PriorityClass", "n6", {"metadata": {"annotations": {objects.MANAGED_ANNOTATION: "managed"}}})
    scene.running("urgent")


@pytest.mark.parametrize(
    ("policy", "refusal"),
    [
        (objects.eviction_policy("keep", asVictim={"protected": True}), "protected"),
        (objects.priority_policy("cap", maxPriority=5), "breaks a PriorityPolicy"),
    ],
    ids=["EvictionPolicy", "PriorityPolicy"],
)
def test_lifting_a_policy_brings_up_the_pods_that_it_held_back(shaky, policy, refusal):
    """In a still cluster, nothing else has the operator look again before its first minute is over."""
    shaky.run("low", "p1", 4, shaky.node())
    shaky.submit("urgent", "m6", 4, schedulingGates=[{"name": "example.com/gate"}])
    shaky.policy(policy)
    shaky.patch("Pod", "urgent", {"spec": {"schedulingGates": None}})
    shaky.refused_for("urgent", refusal)
    shaky.delete(policy["kind"], policy["metadata"]["name"])
    shaky.running("urgent")


@pytest.mark.parametrize(("next_class", "in_vain"), [("n6", 0), ("n5", 1)])
def test_an_eviction_is_in_vain_only_if_its_room_then_goes_to_a_lower_pod(shaky, next_class, in_vain):
    shaky.run("low", "p1", 4, shaky.node(), finalizers=[objects.HOLD])
    shaky.submit("urgent", "m6", 4)
    until(lambda: not shaky.survivors())
    shaky.delete("Pod", "urgent")
    assert not shaky.record("urgent", "Withdrawn")["status"]["roomUsed"]
    release(shaky, "low")
    until(lambda: not shaky.get("Pod", "low"))
    shaky.submit("next", next_class, 4)

    def verdict():
        used = shaky.record("urgent", "Withdrawn")["status"]["roomUsed"]
        return used, shaky.metric("evictions_in_vain_total")

    assert until(lambda: any(found := verdict()) and found) == (not in_vain, in_vain)
