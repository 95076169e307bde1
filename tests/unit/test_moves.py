"""Which pods the planner moves, and where to."""

import itertools
import random

import pytest
from msgspec.structs import replace

from priority_operator.model.groups import GROUP_LABEL, GROUP_SIZE
from priority_operator.planner.draft import Draft, Unseen
from priority_operator.planner.plan import Plan
from priority_operator.planner.reasons import Reason
from priority_operator.planner.review import verdict_on, why_withdraw
from priority_operator.sandbox.objects import eviction_policy, node
from tests.support.offline import (
    NOW,
    cluster_of,
    decision,
    deployment,
    pdb,
    pending,
    put,
    replica,
    running,
    towards,
)

pytestmark = pytest.mark.usefixtures("drafts_are_freed_at_once")

FIRST = eviction_policy("first", asPreemptor={"moves": "First"})
MOVABLE = eviction_policy("movable", asVictim={"movable": True})
PINNED = pdb("pinned", {"app": "web"}, 0, currentHealthy=1, desiredHealthy=1)
MARKED = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}
ZONE = "topology.kubernetes.io/zone"


def outcome(*manifests, **unseen):
    """By victim: its new node and which comes first, or None if it is only evicted."""
    cluster = cluster_of(*manifests)
    plan = decision(cluster, draft=Draft(cluster, NOW, unseen=Unseen(**unseen)))
    if not isinstance(plan, Plan):
        return plan.reason
    assert why_withdraw(Draft(cluster, NOW, [plan]), plan) is None
    return {
        each.pod.name: each.move and (each.move.node, "replacement" if each.starts_first else "eviction")
        for each in plan.victims
    }


def scattered(web=None, owner=None):
    """Six CPUs are free, two on each node. Only `web` keeps the pod from the large one."""
    web = web or replica("web", 2, 2, "big")
    return [node("big", 4), node("small", 2), web, owner or deployment(), pending("urgent", 6, 4)]


def with_a_job(age=3600):
    return [node("busy", 4), running("job", 1, 4, "busy", age=age, owner="Job/job")]


MOVED = {"web": ("small", "replacement")}


def test_by_default_a_pod_moves_where_nothing_else_would_do_or_it_is_the_last_replica():
    assert outcome(*scattered(), PINNED) == MOVED
    assert outcome(*scattered()) == MOVED
    assert outcome(*scattered(), *with_a_job()) == {"job": None}
    sibling = node("other", 2), replica("sibling", 2, 2, "other")
    assert outcome(*scattered(), *sibling) == {"web": None}


def test_under_first_a_higher_pod_moves_before_a_lower_one_loses_work():
    assert outcome(*scattered(), *with_a_job(), FIRST) == MOVED


def test_a_placeholder_goes_before_any_move():
    spare = eviction_policy(
        "spare", podSelector={"matchLabels": {"is": "spare"}}, asVictim={"placeholder": True}
    )
    holder = running("holder", 1, 4, "busy", labels={"is": "spare"})
    assert outcome(*scattered(), node("busy", 4), holder, spare, FIRST) == {"holder": None}


@pytest.mark.parametrize(
    ("settings", "moves"),
    [(("First", "WhenBlocked"), False), (("First", "Never"), False), (("First", None), True)],
)
def test_the_most_cautious_policy_wins_but_silence_is_no_veto(settings, moves):
    policies = [eviction_policy(str(each), asPreemptor={"moves": each} if each else {}) for each in settings]
    assert (outcome(*scattered(), *with_a_job(), *policies) == MOVED) == moves


@pytest.mark.parametrize(
    "spec",
    [
        {"asPreemptor": {"moves": "Never"}},
        {"asVictim": {"movable": False}},
        {"asVictim": {"protected": True}},
        {"asVictim": {"minRunTime": "2h"}},
        {"budget": {"maxEvictions": 0}},
        {"clusterBudget": {"maxEvictions": 0}},
        {"mode": "Observe", "podSelector": {"matchLabels": {"app": "web"}}},
    ],
)
def test_every_shield_and_budget_holds_against_a_move(spec):
    assert isinstance(outcome(*scattered(), PINNED, MOVABLE, eviction_policy("no", **spec)), Reason)


@pytest.mark.parametrize(
    "owner",
    [
        deployment(strategy={"type": "Recreate"}),
        deployment(strategy={"rollingUpdate": {"maxSurge": 0}}),
        deployment(strategy={"rollingUpdate": {"maxSurge": "0%"}}),
        deployment(paused=True),
        deployment(template={"spec": {"nodeName": "big"}}),
        deployment(status={"updatedReplicas": 0}),
        deployment(status={"conditions": [{"type": "Progressing", "reason": "ReplicaSetUpdated"}]}),
        deployment(status={"conditions": [{"type": "ReplicaFailure", "status": "True"}]}),
        deployment("another"),
    ],
)
def test_only_a_deployment_that_would_surge_now_runs_an_extra_pod(owner):
    assert outcome(*scattered(owner=owner), PINNED) is Reason.PDB


@pytest.mark.parametrize(
    "options", [MARKED, {"ready": False}, {"schedulerName": "volcano"}, {"labels": {GROUP_LABEL: "gang"}}]
)
def test_some_pods_of_such_a_deployment_stay(options):
    assert outcome(*scattered(replica("web", 2, 2, "big", **options)), FIRST) == {"web": None}


def test_a_pod_that_its_replica_set_did_not_make_is_not_detached():
    adopted = replica("web", 2, 2, "big")
    adopted["metadata"]["generateName"] = "another-r1-"
    assert outcome(*scattered(adopted), PINNED) is Reason.PDB


def test_a_policy_lifts_a_do_not_evict_mark():
    assert outcome(*scattered(replica("web", 2, 2, "big", **MARKED)), PINNED, MOVABLE) == MOVED


def test_a_pdb_that_is_broken_already_would_refuse_the_old_pod_even_then():
    broken = pdb("broken", {"app": "web"}, 0, currentHealthy=1, desiredHealthy=2)
    assert outcome(*scattered(), broken) is Reason.PDB


@pytest.mark.parametrize(
    ("access", "first"), [("ReadWriteMany", "replacement"), ("ReadWriteOnce", "eviction")]
)
def test_a_volume_that_one_node_alone_can_mount_lets_no_replacement_start_first(access, first):
    meta = {"name": "data", "namespace": "default", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claim = {
        "kind": "PersistentVolumeClaim",
        "metadata": meta,
        "spec": {"accessModes": [access], "volumeName": "pv"},
    }
    volume = {"kind": "PersistentVolume", "metadata": {"name": "pv"}}
    web = replica(
        "web", 2, 2, "big", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    )
    assert outcome(*scattered(web), claim, volume, MOVABLE) == {"web": ("small", first)}


@pytest.mark.parametrize(
    ("priority", "policies", "moves"), [(6, [], False), (6, [MOVABLE], True), (7, [MOVABLE], False)]
)
def test_an_equal_moves_only_by_a_policy_and_no_pod_moves_for_a_lower_one(priority, policies, moves):
    assert (outcome(*scattered(replica("web", priority, 2, "big")), *policies) == MOVED) == moves


@pytest.mark.parametrize(("age", "goes"), [(36_000, {"task": ("small", "eviction")}), (60, {"job": None})])
def test_a_pod_that_is_evicted_first_moves_only_if_it_loses_less_than_the_victim(age, goes):
    task = running("task", 2, 2, "big", age=3600, owner="Job/task")
    assert outcome(*scattered(task), *with_a_job(age), FIRST, MOVABLE) == goes


def test_a_pod_whose_job_would_fail_has_no_replacement_to_move():
    job = {"kind": "Job", "metadata": {"name": "task", "namespace": "default"}, "spec": {"backoffLimit": 0}}
    assert (
        outcome(*scattered(running("task", 6, 2, "big", owner="Job/task")), job, MOVABLE)
        is Reason.Insufficient
    )


def test_moves_that_would_add_over_two_minutes_serve_only_where_nothing_else_would_do():
    slow = replica("web", 2, 2, "big", start_up=130)
    assert outcome(*scattered(slow), *with_a_job(), FIRST) == {"job": None}
    assert outcome(*scattered(slow), PINNED) == MOVED
    lingers = replica("web", 2, 2, "big", terminationGracePeriodSeconds=600)
    assert outcome(*scattered(lingers), *with_a_job(), FIRST) == {"job": None}
    assert outcome(*scattered(), *with_a_job(), FIRST, moving_since=lambda pod: NOW - 115) == {"job": None}


def test_a_workload_rests_after_a_failed_move_and_a_replacement_after_its_own():
    assert outcome(*scattered(), PINNED, denied={"default/Deployment/web": NOW + 1}) is Reason.PDB
    assert outcome(*scattered(), PINNED, moved={"default/web"}) is Reason.PDB


def test_a_place_takes_nobodys_room():
    other = pending("other", 1, 2)
    other["status"]["nominatedNodeName"] = "small"
    assert outcome(*scattered(), PINNED, other) is Reason.PDB


def test_the_rules_hold_at_both_ends():
    nodes = [
        node(name, cpu, {ZONE: zone})
        for name, cpu, zone in (("big", 4, "x"), ("near", 2, "x"), ("far", 3, "y"))
    ]
    web = replica("web", 2, 2, "big")
    avoids = pending("urgent", 6, 4, affinity=towards("podAntiAffinity", "web", ZONE))
    assert outcome(*nodes, web, deployment(), PINNED, avoids) == {"web": ("far", "replacement")}
    apart = replica("web", 2, 2, "big", affinity=towards("podAntiAffinity", "web", ZONE))
    assert outcome(*nodes, apart, deployment(), PINNED, pending("urgent", 6, 4)) == {
        "web": ("far", "replacement")
    }
    assert outcome(*nodes[:2], apart, deployment(), PINNED, pending("urgent", 6, 4)) is Reason.PDB


def chain(length):
    """Each service fits only on the next one's node, once that has left."""
    sizes = [2 * each + 1 for each in range(length, 0, -1)]
    manifests = [node("end", 3), pending("urgent", 6, sizes[0] + 1), MOVABLE]
    for index, (cpu, room) in enumerate(zip(sizes, [sizes[0] + 1, *sizes], strict=False)):
        manifests += [
            node(f"n{index}", room),
            replica(f"s{index}", 6, cpu, f"n{index}", f"s{index}", 1),
            deployment(f"s{index}"),
        ]
    return manifests


def test_chains_have_up_to_three_moves():
    assert {name: to for name, (to, _) in outcome(*chain(3)).items()} == {"s0": "n1", "s1": "n2", "s2": "end"}
    assert outcome(*chain(4)) is Reason.Insufficient


def test_only_the_end_of_a_chain_can_start_and_a_place_that_appears_spares_the_rest():
    cluster = cluster_of(*chain(3))
    plan = decision(cluster)
    assert verdict_on(Draft(cluster, NOW, [plan]), plan).free_places == {
        "default/s0": 0,
        "default/s1": 0,
        "default/s2": 1,
    }
    put(cluster, node("new", 7), node("n1", 7, unschedulable=True))
    (only,) = verdict_on(Draft(cluster, NOW, [plan]), plan).adapted.victims
    assert (only.pod.name, only.move.node) == ("s0", "new")


def test_two_plans_never_count_on_one_place():
    second = node("big2", 4), replica("api", 2, 3, "big2", "api"), deployment("api"), pending("next", 6, 4)
    cluster = cluster_of(*scattered(replica("web", 2, 3, "big")), *second, node("small", 3))
    draft = Draft(cluster, NOW)
    assert [len(decision(cluster, name, draft).moves) for name in ("urgent", "next")] == [1, 0]


def test_a_gang_moves_equals_for_all_its_members_or_for_none():
    member = {"labels": {GROUP_LABEL: "gang"}, "annotations": {GROUP_SIZE: "2"}}
    manifests = [pending(name, 6, 4, **member) for name in ("urgent", "second")] + [
        deployment(replicas=2),
        MOVABLE,
    ]
    manifests += [node("a"), node("b"), replica("one", 6, 3, "a"), replica("two", 6, 3, "b"), node("c", 3)]
    assert isinstance(outcome(*manifests), Reason)
    assert {to for to, _ in outcome(*manifests, node("d", 3)).values()} == {"c", "d"}


def test_a_place_keeps_off_the_nodes_that_the_rest_of_the_gang_needs():
    member = {"labels": {GROUP_LABEL: "gang"}, "annotations": {GROUP_SIZE: "2"}}
    manifests = [pending(name, 6, 4, **member) for name in ("urgent", "second")]
    manifests += [node("a"), node("b"), replica("one", 6, 2, "a"), replica("two", 6, 2, "b")]
    places = outcome(*manifests, node("c", 2), node("d", 2), deployment(replicas=2), MOVABLE)
    assert {to for to, _ in places.values()} == {"c", "d"}


def test_the_only_place_goes_to_the_pod_that_may_not_be_evicted():
    batch = replica("batch", 1, 2, "big", "batch"), deployment("batch")
    assert outcome(*scattered(), *batch, PINNED) == {"batch": None, **MOVED}


def test_nothing_is_evicted_for_a_replacement_and_no_equal_plan_evicts_it():
    cluster = cluster_of(*scattered(), pending("new", 6, 2), node("busy", 2), running("low", 1, 2, "busy"))
    unseen = Unseen(replacements={"old": cluster.pods["default/new"]})
    assert decision(cluster, "new", Draft(cluster, NOW, unseen=unseen)).reason is Reason.ReplacesMovedPod

    cluster = cluster_of(*scattered(), pending("next", 6, 2))
    plan = decision(cluster)
    new = put(cluster, replica("new", 2, 2, "small", ready=False)).pods["default/new"]
    draft = Draft(cluster, NOW, [plan], unseen=Unseen(replacements={"default/web": new}))
    assert decision(cluster, "next", draft).reason is Reason.NeededByPlan


def test_a_detached_pod_still_counts_for_its_deployment():
    manifest = replica("web", 2, 2, "big", revision="r1.moving")
    manifest["metadata"]["ownerReferences"] = []
    cluster = cluster_of(manifest)
    (pod,) = cluster.detached.values()
    assert (pod.owner, pod.workload) == ("ReplicaSet/web-r1", "Deployment/web")
    cluster.pods.put(replace(pod, deadline=NOW))
    assert not cluster.detached


def _fewest_direct_moves(free, pods, wanted):
    """By trying every set of pods on every node, and every place for each. None if there is no way."""
    counts = []
    for home, sizes in pods.items():
        others = [each for each in free if each != home]
        for count in range(1, len(sizes) + 1):
            for leaving in itertools.combinations(sizes, count):
                if free[home] + sum(leaving) >= wanted and any(
                    all(
                        sum(size for size, to in zip(leaving, places, strict=True) if to == each)
                        <= free[each]
                        for each in others
                    )
                    for places in itertools.product(others, repeat=count)
                ):
                    counts.append(count)
    return min(counts, default=None)


def test_plans_can_be_played_out_and_are_found_with_the_fewest_moves_that_brute_force_needs():
    possible = found = fewest = chained = 0
    for seed in range(300):
        rng = random.Random(seed)
        pods = {name: [] for name in "abcd"}
        for sizes in pods.values():
            while sum(sizes) + (size := rng.choice((1, 2, 2, 3, 4, 5))) <= 8 and len(sizes) < 3:
                sizes.append(size)
        free, wanted = {name: 8 - sum(sizes) for name, sizes in pods.items()}, rng.randint(4, 8)
        if max(free.values()) >= wanted:
            continue
        manifests = [pending("urgent", 6, wanted), MOVABLE, *(node(name, 8) for name in pods)]
        for name, sizes in pods.items():
            for index, size in enumerate(sizes):
                manifests += [
                    replica(f"{name}{index}", 6, size, name, f"{name}{index}"),
                    deployment(f"{name}{index}"),
                ]
        plan, least = decision(cluster_of(*manifests)), _fewest_direct_moves(free, pods, wanted)
        possible += least is not None
        if not isinstance(plan, Plan):
            continue
        found, fewest, chained = (
            found + (least is not None),
            fewest + (len(plan.moves) == least),
            chained + (least is None),
        )
        left = list(plan.victims)
        while left:  # each replacement must fit while its old pod still runs
            ready = next(
                each for each in left if free[each.move.node] * 1000 >= each.pod.template.requests["cpu"]
            )
            size = ready.pod.template.requests["cpu"] // 1000
            free[ready.move.node] -= size
            free[ready.pod.node] += size
            left.remove(ready)
        assert free[plan.node] >= wanted, seed
    assert possible > 80 and chained > 5
    assert found == fewest == possible
