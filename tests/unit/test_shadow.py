"""Shadow plans, with the scheduler's deeds written out by hand."""

import time

import pytest
from msgspec.structs import replace

from priority_operator.analysis.history.adoption import comparisons, shadow_plans
from priority_operator.analysis.shadow import episode, records, rehearsal
from priority_operator.analysis.shadow.episode import Episode
from priority_operator.controller.reporting import shadow_plans as controller
from priority_operator.execution.records import closed, with_evictions, with_records
from priority_operator.model.pods import BY_SCHEDULER
from priority_operator.planner.plan import Assignment, Plan, Victim
from priority_operator.planner.reasons import Reason
from priority_operator.sandbox import devices, objects
from priority_operator.sandbox.objects import node
from tests.support.offline import NOW, ago, cluster_of, deployment, pdb, pending, put, replica, running

STOCK = "0/1 nodes are available: 1 Insufficient cpu. preemption: none"
HOUR = 3600


class Observed:
    """A real cluster under an Observe policy, and its episode."""

    def __init__(self, *manifests, **policy):
        classes = (objects.priority_class(f"p{each}", each) for each in (5, 6, 7))
        observe = objects.eviction_policy("observe", mode="Observe", **policy)
        self.cluster, self.now = cluster_of(*manifests, *classes, observe), NOW
        self.episode = Episode(self.cluster, NOW)
        self.cluster.pods.observers.append(lambda old, new: self.episode.pod_changed(old, new, self.now))

    def pod(self, name):
        return next(each for each in self.cluster.pods.values() if each.name == name)

    def arrives(self, name, cpu, priority=6, tried=True, owner=None, **options):
        manifest = pending(name, priority, cpu, STOCK, preemptionPolicy="PreemptLowerPriority", **options)
        manifest["spec"]["priorityClassName"] = f"p{priority}"
        manifest["metadata"] |= {"creationTimestamp": ago(10), "uid": f"new-{name}"}
        if owner:
            manifest["metadata"]["ownerReferences"] = running("", 0, 0, "", owner=owner)["metadata"][
                "ownerReferences"
            ]
        put(self.cluster, manifest if tried else manifest | {"status": {"phase": "Pending"}})

    def preempts(self, name, *victims):
        pod, taken = self.pod(name), list(map(self.pod, victims))
        self.cluster.pods.put(replace(pod, waiting=replace(pod.waiting, nominated=taken[0].node)))
        for each in taken:
            self.cluster.pods.put(replace(each, disruption=BY_SCHEDULER))
            self.cluster.pods.drop(each.key)
        plan = Plan((Assignment(pod, taken[0].node, tuple(Victim(each, 1) for each in taken)),))
        (record,) = with_records(self.cluster, plan, self.now, taken[0].uid)[1]
        record = replace(record, spec=replace(record.spec, by="Scheduler"))
        self.cluster.ledger.note(with_evictions(record, [each.uid for each in taken], self.now))
        self.episode.scheduler_preempted(record, self.now)

    def binds(self, name, on):
        self.cluster.pods.put(replace(self.pod(name), node=on, waiting=None, phase="Running", ready=True))

    def round(self, after=0):
        """Returns each pod's victims, or None if it is left waiting."""
        self.now += after
        timer, before = controller.RoundTimer(), self.episode.begin_round()
        timer.may_run.set()
        changes = timer.play(self.cluster.fork(), before, self.now)
        self.episode.end_round(before, changes, self.now)
        for each in changes.records:
            self.cluster.ledger.note(closed(each, Reason.OnlyObserved, self.now))
        specs = (each.spec for each in shadow_plans(self.cluster.ledger.records.values()).values())
        return {
            each.preemptor.name: sorted(victim.name for victim in each.victims) if each.node else None
            for each in specs
        }

    @property
    def comparison(self):
        (found,) = comparisons(self.cluster.ledger.records.values())
        return found


def full(count, cpu=4, **options):
    """Node n0 with pod low-0 and so on. The first has run for the shortest time."""
    for index in range(count):
        yield node(f"n{index}", cpu)
        yield running(
            f"low-{index}", 1, cpu, f"n{index}", HOUR * (index + 1), f"StatefulSet/s{index}", **options
        )


def budget_over(app, healthy, most):
    manifest = pdb(
        app, {"app": app}, most, currentHealthy=healthy, expectedPods=healthy, desiredHealthy=healthy - most
    )
    manifest["spec"]["maxUnavailable"] = most
    return manifest


def test_a_pod_has_one_plan_however_often_the_scheduler_retries(drafts_are_freed_at_once):
    real = Observed(*full(3))
    real.arrives("urgent", 4)
    real.preempts("urgent", "low-2")
    assert real.round() == {"urgent": ["low-0"]}
    real.preempts("urgent", "low-1")
    assert real.round(5) == {"urgent": ["low-0"]}
    assert (real.comparison.scheduler.victims, real.comparison.adopted.victims) == (2, 1)


def test_nor_does_it_get_another_in_the_next_episode():
    real = Observed(*full(3))
    real.arrives("urgent", 4)
    real.round()
    real.episode = Episode(real.cluster, NOW)
    real.preempts("urgent", "low-2")
    assert real.round(5) == {"urgent": ["low-0"]}


def test_later_plans_build_on_earlier_ones_and_not_on_the_schedulers():
    real = Observed(*full(3))
    for name, theirs in (("a", "low-1"), ("b", "low-0")):
        real.arrives(name, 4)
        real.preempts(name, theirs)
        real.binds(name, f"n{theirs[-1]}")
        plans = real.round(5)
    assert plans == {"a": ["low-0"], "b": ["low-1"]}


def test_a_pod_that_the_scheduler_served_from_left_over_room_counts():
    small = (running(f"small-{index}", 1, 2, "b", 60 + index, f"StatefulSet/s{index}") for index in range(2))
    real = Observed(node("a"), node("b"), running("large", 1, 4, "a", 9 * HOUR), *small)
    real.arrives("first", 2)
    real.preempts("first", "large")
    real.binds("first", "a")
    real.arrives("second", 2, tried=False)
    real.binds("second", "a")
    assert real.round() == {"first": ["small-0"], "second": ["small-1"]}


def test_the_replacements_of_the_schedulers_victims_do_not_exist():
    middle = running("middle", 5, 4, "a", owner="ReplicaSet/middle")
    real = Observed(node("a"), middle, *full(2))
    real.arrives("urgent", 4)
    real.preempts("urgent", "middle")
    real.arrives("middle-again", 4, priority=5, owner="ReplicaSet/middle")
    real.preempts("middle-again", "low-1")
    assert real.round() == {"urgent": ["low-0"]}


def test_a_victim_still_runs_when_a_late_deletion_hits_its_namesake():
    real = Observed(*full(1))
    real.arrives("urgent", 4)
    real.preempts("urgent", "low-0")
    real.arrives("low-0", 4, priority=1, owner="StatefulSet/s0")
    real.cluster.pods.drop("default/low-0")
    assert real.round() == {"urgent": ["low-0"]}


def test_the_replacement_of_a_shadow_victim_preempts_in_its_turn():
    real = Observed(node("a", labels={"pool": "a"}), running("middle", 5, 4, "a"), *full(1))
    real.arrives("urgent", 4, nodeSelector={"pool": "a"})
    assert real.round() == {"urgent": ["middle"], "middle": ["low-0"]}


def test_ten_victims_under_a_pdb_that_allows_two_whatever_its_real_status():
    real = Observed(*full(10, labels={"app": "db"}), budget_over("db", 10, 2))
    for index in range(10):
        real.arrives(f"urgent-{index}", 4)
        real.preempts(f"urgent-{index}", f"low-{9 - index}")
        put(
            real.cluster, budget_over("db", 10, 2) | {"status": {"observedGeneration": 1, "expectedPods": 10}}
        )
        real.round(3)
    found = real.comparison
    assert (found.scheduler.victims, found.scheduler.left_waiting) == (10, 0)
    assert (found.adopted.victims, found.adopted.left_waiting, found.held_back) == (2, 8, {"PDB": 8})


def test_a_pdb_allows_the_next_eviction_once_the_replacement_is_ready():
    pods = (replica(f"web-{index}", 1, 2, f"n{index}", start_up=40) for index in range(2))
    nodes = (node(f"n{index}", 3) for index in range(2))
    real = Observed(*nodes, node("spare", 2), *pods, budget_over("web", 2, 1))
    for name in "ab":
        real.arrives(name, 3)
    real.preempts("a", "web-0")
    real.preempts("b", "web-1")
    assert real.round() == {"a": ["web-0"], "b": None}
    assert real.round(39)["b"] is None
    assert real.episode.due_at == NOW + 40
    assert real.round(1) == {"a": ["web-0"], "b": ["web-1"]}
    adopted = real.comparison.adopted
    assert (adopted.left_waiting, adopted.delayed, adopted.longest_delay_seconds) == (0, 1, 40)


def test_plans_share_a_budget_across_rounds():
    real = Observed(*full(4), budget={"maxEvictions": 2, "per": "1h"})
    for name in "abc":
        real.arrives(name, 4)
        plans = real.round(5)
    assert plans == {"a": ["low-0"], "b": ["low-1"], "c": None}


@pytest.mark.parametrize(("nodes", "victims"), [(3, 3), (2, 0)])
def test_a_gang_gets_one_plan_or_none_even_across_classes(nodes, victims):
    real = Observed(*full(nodes))
    marks = {
        "labels": {"priorityoperator.dev/group": "g"},
        "annotations": {"priorityoperator.dev/group-size": "3"},
    }
    for name, priority in (("a", 7), ("b", 6), ("c", 6)):
        real.arrives(name, 4, priority, **marks)
    real.preempts("a", "low-0")
    plans = real.round()
    assert sum(len(each or ()) for each in plans.values()) == victims
    assert list(plans.values()).count(None) == 3 - victims
    assert len({each.spec.plan for each in real.cluster.ledger.records.values() if each.observed}) == 1


def test_devices_are_held_in_the_shadow_by_the_pods_that_run_there():
    template = devices.claim_template("one", devices.claim_spec(devices.asking(1)), "default")
    gpu, holders = devices.from_template("one"), []
    for index in range(2):
        pod = running(f"low-{index}", 1, 1, "n", HOUR * (index + 1), f"StatefulSet/s{index}", **gpu)
        pod["metadata"]["uid"] = f"low-{index}"
        holders += [devices.made_for(pod, [index]), pod]
    real = Observed(node("n", 64), devices.resource_slice("n", 2), devices.device_class(), template, *holders)
    real.arrives("a", 1, **gpu)
    real.preempts("a", "low-1")
    real.cluster.device_claims.drop("default/low-1-gpu")
    assert real.round() == {"a": ["low-0"]}
    for name in "bc":
        real.arrives(name, 1, **gpu)
        plans = real.round(60)
    assert plans == {"a": ["low-0"], "b": ["low-1"], "c": None}


def scattered(count):
    for index in range(count):
        yield from (node(f"n{index}"), replica(f"web-{index}", 1, 2, f"n{index}", start_up=30))
    yield deployment(replicas=count, strategy={"rollingUpdate": {"maxSurge": count}})


def test_moves_first_is_estimated_with_the_free_room_shared():
    real = Observed(*scattered(3))
    for name in "ab":
        real.arrives(name, 4)
    real.preempts("a", "web-0")
    real.preempts("b", "web-1")
    real.round()
    found = real.comparison
    assert (found.adopted.victims, found.adopted.moved) == (2, 0)
    assert (found.moves_first.victims, found.moves_first.moved, found.moves_first.delayed) == (1, 1, 1)
    assert found.moves_first.lost_work == pytest.approx(found.adopted.lost_work / 2, rel=0.01)


def test_a_pod_that_the_scheduler_cannot_serve_counts():
    real = Observed(*scattered(2), budget_over("web", 2, 0))
    real.arrives("urgent", 4)
    assert real.round() == {"urgent": ["web-0"]}
    found = real.comparison
    assert (found.scheduler.left_waiting, found.adopted.left_waiting, found.adopted.moved) == (1, 0, 1)


def test_what_the_scheduler_does_for_a_pod_that_is_not_observed_stands():
    real = Observed(*full(2), podSelector={"matchLabels": {"trial": "yes"}})
    real.arrives("other", 4)
    real.preempts("other", "low-0")
    real.binds("other", "n0")
    real.arrives("urgent", 4, labels={"trial": "yes"})
    assert real.round() == {"urgent": ["low-1"]}


def test_a_pod_that_ends_gives_its_room_back_in_the_shadow_too():
    real = Observed(*full(2))
    real.arrives("first", 4)
    real.preempts("first", "low-1")
    real.binds("first", "n1")
    real.round()
    real.cluster.pods.drop("default/first")
    real.arrives("second", 4, priority=7)
    assert real.round(5) == {"first": ["low-0"]}


def test_a_queue_that_nobody_can_serve_takes_few_records_and_seats():
    real = Observed(*full(1))
    for index in range(3 * records.MOST_HOPELESS):
        real.arrives(f"huge-{index}", 100)
    assert len(real.round()) == len(real.episode.differences.seats) == records.MOST_HOPELESS
    assert real.comparison.held_back == {}


def test_one_namespace_cannot_take_all_seats(monkeypatch):
    monkeypatch.setattr(episode, "MOST_ARRIVALS", 3)
    real = Observed(*full(9))
    for index in range(8):
        real.arrives(f"noisy-{index}", 4, namespace="noisy")
    real.arrives("neighbour", 4)
    assert sorted(real.round()) == ["neighbour", "noisy-0", "noisy-1", "noisy-2"]


@pytest.mark.parametrize("fault", ["endless", "error"])
def test_a_decision_that_fails_or_never_ends_costs_only_its_own_plan(monkeypatch, fault):
    def decide(draft, pod, decide_for=rehearsal.decide_for):
        while pod.namespace == "noisy":
            if fault == "error":
                raise ValueError(fault)
            clock[0] += 1
            draft.check_time()
        return decide_for(draft, pod)

    clock = [0]
    for name in ("thread_time", "monotonic"):
        monkeypatch.setattr(time, name, lambda: clock[0])
    monkeypatch.setattr(rehearsal, "decide_for", decide)
    real = Observed(*full(2))
    real.arrives("slow", 4, priority=7, namespace="noisy", nodeSelector={"kubernetes.io/hostname": "n1"})
    real.arrives("neighbour", 4)
    assert real.round() == {"neighbour": ["low-0"]}


def test_an_episode_ends_after_a_lull_but_outlasts_a_policys_wait():
    real = Observed(*full(1), asPreemptor={"waitFor": "10m"})
    assert real.episode.is_over(NOW + episode.ENDS_AFTER)
    real.arrives("urgent", 4)
    assert real.round() == {"urgent": None}
    assert not real.episode.is_over(NOW + 600)
    assert real.round(600) == {"urgent": ["low-0"]}
    assert real.episode.is_over(NOW + episode.LONGEST)
