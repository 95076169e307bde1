"""What must not keep a pod waiting where stock preemption would make room."""

import pytest

from priority_operator.model.groups import GROUP_LABEL, GROUP_SIZE
from priority_operator.planner.draft import Draft, Unseen
from priority_operator.planner.reasons import Reason, timestamp
from priority_operator.planner.review import why_withdraw
from priority_operator.planner.search import nodes as node_search
from priority_operator.sandbox.objects import eviction_policy, node, priority_class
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

pytestmark = pytest.mark.usefixtures("drafts_are_freed_at_once")


def stands(cluster, plan):
    return why_withdraw(Draft(cluster, NOW, [plan]), plan) is None


def slow(name, on, due_in, cpu=4, priority=1):
    return terminating(running(name, priority, cpu, on), -due_in)


@pytest.mark.parametrize(
    ("due_in", "grace", "evicted"),
    [(60, 30, []), (61, 30, ["low"]), (3600, 30, ["low"]), (500, 600, []), (700, 600, ["low"])],
)
def test_a_terminating_pod_is_awaited_only_if_it_is_due_soon_or_victims_would_be_no_faster(
    due_in, grace, evicted
):
    low = running("low", 1, 4, "b", terminationGracePeriodSeconds=grace)
    cluster = cluster_of(
        node("a"), node("b"), slow("leaving", "a", due_in, 4, 9), low, pending("urgent", 6, 4)
    )
    plan = decision(cluster)
    assert (victims(plan), plan.fits_now, stands(cluster, plan)) == (evicted, False, True)


def test_with_no_other_way_it_waits_for_the_first_to_go_and_says_for_what_and_until_when():
    shielded = [node("c"), running("db", 1, 4, "c", labels={"app": "db"}), pdb("db", {"app": "db"}, 0)]
    cluster = cluster_of(node("a"), node("b"), slow("last", "a", 7200), slow("first", "b", 3600), *shielded)
    plan = decision(put(cluster, priority_class("m6", 6, True), pending("urgent", 6, 4)))
    assert (plan.node, plan.instead_of, stands(cluster, plan)) == ("b", Reason.PDB, True)
    assert plan.why == (
        f"It waits for 1 terminating pod, due by {timestamp(NOW + 3600)}. "
        "No faster way is open: a PodDisruptionBudget blocks the eviction."
    )


def test_no_room_is_held_or_made_an_hour_early_behind_a_pod_that_is_not_lower():
    cluster = cluster_of(
        *(node("a", 5), slow("leaving", "a", 3600, 2, priority=6), running("low", 1, 1, "a")),
        *(pending("urgent", 6, 5), pending("small", 2, 2)),
    )
    draft = Draft(cluster, NOW)
    refusal = decision(cluster, "urgent", draft)
    assert (refusal.reason, refusal.until) == (Reason.Terminating, NOW + 3600)
    assert decision(cluster, "small", draft).fits_now
    assert victims(decision(cluster, "urgent", Draft(cluster, NOW + 3600))) == ["low"]


def test_nobody_waits_an_hour_for_what_another_plans_slow_victim_leaves_over():
    cluster = cluster_of(
        *(node("a"), running("slow", 1, 4, "a", terminationGracePeriodSeconds=3600)),
        *(node("b", 2), running("quick", 1, 2, "b", owner="Job/quick")),
        *(pending("urgent", 6, 3), pending("second", 6, 1)),
    )
    draft = Draft(cluster, NOW)
    assert [victims(decision(cluster, name, draft)) for name in ("urgent", "second")] == [["slow"], ["quick"]]


def test_of_the_room_on_its_way_it_takes_what_is_free_soonest():
    cluster = cluster_of(
        *(node("a"), slow("last", "a", 50, 2), slow("first", "a", 5, 2)),
        *(node("b", 2), slow("between", "b", 20, 2)),
        *(pending("urgent", 6, 2), pending("second", 6, 2)),
    )
    draft = Draft(cluster, NOW)
    assert [decision(cluster, name, draft).node for name in ("urgent", "second")] == ["a", "b"]


def test_a_plan_with_slow_victims_keeps_off_a_node_where_it_would_hold_up_another_pod():
    cluster = cluster_of(
        *(node("a"), slow("leaving", "a", 5, 2), running("young", 1, 2, "a", age=60)),
        *(node("b", 2), running("older", 1, 2, "b", age=120)),
        running("protected", 9, 0, "b", terminationGracePeriodSeconds=10),
        *(pending("urgent", 6, 2), pending("second", 6, 2)),
    )
    draft = Draft(cluster, NOW)
    assert [victims(decision(cluster, name, draft)) for name in ("urgent", "second")] == [[], ["older"]]


def sixty_small_pods(*more):
    small = (running(f"small-{index}", 1, "100m", "a") for index in range(60))
    return cluster_of(node("a", 6), *small, pending("urgent", 6, 6), *more)


def test_the_default_budget_never_refuses_a_plan_for_its_size():
    assert len(decision(sixty_small_pods()).victims) == 60


@pytest.mark.parametrize("kind", ["budget", "clusterBudget"])
def test_a_plan_that_can_never_fit_a_hard_cap_says_so(kind):
    refusal = decision(sixty_small_pods(eviction_policy("cap", **{kind: {"maxEvictions": 59}})))
    assert (refusal.reason, refusal.until, refusal.obstacles[0].names) == (Reason.BudgetTooSmall, 0, ("cap",))


def pause(name, priority, on, image="registry.k8s.io/pause:3.10", **options):
    manifest = running(name, priority, 4, on, age=10**6, **options)
    manifest["spec"] |= {"priorityClassName": ""}
    manifest["spec"]["containers"][0]["image"] = image
    return manifest


STRICT = eviction_policy("strict", asPreemptor={"waitFor": "1h"}, clusterBudget={"maxEvictions": 0})
BELOW_ZERO = priority_class("below-zero", -10, globalDefault=True)


@pytest.mark.parametrize(
    ("spare", "goes"),
    [
        (pause("spare", -10, "a"), True),
        (pause("spare", -10, "a", "pause@sha256:abc", owner="DaemonSet", namespace="kube-system"), True),
        (pause("spare", -10, "a", "localhost:5000/pause"), True),
        (pause("spare", -10, "a", "pause/worker:1"), False),
        (pause("spare", -10, "a", "unpause"), False),
        (pause("spare", 0, "a"), False),
        (pause("spare", 1, "a", "sleep", labels={"role": "spare"}, owner="DaemonSet"), True),
        (pause("spare", 1, "a", "sleep", labels={"role": "spare"}, namespace="kube-system"), False),
    ],
)
def test_a_placeholder_goes_at_once_and_for_nothing(spare, goes):
    marked = eviction_policy(
        "spare", podSelector={"matchLabels": {"role": "spare"}}, asVictim={"placeholder": True}
    )
    cluster = cluster_of(node("a"), spare, pending("urgent", 6, 4), STRICT, marked, BELOW_ZERO)
    answer = decision(cluster)
    if goes:
        assert ([each.placeholder for each in answer.victims], answer.lost_work) == ([True], 0)
        assert stands(cluster, answer)
    else:
        assert answer.reason is Reason.WaitFor


def guarded_cluster(*policies):
    def guarded(name, priority, cpu, on):
        return running(name, priority, cpu, on, labels={"app": name[:-1]})

    cluster = cluster_of(
        *(
            node("a"),
            *(guarded(f"web{index}", 1, 1, "a") for index in range(4)),
            pdb("web", {"app": "web"}, 1),
        ),
        *(node("b"), *(guarded(f"db{index}", 2, 2, "b") for index in range(2)), pdb("db", {"app": "db"}, 1)),
        pending("urgent", 6, 4),
        *policies,
    )
    cluster.may_delete_pods = True
    return cluster


def override(name, after):
    return eviction_policy(name, asPreemptor={"overridePDBsAfter": after})


def blocked_for(cluster, seconds):
    return decision(
        cluster, draft=Draft(cluster, NOW, unseen=Unseen(pdb_blocked_since=lambda pod: NOW - seconds))
    )


def test_pdbs_are_overridden_after_the_longest_wait_and_by_as_few_pods_as_possible():
    cluster = guarded_cluster(override("short", "1m"), override("long", "5m"))
    refusal = blocked_for(cluster, 299)
    assert (refusal.reason, refusal.until, refusal.pdbs_alone) == (Reason.PDB, NOW + 1, True)
    plan = blocked_for(cluster, 300)
    assert [(each.pod.name, each.broke_pdb) for each in plan.victims] == [("db0", False), ("db1", True)]
    assert stands(cluster, plan)
    cluster.may_delete_pods = False
    assert not stands(cluster, plan)


def test_pdbs_hold_without_the_policy_or_the_right_and_other_shields_hold_always():
    assert blocked_for(guarded_cluster(), 10**6).reason is Reason.PDB
    powerless = guarded_cluster(override("now", "0s"))
    powerless.may_delete_pods = False
    assert (blocked_for(powerless, 10**6).reason, blocked_for(powerless, 10**6).until) == (Reason.PDB, 0)
    keep = eviction_policy("keep", podSelector={"matchLabels": {"app": "db"}}, asVictim={"protected": True})
    assert (
        sum(each.broke_pdb for each in blocked_for(guarded_cluster(override("now", "0s"), keep), 1).victims)
        == 3
    )


def patient(name, cpu=4, **options):
    manifest = pending(name, 9, cpu, **options)
    manifest["spec"]["priorityClassName"] = "n9"
    return manifest


def full_nodes(count):
    return [
        each for n in range(count) for each in (node(f"n{n}"), running(f"low-{n}", 1, 4, f"n{n}", age=60 + n))
    ]


def test_a_higher_pod_that_is_not_known_to_be_able_to_run_blocks_nothing():
    claims = [{"name": "gpu", "resourceClaimName": "missing"}]
    for rival in (
        pending("rival", 9, 4, resourceClaims=claims),
        pending("rival", 9, 4, requests={"example.com/gpu": "1"}),
    ):
        assert victims(decision(cluster_of(*full_nodes(1), rival, pending("urgent", 6, 4)))) == ["low-0"]


def test_patient_rivals_are_served_first_where_there_is_room_for_all():
    rivals = [patient("first"), patient("second"), pending("urgent", 6, 4)]
    assert decision(cluster_of(*full_nodes(2), *rivals)).reason is Reason.Rival
    cluster = cluster_of(*full_nodes(3), *rivals)
    plan = decision(cluster)
    assert (victims(plan), stands(cluster, plan)) == (["low-0"], True)


@pytest.mark.parametrize(
    ("nodes", "rivals", "cpu", "served"),
    [
        (19, 40, 4, False),
        (21, 40, 4, False),
        (40, 40, 4, False),
        (41, 40, 4, True),
        (3, 12, 1, False),
        (4, 12, 1, True),
        (30, 120, 1, False),
        (31, 120, 1, True),
    ],
)
def test_nothing_is_evicted_behind_patient_rivals_unless_the_nodes_outlast_them(nodes, rivals, cpu, served):
    ahead = [patient(f"rival-{n}", cpu) for n in range(rivals)]
    cluster = cluster_of(*full_nodes(nodes), *ahead, pending("urgent", 6, 4))
    answer = decision(cluster)
    assert stands(cluster, answer) if served else answer.reason is Reason.Rival


def test_pods_that_a_pdb_will_come_to_shield_do_not_count_as_room_behind_patient_rivals():
    ahead = [patient(f"rival-{n}") for n in range(30)]
    cluster = cluster_of(*full_nodes(40), *ahead, pending("urgent", 6, 4), pdb("all", {}, 25))
    assert decision(cluster).reason is Reason.Rival


def test_the_search_stays_bounded_when_a_rival_would_take_the_room_on_most_nodes(monkeypatch):
    searches, search = [], node_search.cheapest
    monkeypatch.setattr(node_search, "cheapest", lambda *arguments: searches.append(1) or search(*arguments))
    apart = (
        node("apart", taints=[{"key": "ours", "effect": "NoSchedule"}]),
        running("old", 1, 4, "apart", age=9999),
    )
    urgent = pending("urgent", 6, 4, tolerations=[{"operator": "Exists"}])
    assert victims(decision(cluster_of(*full_nodes(120), *apart, pending("rival", 9, 4), urgent))) == ["old"]
    assert len(searches) <= node_search.RIVAL_LIMIT + 1


@pytest.mark.parametrize(("taken", "reason"), [(False, Reason.AttachLimit), (True, Reason.RoomTaken)])
def test_a_plan_waits_for_a_volume_to_detach_but_not_for_a_slot_that_another_pod_took(taken, reason):
    drivers = [{"name": storage.DRIVER, "nodeID": "a", "allocatable": {"count": 1}}]
    volumes = [*storage.bound_claim("theirs"), *storage.bound_claim("ours")]
    for claim in volumes[1::2]:
        claim["metadata"]["namespace"] = "default"
    attachment = {"attacher": storage.DRIVER, "nodeName": "a", "source": {"persistentVolumeName": "theirs"}}
    after = [
        *(node("a"), storage.manifest("CSINode", "a", spec={"drivers": drivers}), *volumes),
        storage.manifest("VolumeAttachment", "theirs", spec=attachment),
        pending("urgent", 6, 1, volumes=storage.mounts("ours")),
    ]
    low, replacement = (running(name, 1, 1, "a", volumes=storage.mounts("theirs")) for name in ("low", "new"))
    plan = decision(cluster_of(*after, low))
    assert victims(plan) == ["low"]
    assert why_withdraw(Draft(cluster_of(*after, *[replacement] * taken), NOW, [plan]), plan, ()) is reason


def test_a_policy_is_the_reason_even_where_another_node_has_only_a_partner_to_evict():
    cluster = cluster_of(
        *(node("a"), running("partner", 1, 4, "a", labels={"app": "db"})),
        *(node("b"), running("high", 9, 1, "b", labels={"app": "db"})),
        running("kept", 1, 3, "b", labels={"app": "kept"}),
        eviction_policy("keep", podSelector={"matchLabels": {"app": "kept"}}, asVictim={"protected": True}),
        pending("urgent", 6, 3, affinity=towards("podAffinity", "db")),
    )
    reasons = [each.reason for each in decision(cluster).obstacles]
    assert reasons == [Reason.Protected, Reason.NeededByAffinity]


def test_a_gang_that_stands_in_its_own_way_is_said_not_to_fit():
    options = {
        "labels": {GROUP_LABEL: "g", "app": "g"},
        "annotations": {GROUP_SIZE: "2"},
        "affinity": towards("podAffinity", "g"),
    }
    members = [pending(name, 6, 2, **options) for name in ("urgent", "second")]
    refusal = decision(cluster_of(node("a"), running("partner", 1, 2, "a", labels={"app": "g"}), *members))
    assert refusal.names(Reason.NeededByPlan, Reason.NeededByAffinity)
    assert refusal.reason is Reason.GroupDoesNotFit
