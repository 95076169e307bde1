"""How room is made, and what is recorded of it."""

import json
from datetime import UTC, datetime, timedelta

from priority_operator.sandbox.objects import eviction_policy, priority_policy
from tests.support.kube import until
from tests.support.plugin import plugin


def fill(scene, count, **options):
    for index in range(count):
        scene.run(f"low-{index}", "p1", 4, scene.node(cpu=4), age=3600 * (index + 1), **options)


def victims(record):
    return [victim["name"] for victim in record["spec"]["victims"]]


def test_a_confined_tenant_takes_victims_only_from_its_own_namespace(scene):
    fill(scene, 1, namespace=scene.new_namespace())
    scene.run("own", "p2", 4, scene.node(cpu=4), age=36_000)
    scene.policy(eviction_policy("tenants", asPreemptor={"victimsFrom": "SameNamespace"}))
    scene.submit("first", "m6", 4)
    assert scene.record("first")["spec"]["policies"] == ["tenants"]
    scene.submit("second", "m6", 4)
    scene.refused_for("second", "own namespace")
    assert scene.evicted() == ["own"]


def test_protection_follows_namespace_labels(scene):
    vault = scene.new_namespace(keep="yes")
    fill(scene, 1, namespace=vault)
    policy = eviction_policy(
        "keep", namespaceSelector={"matchLabels": {"keep": "yes"}}, asVictim={"protected": True}
    )
    assert scene.policy(policy)["pods"] == 1
    scene.submit("urgent", "m6", 4)
    scene.refused_for("urgent", "protected")
    scene.patch("Namespace", vault, {"metadata": {"labels": {"keep": None}}})
    scene.running("urgent")


def test_a_budget_caps_a_burst_and_returns_with_its_window(scene):
    fill(scene, 3)
    scene.policy(eviction_policy("gently", budget={"maxEvictions": 2, "per": "4s"}))
    scene.deploy("urgent", "m6", 4, replicas=3)
    assert len(scene.evicted()) == 3
    first, _, third = sorted(datetime.fromisoformat(each["status"]["evictedAt"]) for each in scene.records())
    assert (third - first).total_seconds() >= 4


def test_evictions_for_low_priorities_leave_the_cluster_budget_to_higher_ones(scene):
    fill(scene, 3)
    scene.policy(eviction_policy("cluster", clusterBudget={"maxEvictions": 1, "per": "1h"}))
    scene.submit("first", "m5", 4)
    scene.running("first")
    scene.submit("second", "m5", 4)
    scene.refused_for("second", "budget is used up")
    scene.submit("higher", "m9", 4)
    scene.running("higher")
    assert scene.evicted() == ["low-0", "low-1"]


def test_observe_records_the_very_plans_that_enforce_then_carries_out(scene):
    fill(scene, 4)
    scene.policy(eviction_policy("pause", mode="Observe", budget={"maxEvictions": 2, "per": "1h"}))
    observed = {}
    for name in ("a", "b"):
        scene.submit(name, "m6", 4)
        observed[name] = victims(scene.record(name, "Observed"))
        scene.event(name, "WouldPreempt")
        assert not scene.nomination(name)
    scene.submit("c", "m6", 4)
    scene.refused_for("c", "budget is used up")
    assert observed == {"a": ["low-0"], "b": ["low-1"]}
    assert len(scene.survivors()) == 4

    scene.patch("EvictionPolicy", "pause", {"spec": {"mode": "Enforce"}})
    assert {name: victims(scene.record(name)) for name in observed} == observed


def test_enforced_plans_route_around_observed_pods(scene):
    fill(scene, 1, labels={"trial": "yes"})
    scene.run("plain", "p2", 4, scene.node(cpu=4))
    scene.policy(eviction_policy("trial", mode="Observe", podSelector={"matchLabels": {"trial": "yes"}}))
    scene.submit("first", "m6", 4)
    scene.running("first")
    scene.submit("second", "m6", 4)
    assert victims(scene.record("second", "Observed")) == ["low-0"]
    assert scene.evicted() == ["plain"]


def test_the_schedulers_preemption_is_recorded_with_the_pdb_it_broke_and_a_shadow_plan(scene):
    node = scene.node(cpu=4)
    for name in ("db-0", "db-1"):
        scene.run(name, "p1", 2, node, labels={"app": "db"}, age=3600)
    scene.pdb("db", {"app": "db"}, healthy=2, minAvailable=1)
    scene.policy(eviction_policy("compare", mode="Observe"))
    scene.submit("stock", "p6", 4)
    theirs = scene.record("stock", by="Scheduler")
    assert sorted(victims(theirs)) == ["db-0", "db-1"]
    assert [victim["brokePdb"] for victim in theirs["spec"]["victims"]] == [False, True]
    shadow = scene.record("stock", "Observed")
    assert shadow["spec"]["shadowOf"] == theirs["metadata"]["name"]
    assert victims(shadow) == []
    assert "PodDisruptionBudget" in shadow["spec"]["reason"]


def test_a_shadow_plan_shows_the_cheaper_victim(scene):
    node = scene.node(cpu=8)
    scene.run("large", "p1", 6, node, age=3600)
    scene.run("small", "p1", 2, node, age=7200)
    scene.policy(eviction_policy("compare", mode="Observe"))
    scene.submit("stock", "p6", 2)
    assert victims(scene.record("stock", by="Scheduler")) == ["large"]
    assert victims(scene.record("stock", "Observed")) == ["small"]


def test_a_policy_that_cannot_be_read_shields_all_that_it_may_cover(scene):
    fill(scene, 1, labels={"app": "db"})
    scene.run("other", "p2", 4, scene.node(cpu=4))
    broken = eviction_policy(
        "restored", podSelector={"matchLabels": {"app": "db"}}, asVictim={"minRunTime": "a day"}
    )
    broken["metadata"] |= {"uid": "restored", "generation": 1}
    scene.sandbox.store([("priorityoperator.dev/evictionpolicies/restored", json.dumps(broken).encode())])
    scene.event("restored", "UnreadablePolicy", "minRunTime", "default")
    if scene.sandbox.options.version >= "1.33":  # before, no status can be written beside an invalid spec
        scene.settled("EvictionPolicy", "restored", "False")
    scene.policy(priority_policy("unaffected", maxPriority=100))
    scene.submit("first", "m6", 4)
    scene.running("first")
    scene.submit("second", "m6", 4)
    scene.refused_for("second", "cannot be read")
    until(lambda: scene.survivors() == {"low-0", "first"})


def test_the_wait_for_an_autoscaler_starts_when_a_pods_gates_are_lifted(scene):
    fill(scene, 1)
    scene.submit("queued", "m6", 4, schedulingGates=[{"name": "example.com/queue"}])
    an_hour_ago = (datetime.now(UTC) - timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
    gated = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "SchedulingGated",
        "lastTransitionTime": an_hour_ago,
    }
    scene.patch("Pod", "queued/status", {"status": {"conditions": [gated]}})
    scene.policy(eviction_policy("wait", asPreemptor={"waitFor": "10m"}))
    scene.patch("Pod", "queued", {"spec": {"schedulingGates": None}})
    scene.refused_for("queued", "autoscaler")
    assert scene.survivors() == {"low-0"}
    # The plugin did not see the gates go, and nor would an operator that starts now.
    told = plugin(
        "explain", "queued", "-n", scene.namespace, exits=1, KUBECONFIG=scene.sandbox.kubeconfig
    ).stdout
    assert "autoscaler" in told
