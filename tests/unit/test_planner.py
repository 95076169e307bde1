import random

import pytest

from benchmarks.optimum import gaps
from benchmarks.workload_optimum import workload_gaps
from priority_operator.planner.draft import Draft
from priority_operator.planner.eligibility import why_not_ours
from priority_operator.planner.reasons import Reason
from priority_operator.planner.review import why_withdraw
from priority_operator.planner.search import victims as search
from priority_operator.planner.search.choice import choose
from priority_operator.planner.search.scope import Scope
from priority_operator.sandbox.objects import eviction_policy, node, priority_class, priority_policy
from tests.support import storage
from tests.support.offline import (
    NOW,
    cluster_of,
    decision,
    pdb,
    pending,
    put,
    running,
    terminating,
    towards,
    victims,
)


def two_nodes(first, second, *more):
    return cluster_of(node("a"), node("b"), first, second, pending("urgent", 6, 4), *more)


def test_small_cases_match_brute_force():
    found = list(gaps(range(150), nodes=3, pods_per_node=8))
    assert len(found) > 100
    assert max(found) < 1e-9


def test_bursts_among_groups_jobs_and_services_match_brute_force():
    found = list(workload_gaps(range(100)))
    assert len(found) > 250
    assert max(found) < 1e-6


def test_a_lower_priority_goes_first_however_much_work_it_loses():
    assert victims(decision(two_nodes(running("old", 1, 4, "a", age=10**7), running("new", 2, 4, "b")))) == [
        "old"
    ]


def test_within_a_priority_the_least_work_is_lost():
    assert victims(decision(two_nodes(running("old", 1, 4, "a", age=999), running("new", 1, 4, "b")))) == [
        "new"
    ]


@pytest.mark.parametrize(
    "how",
    [
        {"owner": None},
        {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
        {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}},
    ],
)
def test_pods_that_will_not_come_back_or_ask_to_stay_cost_more_but_can_go(how):
    cluster = two_nodes(
        running("precious", 1, 4, "a", **{"owner": "Job", **how}), running("old", 1, 4, "b", 3600, "Job")
    )
    assert victims(decision(cluster)) == ["old"]
    cluster.nodes.drop("b")
    assert victims(decision(cluster)) == ["precious"]


def test_fragmented_gpus_are_repacked():
    def gpus(count):
        return {"example.com/gpu": str(count)}

    cluster = cluster_of(
        node("a", resources=gpus(2)),
        node("b", resources=gpus(2)),
        node("c", resources=gpus(1)),
        running("pinned", 1, 1, "a", requests=gpus(1), nodeSelector={"kubernetes.io/hostname": "a"}),
        running("movable", 1, 1, "b", age=70, requests=gpus(1)),
        pending("urgent", 6, 1, requests=gpus(2)),
    )
    (victim,) = decision(cluster).victims
    assert (victim.pod.name, victim.fits_on) == ("movable", "a")


@pytest.mark.parametrize(
    "system",
    [
        {"owner": "DaemonSet", "namespace": "kube-system"},
        {"annotations": {"kubernetes.io/config.mirror": "hash"}},
        {"namespace": "kube-system"},
        {"namespace": "priority-operator", "labels": {"app.kubernetes.io/name": "priority-operator"}},
    ],
)
def test_system_pods_are_never_victims(system):
    cluster = cluster_of(node("a"), running("low", 1, 4, "a", **system), pending("urgent", 6, 4))
    assert decision(cluster).reason is Reason.SystemPod


def test_a_daemonsets_pod_goes_only_when_no_other_of_any_priority_would_do():
    cluster = two_nodes(
        running("agent", 1, 4, "a", owner="DaemonSet"), running("old", 5, 4, "b", 10**6, None)
    )
    assert victims(decision(cluster)) == ["old"]
    cluster.nodes.drop("b")
    assert victims(decision(cluster)) == ["agent"]


def test_a_victim_is_ranked_by_its_recreated_class():
    cluster = two_nodes(running("reborn", 1, 4, "a"), running("plain", 2, 4, "b"), priority_class("p1", 3))
    assert victims(decision(cluster)) == ["plain"]


def test_a_classless_victim_is_ranked_by_its_namespaces_default_class():
    classless = running("classless", 0, 4, "a", priorityClassName="")
    cluster = cluster_of(
        node("a"), classless, pending("urgent", 6, 4), priority_policy("all", defaultClass="m6")
    )
    assert decision(cluster).reason is Reason.WouldReturnHigher


def test_readiness_counts_through_taints_alone():
    unready = node("a", taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}])
    unready["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    cluster = cluster_of(unready, running("low", 1, 4, "a"), pending("urgent", 6, 4))
    assert decision(cluster).reason is Reason.Taint
    assert victims(decision(put(cluster, pending("urgent", 6, 4, tolerations=[{"operator": "Exists"}])))) == [
        "low"
    ]


@pytest.mark.parametrize(
    ("feature", "spec", "container"),
    [
        ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}, {}),
        (
            "RestartAllContainersOnContainerExits",
            {},
            {"restartPolicyRules": [{"action": "RestartAllContainers"}]},
        ),
        ("VolumeBindMountOptions", {}, {"volumeMounts": [{"name": "x", "bindMountOptions": ["noexec"]}]}),
    ],
)
def test_room_is_made_only_on_nodes_that_declare_what_the_pod_uses(feature, spec, container):
    def declaring(name, *features):
        manifest = node(name)
        manifest["status"]["declaredFeatures"] = features
        return manifest

    urgent = pending("urgent", 6, 4)
    urgent["spec"] |= spec
    urgent["spec"]["containers"][0] |= container
    cluster = put(two_nodes(running("cheap", 1, 4, "a"), running("dear", 2, 4, "b")), urgent)
    assert victims(decision(cluster)) == ["cheap"]  # no node declares anything, as before 1.35
    assert victims(decision(put(cluster, declaring("b", "Other", feature)))) == ["dear"]
    assert decision(put(cluster, declaring("b", "Other"))).reason is Reason.MissingFeature
    assert victims(decision(put(cluster, pending("urgent", 6, 4)))) == ["cheap"]


@pytest.mark.parametrize(("whole", "part"), [("100Pi", "25Pi"), ("4Ei", "1Ei"), (4 * (2**55 + 1), 2**55 + 1)])
def test_huge_amounts_are_exact(whole, part):
    storage = {"ephemeral-storage": str(part)}
    pods = [running(f"low-{index}", 1, "100m", "a", requests=storage) for index in range(4)]
    cluster = cluster_of(node("a", resources={"ephemeral-storage": str(whole)}), *pods)
    assert len(decision(put(cluster, pending("urgent", 6, "100m", requests=storage))).victims) == 1


def test_nothing_is_evicted_while_enough_room_is_being_freed():
    plan = decision(two_nodes(terminating(running("leaving", 9, 4, "a")), running("low", 1, 4, "b")))
    assert (plan.node, plan.victims, plan.fits_now) == ("a", [], False)


def test_a_pod_stuck_past_its_grace_period_frees_nothing():
    assert victims(
        decision(two_nodes(terminating(running("stuck", 1, 4, "a"), 31), running("low", 2, 4, "b")))
    ) == ["low"]


def test_the_pod_that_affinity_needs_is_kept():
    partners = [running(name, 1, 1, "a", labels={"app": "cache"}) for name in ("cache-1", "cache-2")]
    cluster = cluster_of(node("a"), *partners, running("other", 2, 2, "a"))
    put(cluster, pending("urgent", 6, 2, affinity=towards("podAffinity", "cache")))
    assert victims(decision(cluster)) == ["other"]
    put(cluster, pending("urgent", 6, 4, affinity=towards("podAffinity", "cache")))
    assert decision(cluster).reason is Reason.NeededByAffinity


def test_a_lower_pod_in_the_way_of_anti_affinity_is_a_victim_too():
    cluster = cluster_of(
        node("a"), running("foe", 2, 1, "a", labels={"app": "foe"}), running("big", 1, 3, "a")
    )
    put(cluster, pending("urgent", 6, 3, affinity=towards("podAntiAffinity", "foe")))
    assert victims(decision(cluster)) == ["big", "foe"]


def test_plans_of_one_batch_keep_each_others_zone_rules():
    nodes = [node(name, labels={"zone": name[0]}) for name in ("a1", "a2", "b1")]
    lows = [running(f"on-{name}", 1, 4, name, age=age) for name, age in (("a1", 1), ("a2", 2), ("b1", 999))]
    apart = {"labels": {"app": "db"}, "affinity": towards("podAntiAffinity", "db", "zone")}
    cluster = cluster_of(*nodes, *lows, *(pending(f"db-{index}", 6, 4, **apart) for index in range(3)))
    draft = Draft(cluster, NOW)
    assert [decision(cluster, name, draft).node for name in ("db-0", "db-1")] == ["a1", "b1"]
    assert decision(cluster, "db-2", draft).reason is Reason.AntiAffinity


def test_plans_of_one_batch_do_not_count_on_the_same_spare_volume():
    late = storage.manifest("StorageClass", "local", volumeBindingMode="WaitForFirstConsumer")
    spare = storage.volume("spare", storageClassName="local") | {"status": {"phase": "Available"}}
    cluster = two_nodes(running("x", 1, 4, "a"), running("y", 1, 4, "b"), late, spare)
    for name in ("first", "second"):
        claim = storage.claim(name, storageClassName="local")
        claim["metadata"]["namespace"] = "default"
        put(cluster, claim, pending(name, 6, 4, volumes=storage.mounts(name)))
    draft = Draft(cluster, NOW)
    assert decision(cluster, "first", draft).victims
    assert decision(cluster, "second", draft).reason is Reason.VolumeTopology


@pytest.mark.parametrize(
    ("budget", "ready", "evictable"),
    [
        (pdb("db", {}, allowed=1), True, True),
        (pdb("db", {}, allowed=1, generation=2), True, False),
        (pdb("db", {}, allowed=0, currentHealthy=2, desiredHealthy=2), True, False),
        (pdb("db", {}, allowed=0, currentHealthy=2, desiredHealthy=2), False, True),
        (pdb("db", {}, allowed=0, currentHealthy=1, desiredHealthy=2), False, False),
        (pdb("db", {}, allowed=0) | {"spec": {}}, True, True),
    ],
    ids=[
        "allowed",
        "stale status",
        "none allowed",
        "unready, others healthy",
        "unready, disrupted",
        "no selector",
    ],
)
def test_pdbs_count_as_in_the_eviction_api(budget, ready, evictable):
    cluster = cluster_of(node("a"), running("db", 1, 4, "a", ready=ready), pending("urgent", 6, 4), budget)
    assert hasattr(decision(cluster), "victims") == evictable


def test_a_refusal_says_what_is_in_the_way_on_each_node():
    cluster = two_nodes(
        running("db", 1, 4, "a", labels={"app": "db"}),
        running("high", 9, 4, "b"),
        node("c", taints=[{"key": "gpu", "effect": "NoSchedule"}]),
        pdb("db", {"app": "db"}, allowed=0),
    )
    refusal = decision(cluster)
    assert [(each.reason, each.nodes, each.names) for each in refusal.obstacles] == [
        (Reason.PDB, ("a",), ("default/db",)),
        (Reason.Taint, ("c",), ()),
        (Reason.Insufficient, ("b",), ()),
    ]
    assert "default/db" not in refusal.describe()


def test_the_default_budget_stops_at_fifty_in_flight_in_a_small_cluster():
    names = [f"n{index}" for index in range(60)]
    cluster = cluster_of(
        *(
            each
            for name in names
            for each in (node(name), running(f"low-{name}", 1, 4, name), pending(name, 6, 4))
        )
    )
    draft = Draft(cluster, NOW)
    assert [hasattr(decision(cluster, name, draft), "victims") for name in names] == [True] * 50 + [
        False
    ] * 10


def test_plans_do_not_depend_on_the_order_in_which_objects_arrived():
    names = [f"n{index}" for index in range(40)]
    manifests = [
        *map(node, names),
        *(running(f"{name}-{each}", 1, 1, name) for name in names for each in range(4)),
    ]
    plans = set()
    for seed in range(5):
        random.Random(seed).shuffle(manifests)
        plans.add(tuple(victims(decision(cluster_of(*manifests, pending("urgent", 6, 2))))))
    assert len(plans) == 1


@pytest.fixture
def steps(monkeypatch):
    """Gets an entry for each step of the search: how many options that looks at."""
    taken, count = [], search._Search.out_of_steps
    monkeypatch.setattr(
        search._Search, "out_of_steps", lambda self, looks=0: taken.append(looks) or count(self, looks)
    )
    return taken


def tangled(name, pairs, need):
    """A full node on which each PDB lets one of two pods go: one rich in CPU, or one rich in memory."""
    yield node(name, f"{pairs * 110}m", resources={"memory": f"{pairs * 110}Mi"})
    for pair in range(pairs):
        labels = {"pair": f"{name}-{pair}"}
        yield pdb(f"{name}-{pair}", labels, allowed=1)
        for cpu, memory in ((100, 10), (10, 100)):
            memory = {"memory": f"{memory}Mi"}
            yield running(
                f"{name}-{pair}-{cpu}", 1, f"{cpu}m", name, 60, "Job", labels=labels, requests=memory
            )
    yield eviction_policy("roomy", clusterBudget={"maxEvictions": 999})
    yield pending("urgent", 6, f"{need}m", requests={"memory": f"{need}Mi"})


def test_tangled_pdbs_on_many_nodes_share_one_reserve_of_steps(steps):
    names = [f"n{index}" for index in range(12)]
    refusal = decision(cluster_of(*(each for name in names for each in tangled(name, 24, need=1400))))
    assert refusal.reason is Reason.PDB
    allowed = search.RESERVE_STEPS + len(names) * search.STEP_LIMIT
    assert allowed / 2 < sum(1 + looks // search._LOOKS_PER_STEP for looks in steps) < 1.2 * allowed


def test_pods_under_pdbs_too_tangled_for_the_search_are_evicted_all_the_same():
    plan = decision(cluster_of(*tangled("a", 50, need=2600)))
    pairs = [victim.pod.template.labels["pair"] for victim in plan.victims]
    assert len(pairs) == len(set(pairs))
    for resource, need in (("cpu", 2600), ("memory", 2600 * 2**20)):
        assert sum(victim.pod.template.requests[resource] for victim in plan.victims) >= need


@pytest.mark.parametrize("ready", [True, False])
def test_a_pod_under_hundreds_of_pdbs_goes_only_past_them(ready):
    lenient = [pdb(f"pdb-{n}", {}, allowed=1, currentHealthy=2, desiredHealthy=1) for n in range(300)]
    cluster = cluster_of(node("a"), running("low", 1, 4, "a", ready=ready), pending("urgent", 6, 4), *lenient)
    assert decision(cluster).reason is Reason.OverlappingPDBs
    choice = choose(Draft(cluster, NOW), cluster.pods["default/urgent"], Scope(breaks_pdbs=True))
    assert [each.broke_pdb for each in choice.assignment.victims] == [True]


def test_the_search_on_250_small_pods_is_bounded_and_spares_all_it_can(steps):
    rng = random.Random(1)
    sizes = {f"pod-{index}": rng.randint(90, 110) for index in range(250)}
    pods = [
        running(name, 1 + size % 2, f"{size}m", "a", age=rng.randint(50, 70)) for name, size in sizes.items()
    ]
    roomy = eviction_policy("roomy", clusterBudget={"maxEvictions": 999})
    full = node("a", f"{sum(sizes.values())}m", resources={"pods": "300"})
    chosen = [
        sizes[name] for name in victims(decision(cluster_of(full, *pods, roomy, pending("urgent", 6, 16))))
    ]
    assert 16_000 <= sum(chosen) < 16_000 + min(chosen)
    assert len(steps) < 2 * search.STEP_LIMIT


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ((), None),
        ((running("thief", 9, 1, "a"),), Reason.RoomTaken),
        ((node("joined"),), Reason.RoomAppeared),
        ((node("a", cpu=6),), Reason.VictimNotNeeded),
        ((node("a", unschedulable=True),), Reason.Cordoned),
        ((priority_class("p1", 7),), Reason.WouldReturnHigher),
        ((eviction_policy("keep", asVictim={"protected": True}),), Reason.Protected),
        ((eviction_policy("pause", mode="Observe"),), Reason.OnlyObserved),
        ((eviction_policy("stop", clusterBudget={"maxEvictions": 0}),), Reason.Budget),
        ((eviction_policy("one", budget={"maxEvictions": 1}),), Reason.PolicyChanged),
        ((pending("urgent", 6, 4, labels={"new": "label"}),), None),
    ],
)
def test_a_plan_is_reviewed_against_each_new_state(change, why):
    cluster = cluster_of(node("a"), running("x", 1, 2, "a"), running("y", 1, 2, "a"), pending("urgent", 6, 4))
    plan = decision(cluster)
    assert why_withdraw(Draft(put(cluster, *change), NOW, [plan]), plan) == why


def test_a_burst_takes_fewer_and_older_victims_than_a_lone_pod_does():
    crowd = [pending(f"crowd-{index}", 6, "100m", nodeSelector={"for": "crowd"}) for index in range(30)]
    young = [running(f"young-{index}", 1, 1, "a", 1, "Job") for index in range(4)]
    old = running("old", 1, 4, "b", 300, "Job")
    cluster = two_nodes(old, *young, node("c", labels={"for": "crowd"}, cpu=3), *crowd)
    assert len(decision(cluster).victims) == 4
    draft = Draft(cluster, NOW)
    for pod in crowd:
        decision(cluster, pod["metadata"]["name"], draft)
    assert victims(decision(cluster, draft=draft)) == ["old"]


def test_a_plan_does_not_count_on_room_that_another_plan_has_yet_to_make():
    cluster = cluster_of(
        node("a", cpu=8),
        running("small", 1, 2, "a"),
        running("large", 2, 6, "a"),
        pending("urgent", 6, 2),
        pending("later", 6, 4),
    )
    draft = Draft(cluster, NOW)
    first, later = decision(cluster, draft=draft), decision(cluster, "later", draft)
    assert (victims(first), victims(later)) == (["small"], ["large"])
    put(cluster, running("thief", 9, 1, "a"))
    assert why_withdraw(Draft(cluster, NOW, [first, later]), first) is Reason.CountsOnAnother


def test_a_plan_does_not_count_on_an_eviction_elsewhere_in_its_zone_that_has_yet_to_happen():
    zone = {"zone": "one"}
    repelled = running("repelled", 1, 4, "a", labels={"app": "noisy"})
    cluster = cluster_of(
        node("a", labels=zone),
        node("b", labels=zone),
        repelled,
        running("other", 2, 4, "b"),
        pending("first", 6, 4),
        pending("urgent", 6, 4, affinity=towards("podAntiAffinity", "noisy", "zone")),
    )
    draft = Draft(cluster, NOW)
    plans = [decision(cluster, "first", draft), decision(cluster, draft=draft)]
    assert list(map(victims, plans)) == [["repelled"], ["other"]]
    assert why_withdraw(Draft(cluster, NOW, plans), plans[0]) is None
    assert why_withdraw(Draft(cluster, NOW, plans), plans[1]) is Reason.CountsOnAnother
    assert why_withdraw(Draft(put(cluster, terminating(repelled)), NOW, plans), plans[1]) is None


def test_a_message_without_a_preemption_clause_proves_nothing_once_the_scheduler_has_preempted():
    stock = pending("urgent", 6, 4, preemptionPolicy="PreemptLowerPriority")
    cluster = cluster_of(stock)
    assert why_not_ours(cluster, cluster.pods["default/urgent"]) is None
    put(cluster, stock | {"status": stock["status"] | {"nominatedNodeName": "a"}}, stock)
    assert why_not_ours(cluster, cluster.pods["default/urgent"]) is Reason.SchedulerPreempts


def test_a_managed_pod_is_ours_whatever_the_scheduler_says_is_wrong():
    cluster = cluster_of(
        pending("urgent", 6, 4, "0/1 nodes are available: 1 node(s) didn't have free ports.")
    )
    assert why_not_ours(cluster, cluster.pods["default/urgent"]) is None
