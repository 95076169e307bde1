"""Every wait has an end: slow pods, the policies that shorten waits, and what a waiting pod is told."""

import pytest
from msgspec.structs import replace

from priority_operator.execution.queue import Entry
from priority_operator.execution.records import with_evictions, with_records
from priority_operator.execution.waiting import WorkloadWaits
from priority_operator.planner.advice import told_to_owner
from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Plan
from priority_operator.planner.reasons import Reason
from priority_operator.planner.review import verdict_on, why_withdraw
from priority_operator.sandbox.objects import eviction_policy, node, priority_class
from tests.support.offline import NOW, cluster_of, decision, pdb, pending, put, running, terminating, victims

pytestmark = pytest.mark.usefixtures("drafts_are_freed_at_once")

HOUR, DAY = 3600, 86_400


def beside_a_slow_pod(due_in, bystander_priority, age, after=0, **options):
    """The victims, once the pod has waited so many seconds more."""
    cluster = cluster_of(
        *(node("a"), terminating(running("slow", 1, 4, "a"), -due_in)),
        *(node("b"), running("bystander", bystander_priority, 4, "b", age - after, "Job/work", **options)),
        pending("urgent", 6, 4),
    )
    plan = decision(cluster, draft=Draft(cluster, NOW + after))
    assert why_withdraw(Draft(cluster, NOW + after, [plan]), plan) is None
    return victims(plan)


@pytest.mark.parametrize(("age", "evicted"), [(10 * HOUR, []), (60, ["bystander"])])
def test_a_wait_for_a_lower_pod_is_priced_like_any_other_damage(age, evicted):
    assert beside_a_slow_pod(120, 1, age) == beside_a_slow_pod(DAY, 1, age) == evicted


def test_the_next_priority_is_touched_only_after_five_minutes():
    assert [beside_a_slow_pod(DAY, 2, 600, after) for after in (0, 280, 300)] == [[], [], ["bystander"]]


def test_a_dear_victim_goes_only_once_the_wait_has_cost_as_much():
    assert [beside_a_slow_pod(DAY, 2, 10 * HOUR, after) for after in (600, 1800)] == [[], ["bystander"]]


def test_a_victim_that_may_be_just_as_slow_is_never_worth_it():
    assert beside_a_slow_pod(DAY, 1, 2 * HOUR, HOUR, terminationGracePeriodSeconds=DAY) == []


@pytest.mark.parametrize(("age", "ending"), [(600, Reason.Reconsidered), (100 * HOUR, None)])
def test_a_plan_with_a_slow_victim_ends_only_if_there_is_a_better_one(age, ending):
    slow = running("slow", 1, 4, "a", owner="Job/slow", terminationGracePeriodSeconds=DAY)
    cluster = cluster_of(
        node("a"), node("b"), slow, running("next", 2, 4, "b", age, "Job/next"), pending("urgent", 6, 4)
    )
    plan = decision(cluster)
    assert victims(plan) == ["slow"]
    draft = Draft(put(cluster, terminating(slow, -DAY)), NOW + 300, [plan])
    assert verdict_on(draft, plan, (), reconsider=True).why_withdraw is ending


def test_a_policy_caps_the_grace_period_and_so_the_price_of_the_wait():
    slow = running("slow", 1, 4, "a", 60, "Job/slow", terminationGracePeriodSeconds=DAY)
    cluster = cluster_of(
        node("a"), node("b"), slow, running("old", 1, 4, "b", HOUR, "Job/old"), pending("urgent", 6, 4)
    )
    assert victims(decision(cluster)) == ["old"]
    caps = (eviction_policy(each, asVictim={"maxGracePeriod": each}) for each in ("2m", "1m"))
    plan = decision(put(cluster, *caps))
    assert (victims(plan), plan.victims[0].grace, plan.max_wait) == (["slow"], 60, 60)
    put(cluster, eviction_policy("1m", asVictim={"maxGracePeriod": "1h"}))
    assert why_withdraw(Draft(cluster, NOW, [plan]), plan) is Reason.PolicyChanged


def guarded(*more, may_delete=True):
    pods = (running(name, 1, 2, "a", labels={"app": "db", "name": name}) for name in ("one", "two"))
    cluster = cluster_of(node("a"), *pods, pending("urgent", 6, 4), *more)
    cluster.may_delete_pods = may_delete
    plan = decision(cluster)
    if not isinstance(plan, Plan):
        return plan.reason
    assert why_withdraw(Draft(cluster, NOW, [plan]), plan) is None
    return {each.pod.name: (each.is_deleted, each.broke_pdb) for each in plan.victims}


def test_ignored_pdbs_are_broken_only_as_far_as_needed_and_only_with_the_right():
    one_may_go = pdb("db", {"app": "db"}, 1)
    ignore = eviction_policy(
        "ignore", podSelector={"matchLabels": {"name": "one"}}, asVictim={"ignorePDBs": True}
    )
    assert guarded(one_may_go, ignore) == {"one": (True, True), "two": (False, False)}
    assert guarded(one_may_go, ignore, may_delete=False) is Reason.PDB
    assert guarded(pdb("db", {"app": "db"}, 0), ignore) is Reason.PDB


@pytest.mark.parametrize(
    ("allowed", "may_delete", "outcome"),
    [
        (2, True, {"one": (True, False), "two": (True, False)}),
        (1, True, Reason.PDB),
        (0, True, Reason.PDB),
        (2, False, Reason.OverlappingPDBs),
    ],
)
def test_a_pod_under_two_pdbs_is_deleted_where_both_allow_it(allowed, may_delete, outcome):
    assert (
        guarded(pdb("a", {"app": "db"}, 2), pdb("b", {"app": "db"}, allowed), may_delete=may_delete)
        == outcome
    )


def test_a_budget_for_some_preemptors_counts_only_theirs():
    spec = {"podSelector": {"matchLabels": {"team": "a"}}, "asPreemptor": {"budget": {"maxEvictions": 2}}}
    full = [each for name in "abcd" for each in (node(name), running(name, 1, 4, name, owner=f"Job/{name}"))]
    ours = [pending(name, 6, 4, labels={"team": "a"}) for name in ("first", "second", "third")]
    cluster = cluster_of(*full, *ours, pending("other", 6, 4), eviction_policy("team", **spec))
    plan = decision(cluster, "first")
    plan, (record,) = with_records(cluster, plan, NOW)
    cluster.ledger.note(with_evictions(record, [plan.victims[0].pod.uid], NOW))
    draft = Draft(cluster, NOW, [plan])
    answers = [decision(cluster, name, draft) for name in ("other", "second", "third")]
    assert [isinstance(each, Plan) or each.reason for each in answers] == [True, True, Reason.Budget]


def test_a_victim_whose_class_is_gone_is_a_last_resort():
    orphan = running("orphan", 1, 4, "a", 60, "Job/orphan")
    orphan["spec"]["priorityClassName"] = "deleted"
    cluster = cluster_of(node("a"), orphan, pending("urgent", 6, 4))
    assert victims(decision(cluster)) == ["orphan"]
    assert victims(
        decision(put(cluster, priority_class("p1", 1), node("b"), running("old", 1, 4, "b", HOUR, "Job/old")))
    ) == ["old"]


def test_a_pod_is_still_served_once_its_class_is_released_or_deleted():
    def served(cluster):
        answer = decide_for(Draft(cluster, NOW), cluster.pods["default/urgent"])
        return isinstance(answer, Plan) or answer.reason

    cluster = cluster_of(node("a"), running("low", 1, 4, "a"), pending("urgent", 6, 4))
    cluster.classes.drop("m6")
    assert served(cluster) is True
    assert served(put(cluster, priority_class("m6", 6))) is True
    assert served(put(cluster, priority_class("m6", 6, preemptionPolicy="Never"))) is Reason.NotManaged
    cluster.classes.drop("m6")
    assert served(cluster) is Reason.ClassGone


def test_an_event_leads_with_the_cause_and_names_only_the_nodes_that_matter():
    others = [node(f"gpu-{index}", taints=[{"key": "gpu", "effect": "NoSchedule"}]) for index in range(9)]
    db = running("db", 1, 4, "a", labels={"app": "db"}), pdb("db", {"app": "db"}, 0)
    assert told_to_owner(decision(cluster_of(*others, node("a"), *db, pending("urgent", 6, 4)))) == (
        "Cause: a PodDisruptionBudget blocks the eviction, on 1 node (a). Nothing is evicted. "
        "An EvictionPolicy with asPreemptor.overridePDBsAfter would end the wait."
    )
    assert "a taint" in told_to_owner(decision(cluster_of(*others, pending("urgent", 6, 4))))


@pytest.mark.parametrize(("cpu", "scattered"), [(4, True), (5, False)])
def test_an_event_says_when_the_room_is_only_scattered(cpu, scattered):
    equals = [each for name in "abc" for each in (node(name), running(name, 6, 2, name))]
    assert (
        "asVictim.movable" in told_to_owner(decision(cluster_of(*equals, pending("urgent", 6, cpu))))
    ) == scattered


def test_a_wait_is_counted_across_the_pods_of_a_workload_until_one_is_bound():
    waits, pod = WorkloadWaits(), cluster_of(pending("urgent", 6, 4)).pods["default/urgent"]

    def made_again(minute, reason=Reason.PDB):
        now = NOW + 60 * minute
        waits.forget_old(now)
        return waits.alerted_seconds(Entry(replace(pod, uid=str(minute))), reason, now - 5, now)

    assert [made_again(minute) for minute in range(11)][-1] == 605
    waits.bound(pod)
    assert (made_again(11), made_again(30), made_again(31, Reason.Insufficient)) == (5, 5, None)


def test_room_on_its_way_is_alerted_from_when_there_was_any():
    waits, entry = WorkloadWaits(), Entry(cluster_of(pending("urgent", 6, 4)).pods["default/urgent"])
    waits.alerted_seconds(entry, Reason.Insufficient, NOW - HOUR, NOW)
    assert waits.alerted_seconds(entry, Reason.Terminating, NOW - HOUR, NOW + 601) == 601
