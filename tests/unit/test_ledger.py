import pickle
import re

import msgspec
import pytest

from priority_operator.execution.recovery import resumed_runs
from priority_operator.execution.run import VictimState
from priority_operator.planner.reasons import Reason
from priority_operator.policy import retention
from priority_operator.policy.budgets import Budgets
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.freed_room import Room, room_of
from priority_operator.sandbox.objects import eviction_policy, node
from tests.support.offline import NOW, OWNER, ago, cluster_of, decision, pending, put, running

DAY = 86_400


def record(age, outcome, owner="ReplicaSet/web", evicted=("v",), **spec):
    preemptor = {
        "namespace": "default",
        "name": f"pod-{age}",
        "uid": f"pod-{age}",
        "owner": owner,
        "priority": 6,
    }
    victims = [{"namespace": "default", "name": uid, "uid": uid, "policies": ["team"]} for uid in "vw"]
    return {
        "kind": "Preemption",
        "metadata": {"name": f"record-{age}"},
        "spec": {"preemptor": preemptor, "plannedAt": ago(age), "victims": victims, **spec},
        "status": {"outcome": outcome, "evicted": evicted},
    }


def replica_after(*records):
    urgent = pending("urgent", 6, 4)
    urgent["metadata"]["ownerReferences"] = [OWNER]
    return decision(cluster_of(node("a"), running("low", 1, 4, "a"), urgent, *records))


@pytest.mark.parametrize(
    ("tries", "pause"), [(3, 300), (4, 600), (5, 1200), (11, 76_800), (12, DAY), (99, DAY)]
)
def test_tries_in_vain_pause_a_whole_workload_for_ever_longer(tries, pause):
    refusal = replica_after(*(record(100 + DAY * index, "Failed") for index in range(tries)))
    assert (refusal.reason, refusal.until) == (Reason.TriesExhausted, NOW - 100 + pause)


def test_a_try_during_a_pause_does_not_double_it():
    assert replica_after(*(record(age, "Failed") for age in (10, 20, 30, 40, 50))).until == NOW - 30 + 300


def test_tries_come_back_with_a_success_or_with_time_and_need_an_eviction():
    two = [record(age, "Failed") for age in (100, 200)]
    assert replica_after(*two, record(300, "Failed"), record(50, "Bound")).victims
    assert replica_after(*(record(age, "Failed") for age in (301, 400, 500))).victims
    assert replica_after(*two, record(300, "Failed"), running("sibling", 6, 1, "b", 50, "ReplicaSet")).victims
    assert replica_after(*two, record(300, "Withdrawn", evicted=())).victims
    assert replica_after(*two, record(300, "Failed", owner="ReplicaSet/other")).victims


def test_plans_that_fail_together_are_one_try():
    together = [record(age, "Withdrawn") for age in (100, 101, 102, 103)]
    for each in together:
        each["status"]["finishedAt"] = ago(90)
    assert replica_after(*together).victims


def test_a_try_is_forgiven_when_the_room_served_an_equal_or_higher_pod():
    failures = [record(age, "Withdrawn", node="b") for age in (100, 200, 300)]
    assert replica_after(*failures, running("equal", 6, 1, "b", age=250)).victims
    assert replica_after(*failures, running("higher", 9, 1, "b", age=250)).victims
    assert replica_after(*failures, running("lower", 5, 1, "b", age=250)).reason is Reason.TriesExhausted
    assert replica_after(*failures, running("older", 6, 1, "b", age=999)).reason is Reason.TriesExhausted
    failures[0]["status"]["roomUsed"] = True
    assert replica_after(*failures).victims


@pytest.mark.parametrize(
    ("priority", "age", "room"),
    [(6, 50, Room.Used), (9, 5, Room.Used), (5, 5, Room.Lost), (5, 50, Room.Free), (6, 999, Room.Free)],
)
def test_room_is_judged_by_who_came_after_the_plan(priority, age, room):
    ended = record(100, "Withdrawn", node="a")
    ended["status"]["finishedAt"] = ago(20)
    cluster = cluster_of(node("a"), running("other", priority, 1, "a", age=age), ended)
    assert room_of(cluster, cluster.preemptions["record-100"]) is room


@pytest.mark.parametrize(("priority", "used"), [(5, False), (6, True), (9, True)])
def test_room_that_another_plan_holds_is_used_before_its_nomination_shows(priority, used):
    cluster = cluster_of(node("a"), record(100, "Failed", node="a"), pending("taker", priority, 4))
    room = room_of(cluster, cluster.preemptions["record-100"], [cluster.pods["default/taker"]])
    assert room.serves_a_peer == used


@pytest.mark.parametrize(
    ("age", "priority", "outcome", "evicted", "asks"),
    [
        (5, 6, "Withdrawn", (), False),
        (5, 9, "Withdrawn", (), True),
        (5, 9, "InProgress", (), False),
        (5, 9, "Bound", ("v",), False),
        (20, 1, "Bound", ("v",), False),
        (20, 1, "InProgress", (), True),
    ],
)
def test_a_victim_of_two_plans_is_put_down_to_one_after_a_restart(age, priority, outcome, evicted, asks):
    other = record(age, outcome, evicted=evicted)
    other["spec"]["preemptor"]["priority"] = priority
    cluster = cluster_of(record(10, "InProgress", evicted=()), other)
    (run,) = resumed_runs(cluster, [cluster.preemptions["record-10"]], (), NOW)
    assert (run.victims["v"] is VictimState.Sent) == asks


def test_the_default_budget_counts_only_evictions_in_flight_and_in_vain():
    def after(outcome, age=10):
        return replica_after(
            *(record(age + n / 100, outcome, owner=f"Job/{n}", evicted=("v", "w")) for n in range(25))
        )

    assert after("Bound").victims
    assert after("Failed").reason is Reason.Budget
    assert after("Failed", age=301).victims
    assert after("InProgress", age=9999).reason is Reason.Budget


def test_the_default_budget_does_not_shrink_with_the_cluster():
    cluster = cluster_of(*(running(f"pod-{index}", 1, 1, "a") for index in range(400)))
    for key in list(cluster.pods)[100:]:
        cluster.pods.drop(key)
    assert Budgets(cluster, NOW).limits[0].max_evictions == 100


def test_budgets_count_what_may_have_been_evicted_within_the_window():
    records = [
        record(10, "Bound"),
        record(9999, "InProgress"),
        record(61, "Bound"),
        record(11, "Bound", by="Scheduler"),
        record(12, "Observed", mode="Observe"),
    ]
    cluster = cluster_of(eviction_policy("team", budget={"maxEvictions": 10, "per": "1m"}), *records)
    budgets = Budgets(cluster, NOW)
    assert budgets.left(budgets.limits[0], 0) == 10 - 1 - 2
    assert Budgets(cluster, NOW, observing=True).left(budgets.limits[0], 0) == 10 - 1 - 2 - 2


def test_retention_spares_what_budgets_and_plans_still_need(monkeypatch):
    old = [record(30 * DAY, "Bound"), record(20 * DAY, "InProgress"), record(8 * DAY, "Bound")]
    cluster = cluster_of(
        *old, record(3000, "Failed", owner="Job/x"), record(2000, "Bound"), record(10, "Bound")
    )
    assert retention.expired(cluster.ledger, NOW, [300]) == [f"record-{30 * DAY}", f"record-{8 * DAY}"]
    assert retention.expired(cluster.ledger, NOW, [300, 10 * DAY]) == [f"record-{30 * DAY}"]
    monkeypatch.setattr(retention, "RETENTION_COUNT", 1)
    assert retention.expired(cluster.ledger, NOW, [300])[2:] == ["record-2000"]


def test_a_late_watch_event_does_not_reopen_a_record():
    cluster = Cluster()
    cluster.ledger.note(cluster.preemptions.read(msgspec.json.encode(record(10, "Bound"))))
    assert put(cluster, record(10, "InProgress")).ledger.records["record-10"].finished


def test_a_policy_with_a_field_from_a_later_release_stops_evictions():
    assert (
        replica_after(eviction_policy("new", asVictim={"quietHours": "9-17"})).reason
        is Reason.UnreadablePolicy
    )


def test_a_policy_whose_selector_cannot_be_read_covers_every_pod():
    assert replica_after(eviction_policy("odd", podSelector="app=db")).reason is Reason.UnreadablePolicy


def of_namespace(namespace, manifest):
    manifest["spec"]["preemptor"]["namespace"] = namespace
    return manifest


def evictions(namespace, count, outcome, age):
    """Two for each record. Each record is a tenth of a second older than the last."""
    made = (record(age + n / 10, outcome, f"Job/{n}", ("v", "w")) for n in range(count // 2))
    return [of_namespace(namespace, each) for each in made]


def test_the_time_at_which_the_default_budget_returns_is_true_or_is_not_told():
    assert replica_after(*evictions("default", 60, "InProgress", 10)).until == 0
    records = [*evictions("default", 40, "InProgress", 10), *evictions("default", 20, "Failed", 100)]
    until = replica_after(*records).until
    cluster = cluster_of(*records)

    def left(now):
        budgets = Budgets(cluster, now)
        return budgets.left(budgets.limits[0], 6, namespace="default")

    assert left(until - 0.01) <= 0 < left(until + 0.01)


def test_a_namespace_pushes_out_only_its_own_records(monkeypatch):
    monkeypatch.setattr(retention, "RETENTION_COUNT", 10)
    quiet = [record(DAY + n, "Bound") for n in range(3)]
    noisy = [of_namespace("noisy", record(1000 + n, "Bound")) for n in range(20)]
    names = retention.expired(cluster_of(*quiet, *noisy).ledger, NOW, [300])
    assert names == [f"record-{1000 + n}" for n in range(19, 6, -1)]


def test_failures_keep_a_bounded_number_of_records(monkeypatch):
    monkeypatch.setattr(retention, "RETENTION_COUNT", 2)
    monkeypatch.setattr(retention, "_COUNT_WITH_TRIES", 4)
    successes = [record(1000 + n, "Bound") for n in range(20)]
    cluster = cluster_of(record(2000, "Failed"), *successes)
    kept = set(cluster.ledger.records) - set(retention.expired(cluster.ledger, NOW, [300]))
    assert kept == {"record-2000", "record-1000"}
    cluster = cluster_of(*(record(1000 + n, "Failed") for n in range(20)))
    assert len(retention.expired(cluster.ledger, NOW, [300])) == 16


def test_nothing_of_a_record_stays_once_it_is_gone():
    records = [record(age, outcome) for age, outcome in enumerate(("Bound", "Failed", "InProgress"))]
    for each in records:
        each["spec"]["victims"][0]["job"] = "JobSet/training"
    cluster = cluster_of(*records)
    assert cluster.ledger.recent_losses.stopped_at == {"default/JobSet/training": NOW}
    for name in list(cluster.preemptions):
        cluster.preemptions.drop(name)
    assert not re.search(b"record-|default", pickle.dumps(cluster.ledger))


def test_one_namespace_cannot_use_up_the_default_budget_of_others_but_two_failing_ones_can():
    noisy = evictions("noisy", 60, "InProgress", 10)
    assert replica_after(*noisy).victims
    assert replica_after(*noisy, *evictions("default", 24, "Failed", 20)).victims
    assert replica_after(*noisy, *evictions("default", 26, "Failed", 20)).reason is Reason.Budget
    assert replica_after(*noisy, *evictions("third", 26, "Failed", 20)).reason is Reason.Budget
