"""A gang gets room for all its Pending members, or nothing is evicted."""

import pytest

from benchmarks.gang_optimum import (
    Elastic,
    GangPuzzle,
    MixedPriorities,
    PendingAndFinished,
    WithLeader,
    gang_gaps,
)
from priority_operator.model.groups import GROUP_LABEL, GROUP_SIZE, SIZE_LIMIT
from priority_operator.planner.draft import Draft
from priority_operator.planner.gangs import attempts
from priority_operator.planner.reasons import Reason
from priority_operator.planner.review import why_withdraw
from priority_operator.sandbox.objects import eviction_policy, node
from tests.support.offline import NOW, ago, cluster_of, decision, pdb, pending, put, running, towards, victims

pytestmark = pytest.mark.usefixtures("drafts_are_freed_at_once")


def member(index, cpu=4, size=0, age=60, labels=None, **options):
    marks = {
        "labels": {GROUP_LABEL: "g", "app": "g", **(labels or {})},
        "annotations": {GROUP_SIZE: str(size)} if size else {},
    }
    manifest = pending(f"m{index}", 6, cpu, **marks, **options)
    manifest["metadata"]["creationTimestamp"] = ago(age)
    return manifest


def full(count, zones=1, **options):
    return [
        each
        for n in range(count)
        for each in (
            node(f"n{n}", labels={"zone": str(n % zones)}),
            running(f"low{n}", 1, 4, f"n{n}", 60 * (n + 1), labels={"app": f"low{n}"}, **options),
        )
    ]


def planned(cluster):
    plan = decision(cluster, "m0")
    assert why_withdraw(Draft(cluster, NOW, [plan]), plan) is None
    return plan


@pytest.mark.parametrize("kind", [GangPuzzle, Elastic, PendingAndFinished])
def test_small_cases_are_near_brute_force(kind):
    gaps = list(gang_gaps(range(60), kind))
    assert len(gaps) > 40
    assert sum(gaps) / len(gaps) < 0.01


@pytest.mark.parametrize("kind", [MixedPriorities, WithLeader])
def test_there_is_a_plan_exactly_when_brute_force_finds_room(kind):
    """Their loss is not compared: priority comes before it, and a leader's victims are chosen alone."""
    served = [kind(seed).planned_loss() is not None for seed in range(60)]
    assert 10 < sum(served) < len(served)


def test_nothing_goes_until_all_eight_can_run():
    cluster = cluster_of(*full(8), *map(member, range(8)), pdb("last", {"app": "low7"}, 0))
    refusal = decision(cluster, "m0")
    assert [each.reason for each in refusal.obstacles][:2] == [Reason.PDB, Reason.GroupDoesNotFit]
    assert "only for 7 of 8 Pending pods" in refusal.describe()
    assert len(planned(put(cluster, pdb("last", {"app": "low7"}, 1))).victims) == 8


def test_a_pdb_and_a_budget_count_for_the_whole():
    cluster = cluster_of(*full(3), *map(member, range(3)))
    assert decision(put(cluster, pdb("all", {}, 2)), "m0").reason is Reason.PDB
    put(cluster, pdb("all", {}, 3), eviction_policy("two", clusterBudget={"maxEvictions": 2}))
    assert decision(cluster, "m0").reason is Reason.BudgetTooSmall


def test_the_default_budget_does_not_stop_a_gang_halfway():
    assert len(planned(cluster_of(*full(70), *map(member, range(70)))).victims) == 70


def test_it_waits_for_its_size_or_else_for_two_quiet_seconds():
    cluster = cluster_of(*full(3), member(0, size=3), member(1, size=3, age=11))
    refusal = decision(cluster, "m0")
    assert (refusal.reason, refusal.until, len(refusal.pods)) == (Reason.GroupIncomplete, NOW + 20, 2)
    assert len(planned(put(cluster, member(2, size=3, age=0))).assignments) == 3
    put(cluster, member(0), member(1), member(2, age=1))
    assert (decision(cluster, "m0").reason, decision(cluster, "m0").until) == (
        Reason.GroupIncomplete,
        NOW + 2,
    )
    assert len(planned(put(cluster, member(2, age=3))).assignments) == 3


def test_a_size_that_will_never_be_seen_strands_nobody():
    fellow = running("fellow", 6, 1, "elsewhere", 3600, labels={GROUP_LABEL: "g"})
    assert planned(cluster_of(*full(1), fellow, member(0, size=8))).victims  # the others have succeeded
    marks = {"leaderworkerset.sigs.k8s.io/group-key": "k", "leaderworkerset.sigs.k8s.io/worker-index": "0"}
    leader = pending("m0", 6, 4, labels=marks, annotations={"leaderworkerset.sigs.k8s.io/size": "4"})
    assert planned(cluster_of(*full(1), leader)).victims  # its workers are made once it is ready


def test_members_that_keep_arriving_do_not_hold_a_gang_up_for_ever():
    assert decision(cluster_of(*full(2), member(0, age=200), member(1, age=0)), "m0").until == NOW + 3
    assert len(planned(cluster_of(*full(2), member(0, age=300), member(1, age=0))).victims) == 2


@pytest.mark.parametrize("sizes", [[4] * 11, [3] * 11, [4] * 6 + [2] * 9])
def test_a_gang_that_its_totals_rule_out_is_refused_without_placing_its_members(monkeypatch, sizes):
    searches, search = [], attempts.choose
    monkeypatch.setattr(attempts, "choose", lambda *arguments: searches.append(1) or search(*arguments))
    refusal = decision(cluster_of(*full(10), *(member(*each) for each in enumerate(sizes))), "m0")
    assert (refusal.reason, len(refusal.pods), len(searches)) == (Reason.GroupDoesNotFit, len(sizes), 0)


def test_a_group_past_the_limit_is_refused():
    assert decision(cluster_of(*full(1), member(0, size=SIZE_LIMIT + 1)), "m0").reason is Reason.GroupTooLarge


def test_members_keep_apart_and_spread():
    apart = [member(n, 1, affinity=towards("podAntiAffinity", "g")) for n in range(3)]
    assert len({each.node for each in planned(cluster_of(*full(4), *apart)).assignments}) == 3
    spread = {
        "topologyKey": "zone",
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "g"}},
    }
    plan = planned(
        cluster_of(*full(6, zones=2), *(member(n, 1, topologySpreadConstraints=[spread]) for n in range(4)))
    )
    assert sorted(each.node for each in plan.assignments) == ["n0", "n0", "n1", "n1"]


def test_members_that_stay_together_go_to_the_zone_that_has_room_for_all():
    together = [member(n, affinity=towards("podAffinity", "g", "zone")) for n in range(3)]
    cluster = cluster_of(*full(6, zones=2), *together, pdb("one", {"app": "low4"}, 0))
    assert victims(planned(cluster)) == ["low1", "low3", "low5"]


def test_workers_follow_a_master_that_is_placed_with_them():
    workers = [member(n, 1, affinity=towards("podAffinity", "master")) for n in (0, 1)]
    plan = planned(cluster_of(*full(2), *workers, member(2, 1, labels={"app": "master"})))
    assert ({each.node for each in plan.assignments}, victims(plan)) == ({"n0"}, ["low0"])


@pytest.mark.parametrize("grace", [30, 600])
def test_a_victim_that_a_later_members_victim_makes_needless_is_spared(grace):
    pods = [
        running(name, 1, cpu, "a", terminationGracePeriodSeconds=grace)
        for name, cpu in (("small", 1), ("large", 3))
    ]
    assert victims(planned(cluster_of(node("a"), *pods, member(0, 1), member(1, 1)))) == ["large"]


def test_one_job_that_frees_many_nodes_goes_before_many_that_free_one_each():
    wide = [
        each
        for n in range(4)
        for each in (node(f"w{n}"), running(f"wide{n}", 1, 4, f"w{n}", 100, labels={GROUP_LABEL: "wide"}))
    ]
    assert victims(planned(cluster_of(*full(4), *wide, *map(member, range(4))))) == [
        f"wide{n}" for n in range(4)
    ]


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda cluster: cluster.pods.drop("default/m39"), Reason.PodGone),
        (lambda cluster: cluster.nodes.drop("n39"), Reason.NodeGone),
        (lambda cluster: put(cluster, node("n39", unschedulable=True)), Reason.Cordoned),
        (lambda cluster: put(cluster, running("thief", 9, 1, "n39")), Reason.RoomTaken),
        (lambda cluster: put(cluster, member(40)), Reason.GroupChanged),
    ],
)
def test_what_befalls_one_member_withdraws_the_plan_whole(change, why):
    cluster = cluster_of(*full(40), *map(member, range(40)))
    plan = planned(cluster)
    change(cluster)
    assert why_withdraw(Draft(cluster, NOW, [plan]), plan, closely=plan.assignments[:1]) is why
