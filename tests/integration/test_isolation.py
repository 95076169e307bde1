"""A slow API server, slow evictions and huge objects delay the operator, and stop nothing."""

import json
import os
import re
from math import inf
from pathlib import Path

from priority_operator.sandbox import objects
from tests.support.kube import until
from tests.support.noisy_tenant import NoisyTenant

ROUND_TRIP = float(os.environ.get("ROUND_TRIP", 1.2))
HUGE_PODS = int(os.environ.get("HUGE_PODS", 22))  # more than one page may hold


def test_a_slow_api_server_slows_preemption_and_does_not_end_it(shaky):
    shaky.run("low", "p1", 4, shaky.node())
    shaky.classes("m6")
    shaky.api.round_trip = ROUND_TRIP
    if ROUND_TRIP > 3:  # so sudden a change can cost one term
        lease = ("Lease", "priority-operator", "priority-operator")
        until(lambda: shaky.get(*lease)["spec"]["leaseDurationSeconds"] >= 7 * ROUND_TRIP, 20 * ROUND_TRIP)
        until(lambda: shaky.metric("leader"))
    logged = len(shaky.operator.log)
    shaky.submit("urgent", "m6", 4)
    shaky.running("urgent", timeout=40 + 10 * ROUND_TRIP)
    assert "Lost the Lease" not in shaky.operator.log[logged:]
    shaky.api.round_trip = 0
    assert (shaky.evicted(), len(shaky.records())) == (["low"], 1)


def test_one_namespaces_hanging_evictions_leave_slots_for_another(shaky):
    tenant = NoisyTenant(shaky.new_namespace(), urgent="m6")
    shaky.classes("p1", "m6")
    shaky.policy(objects.eviction_policy("plenty", clusterBudget={"maxEvictions": 1000}))
    shaky.run("low", "p1", 4, shaky.node())
    hanging = shaky.api.inject("POST", f"/{tenant.namespace}/pods/", "/eviction", hang=True, times=inf)
    nodes, victims, urgent = zip(*(tenant.full_node("slow", index, 1) for index in range(36)), strict=True)
    shaky.create(
        *nodes, *victims, *urgent
    )  # in this order, or an urgent pod takes a node that is still empty
    until(lambda: hanging.hits >= 32)
    shaky.submit("urgent", "m6", 4)
    until(lambda: "low" not in shaky.survivors())
    tenants = [each for each in shaky.records() if each["spec"]["preemptor"]["name"] != "urgent"]
    assert {each["status"]["outcome"] for each in tenants} == {"InProgress"}


def peak_mib(replica):
    status = Path(f"/proc/{replica.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


def test_a_flood_of_huge_pods_takes_little_memory_on_the_watch_and_at_start_up(shaky):
    tenant = NoisyTenant(shaky.new_namespace(), scale=HUGE_PODS / 260)
    shaky.run("low", "p1", 4, shaky.node())
    shaky.let_the_operator_catch_up()
    quiet = peak_mib(shaky.operator)
    for pod in tenant.labelled_pods():  # straight into etcd, which is many times quicker
        name = pod["metadata"]["uid"] = pod["metadata"]["name"]
        stored = json.dumps(pod | {"status": {"phase": "Pending"}}).encode()
        shaky.sandbox.store([(f"pods/{tenant.namespace}/{name}", stored)])
    shaky.let_the_operator_catch_up()
    on_the_watch = peak_mib(shaky.operator)
    shaky.operator.stop()

    # Lists go by namespace and name, so this pod is only seen by paging past the huge ones.
    shaky.submit("urgent", "m6", 4, namespace=tenant.namespace)
    shaky.operator.start()
    shaky.running("urgent", tenant.namespace, timeout=120)
    at_start_up = peak_mib(shaky.operator)
    print(f"peak MiB: {quiet:.0f} quiet, {on_the_watch:.0f} on the watch, {at_start_up:.0f} at start-up")
    assert max(on_the_watch, at_start_up) < quiet + 50
    assert "Lost the Lease" not in shaky.operator.log
