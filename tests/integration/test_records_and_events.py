"""What one namespace's pods and webhooks can do to records, Events and the default budget."""

import asyncio
import socket
import uuid
from math import inf

from msgspec.structs import replace

from priority_operator.client.api import Api
from priority_operator.client.credentials import Credentials
from priority_operator.client.records import create_record, save_status
from priority_operator.execution.records import closed, with_evictions, with_records
from priority_operator.planner.plan import Assignment, Plan, Victim
from priority_operator.planner.reasons import Reason
from priority_operator.sandbox.install import Replica
from tests.support import offline
from tests.support.kube import until
from tests.support.noisy_tenant import NoisyTenant


def tenant_of(scene):
    scene.classes("p1", "m5")
    return NoisyTenant(scene.new_namespace())


def start(scene, manifests):
    """The urgent pod, which is last, comes once its victims run."""
    *others, urgent = manifests
    scene.create(*others)
    for each in others[1:]:
        scene.running(each["metadata"]["name"], each["metadata"]["namespace"])
    scene.create(urgent)
    return urgent["metadata"]["name"]


def preempt(scene, name):
    node = scene.node(cpu=1)
    scene.run(f"{name}-victim", "p1", 1, node)
    scene.submit(name, "m5", 1)
    scene.record(name)
    scene.event(f"{name}-victim", "Preempted")


def test_a_tenant_that_spends_its_budget_on_slow_victims_leaves_its_neighbour_some(scene):
    tenant = tenant_of(scene)
    start(scene, tenant.slow_victims())
    until(lambda: not scene.survivors(tenant.namespace))
    preempt(scene, "neighbour")
    message = scene.refused_for(start(scene, tenant.full_node("more", 0, 1)), "budget", tenant.namespace)
    assert "until" not in message  # the budget returns when its first pod is bound, not at a known time


def test_long_names_and_a_webhook_that_hangs_on_events_cost_no_record_even_at_a_restart(shaky):
    tenant = tenant_of(shaky)
    with socket.create_server(("127.0.0.1", 0), backlog=128) as silent:
        webhook = tenant.events_webhook(f"https://127.0.0.1:{silent.getsockname()[1]}/")
        shaky.create(webhook)
        try:
            urgent = start(shaky, tenant.long_group_names())
            assert len(shaky.record(urgent)["status"]["evicted"]) == 8
            preempt(shaky, "before")
            assert not shaky.events(urgent, "Preempting", tenant.namespace)

            last = start(shaky, tenant.full_node("last", 0, 2))
            shaky.running(last, tenant.namespace)
            shaky.operator.stop()  # its successor needs the same address
            successor = Replica(shaky.sandbox, f"{shaky.operator.name}-next")
            successor.start()
            preempt(shaky, "after")
            assert len(shaky.record(last)["status"]["evicted"]) == 2
        finally:
            shaky.delete(webhook["kind"], webhook["metadata"]["name"])


def test_a_pod_whose_plan_cannot_be_recorded_is_told_so_and_nothing_is_evicted(shaky):
    shaky.api.inject("POST", "/preemptions", status=422, times=inf)
    shaky.run("low", "p1", 4, shaky.node())
    shaky.submit("urgent", "m6", 4)
    shaky.event("urgent", "NotRecorded")
    assert shaky.survivors() == {"low"}


def test_a_record_of_2000_victims_with_the_longest_names_can_be_stored(scene):
    names = [str(index).ljust(253, "n") for index in range(2000)]
    victim = offline.running("victim", 1, 1, "a", owner=f"StatefulSet/{'o' * 100_000}")
    cluster = offline.cluster_of(victim, offline.pending("urgent", 6, 1))
    like = cluster.pods["default/victim"]
    pods = [replace(like.named(name), uid=str(uuid.uuid4())) for name in names]
    victims = tuple(Victim(each, 1.5, pdb=f"default/{'b' * 253}", job=like.workload) for each in pods)
    plan = Plan((Assignment(cluster.pods["default/urgent"], "a", victims),), "why " * 100_000)
    (record,) = with_records(cluster, plan, offline.NOW)[1]
    record = closed(
        with_evictions(record, [each.uid for each in pods], offline.NOW), Reason.Bound, offline.NOW, "a"
    )

    async def store():
        async with Api(Credentials(str(scene.sandbox.kubeconfig))) as api:
            await create_record(api, record)
            await save_status(api, record)

    asyncio.run(store())
    stored = scene.get("Preemption", record.name)
    assert [each["name"] for each in stored["spec"]["victims"]] == names
    assert len(stored["status"]["evicted"]) == 2000
