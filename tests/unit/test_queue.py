import pickle
from math import ceil, inf

import pytest

from priority_operator.execution import rechecks
from priority_operator.execution.queue import RECENT_FOR, PendingQueue
from priority_operator.execution.rechecks import Cost
from priority_operator.execution.turns import TURN
from priority_operator.planner.plan import Refusal, refuse
from priority_operator.planner.reasons import Obstacle, Reason
from priority_operator.sandbox.objects import node
from tests.support.offline import NOW, cluster_of, pending, put

HOPELESS = Refusal((Obstacle(Reason.Insufficient, nodes=("a",)),))
BLOCKED = Refusal((Obstacle(Reason.PDB, nodes=("a",), shield=True),))


def test_higher_priorities_come_first_and_then_larger_pods():
    cluster = cluster_of(node("a"), pending("small", 6, 1), pending("large", 6, 2), pending("high", 9, 1))
    queue = PendingQueue(cluster)
    for pod in cluster.pods.values():
        queue.add(pod)
    assert [queue.next(NOW).pod.name for _ in range(3)] == ["high", "large", "small"]


def test_pods_that_the_scheduler_has_yet_to_try_go_before_their_equals():
    untried = [pending(name, 6, cpu) | {"status": {}} for name, cpu in (("small", 1), ("tried-meanwhile", 2))]
    cluster = cluster_of(node("a"), pending("large", 6, 3), *untried)
    queue = PendingQueue(cluster)
    for pod in cluster.pods.values():
        queue.add(pod)
    put(cluster, pending("tried-meanwhile", 6, 2))
    queue.add(cluster.pods["default/tried-meanwhile"])
    assert [queue.next(NOW).pod.name for _ in range(3)] == ["small", "large", "tried-meanwhile"]


def test_a_refusal_is_looked_at_again_only_after_a_change_or_at_its_time():
    cluster = cluster_of(pending("waits", 6, 1))
    queue = PendingQueue(cluster)
    queue.refused(cluster.pods["default/waits"], refuse(Reason.WaitFor, until=NOW + 60), NOW)
    assert (queue.next(NOW + 59), queue.due_at()) == (None, NOW + 60)
    assert queue.next(NOW + 60) == queue.entries["default/waits"]


def test_thousands_of_hopeless_pods_get_a_small_share_of_time_and_delay_no_other():
    cluster = cluster_of(pending("blocked", 6, 1), *(pending(f"pod-{index}", 6, 9) for index in range(2000)))
    queue, now, spent, looks_at_blocked = PendingQueue(cluster), NOW, 0, 0
    for pod in cluster.pods.values():
        for moment in (now - RECENT_FOR, now):
            queue.refused(pod, BLOCKED if pod.name == "blocked" else HOPELESS, moment)
    while now < NOW + 100:
        queue.cluster_changed()
        now = max(now + 0.001, queue.due_at())
        entry = queue.next(now)
        queue.charge(entry.pod, Cost(0.001, 0.001), now)
        spent += 0.001
        looks_at_blocked += entry.pod.name == "blocked"
        queue.refused(entry.pod, entry.refusal, now)
    assert spent < 2.02 * (rechecks.CPU_SAVED_AT_MOST + 100 * rechecks.HOPELESS.cpu_share)
    assert looks_at_blocked > 400


def test_a_new_refusal_does_not_queue_behind_old_ones():
    cluster = cluster_of(pending("new", 6, 1), *(pending(f"old-{index}", 6, 1) for index in range(100)))
    queue, now = PendingQueue(cluster), NOW
    for pod in cluster.pods.values():
        if pod.name != "new":
            for moment in (now - RECENT_FOR, now):
                queue.refused(pod, BLOCKED, moment)
    queue.refused(cluster.pods["default/new"], BLOCKED, now)
    queue.cluster_changed()
    while (item := queue.next(now := max(now, queue.due_at()))).pod.name != "new":
        queue.charge(item.pod, Cost(0.005, 0.005), now)
        queue.refused(item.pod, BLOCKED, now)
    assert now < NOW + 1


@pytest.mark.parametrize("changes_again", [False, True])
def test_old_refusals_leave_the_larger_share_without_another_look_and_are_still_looked_at(changes_again):
    cluster = cluster_of(pending("new", 6, 1), *(pending(f"old-{index}", 6, 1) for index in range(100)))
    queue, now, looks = PendingQueue(cluster), NOW, {}
    for moment in (now - RECENT_FOR, now):
        queue.refused(cluster.pods["default/old-0"], BLOCKED, moment)
    for index in range(1, 100):
        queue.refused(cluster.pods[f"default/old-{index}"], BLOCKED, now - RECENT_FOR)
    queue.cluster_changed()
    for name in ("old-0", "new"):  # these two have seen the change
        queue.refused(cluster.pods[f"default/{name}"], BLOCKED, now)
    if changes_again:
        queue.cluster_changed()
    while (now := max(now, queue.due_at())) < inf:
        if item := queue.next(now):
            looks[item.pod.name] = now
            queue.charge(item.pod, Cost(0.005, 0.005), now)
            queue.refused(item.pod, BLOCKED, now)
    assert (looks.get("new", inf) < NOW + 1) == changes_again
    assert set(looks) >= {f"old-{index}" for index in range(1, 100)}


def test_refused_pods_leave_a_throttled_process_time_for_its_plans():
    cluster = cluster_of(*(pending(f"pod-{index}", 6, 9) for index in range(100)))
    queue, now, busy = PendingQueue(cluster), NOW, 0
    for pod in cluster.pods.values():
        queue.refused(pod, BLOCKED, now)
    while now < NOW + 20:
        queue.cluster_changed()
        entry = queue.next(now := max(now, queue.due_at()))
        now, busy = now + 0.05, busy + 0.05
        queue.charge(entry.pod, Cost(0.002, 0.05), now)
        queue.refused(entry.pod, BLOCKED, now)
    assert busy < 2.5


def test_plans_that_fall_through_at_once_slow_down_but_not_those_that_a_higher_pod_ends_later():
    def pause_after_ten_plans(each_lasting):
        cluster = cluster_of(pending("urgent", 6, 1))
        queue = PendingQueue(cluster)
        for _ in range(10):
            queue.plan_ended(cluster.pods["default/urgent"], Reason.RoomTaken, NOW - each_lasting, NOW)
            taken = queue.next(NOW)
        return 0 if taken else queue.due_at() - NOW

    assert pause_after_ten_plans(0.1) > 0
    assert pause_after_ten_plans(10) == 0


def crowd(count, priority=6, **options):
    return [pending(f"noisy-{index}", priority, 2, namespace="noisy", **options) for index in range(count)]


def queue_of(*manifests):
    queue = PendingQueue(cluster := cluster_of(node("a"), *manifests))
    for pod in cluster.pods.values():
        queue.add(pod)
    return queue


def test_namespaces_of_one_priority_take_turns_and_lower_pods_wait_for_all():
    queue, order = queue_of(*crowd(200), pending("equal", 6, 1), pending("lower", 5, 3)), []
    while entry := queue.next(NOW):
        order.append(entry.pod.name)
        queue.charge(entry.pod, Cost(0.01, 0.01), NOW)
        queue.planned(entry.pod)
    assert (order.index("equal"), order.index("lower")) == (ceil(TURN / 0.01), 201)


def test_pods_without_room_for_a_plan_are_passed_by_their_equals_only():
    queue = queue_of(*crowd(2), pending("equal", 6, 1), pending("lower", 5, 1))
    taken = [queue.next(NOW, has_room=lambda pod: pod.namespace != "noisy") for _ in range(2)]
    assert (taken[0].pod.name, taken[1]) == ("equal", None)


@pytest.mark.parametrize("noise", ["new", "refused"])
def test_a_refused_pod_is_looked_at_again_soon_whatever_another_namespace_has_waiting(noise):
    queue, now = queue_of(*crowd(200), pending("blocked", 6, 1)), NOW
    for entry in queue.entries.values():
        if noise == "refused" or entry.pod.name == "blocked":
            queue.refused(entry.pod, BLOCKED, now)
    for _ in range(3):
        changed_at = now = now + 1
        queue.cluster_changed()
        while (entry := queue.next(now := max(now, queue.due_at()))).pod.name != "blocked":
            queue.charge(entry.pod, Cost(0.1, 0.1), now := now + 0.1)
            queue.refused(entry.pod, BLOCKED, now)
        queue.charge(entry.pod, Cost(0.001, 0.001), now)
        queue.refused(entry.pod, BLOCKED, now)
        assert now - changed_at < 0.25


def test_nothing_of_a_pod_stays_once_it_is_gone():
    queue = queue_of(
        *(pending(f"gone-{index}", index + 1, 1, namespace=f"gone-{index}") for index in range(6))
    )
    pods = [each.pod for each in queue.entries.values()]
    queue.refused(pods[0], refuse(Reason.WaitFor, until=NOW + 86_400), NOW)
    queue.refused(pods[1], BLOCKED, NOW)
    queue.await_scheduler(pods[2])
    queue.plan_ended(pods[3], Reason.ApiFailure, NOW, NOW)
    queue.cluster_changed()
    queue.charge(queue.next(NOW + 0.06).pod, Cost(1, 1), NOW)
    for pod in pods:
        queue.forget(pod.uid)
    state = {name: value for name, value in vars(queue).items() if name != "_cluster"}
    assert b"gone" not in pickle.dumps(state)
