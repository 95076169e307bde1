from priority_operator.controller.preemption.agenda import CPU_SAVED_AT_MOST, CPU_SHARE, Agenda
from priority_operator.planner.plan import Refusal, refuse
from priority_operator.planner.reasons import Obstacle, Reason
from priority_operator.sandbox.objects import node
from tests.support.offline import NOW, cluster_of, pending, put

HOPELESS = Refusal((Obstacle(Reason.Insufficient, nodes=("a",)),))
BLOCKED = Refusal((Obstacle(Reason.PDB, nodes=("a",), shield=True),))


def test_higher_priorities_come_first_and_then_larger_pods():
    cluster = cluster_of(node("a"), pending("small", 6, 1), pending("large", 6, 2), pending("high", 9, 1))
    agenda = Agenda(cluster)
    for pod in cluster.pods.values():
        agenda.add(pod)
    assert [agenda.next(NOW)[0] for _ in range(3)] == ["default/high", "default/large", "default/small"]


def test_pods_that_the_scheduler_has_yet_to_try_go_before_their_equals():
    untried = [pending(name, 6, cpu) | {"status": {}} for name, cpu in (("small", 1), ("tried-meanwhile", 2))]
    cluster = cluster_of(node("a"), pending("large", 6, 3), *untried)
    agenda = Agenda(cluster)
    for pod in cluster.pods.values():
        agenda.add(pod)
    put(cluster, pending("tried-meanwhile", 6, 2))
    assert [agenda.next(NOW)[0][8:] for _ in range(3)] == ["small", "large", "tried-meanwhile"]


def test_a_refusal_is_looked_at_again_only_after_a_change_or_at_its_time():
    cluster = cluster_of(pending("waits", 6, 1))
    agenda = Agenda(cluster)
    agenda.refused(cluster.pods["default/waits"], refuse(Reason.WaitFor, until=NOW + 60), NOW)
    assert (agenda.next(NOW + 59), agenda.due_at()) == (None, NOW + 60)
    assert agenda.next(NOW + 60) == ("default/waits", None)


def test_thousands_of_hopeless_pods_get_a_small_share_of_time_and_delay_no_other():
    cluster = cluster_of(pending("blocked", 6, 1), *(pending(f"pod-{index}", 6, 9) for index in range(2000)))
    agenda, now, spent, looks_at_blocked = Agenda(cluster), NOW, 0, 0
    for pod in cluster.pods.values():
        agenda.refused(pod, BLOCKED if pod.name == "blocked" else HOPELESS, now)
    while now < NOW + 100:
        agenda.changes += 1
        now = max(now + 0.001, agenda.due_at())
        key, round_ = agenda.next(now)
        round_.charge(0.001, now)
        spent += 0.001
        looks_at_blocked += key == "default/blocked"
        agenda.refused(cluster.pods[key], agenda.refusals[key], now)
    assert spent < 2.02 * (CPU_SAVED_AT_MOST + 100 * CPU_SHARE)
    assert looks_at_blocked > 400
