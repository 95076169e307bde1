"""One run, stepped by hand on a virtual clock: its timeouts, and how old its proofs may be."""

import pytest
from msgspec.structs import replace

from priority_operator.execution import actions as act
from priority_operator.execution.binding import BIND_TIMEOUT
from priority_operator.execution.replacements import Replacements
from priority_operator.execution.reviews import REVIEW_EVERY
from priority_operator.execution.run import new_run
from priority_operator.execution.step import step
from priority_operator.execution.world import World
from priority_operator.planner.reasons import Reason
from priority_operator.planner.review import Verdict
from priority_operator.sandbox.objects import node
from tests.support.offline import NOW, cluster_of, decision, pending, put, running


class Stepper:
    """Its server agrees to everything, and its scheduler never binds."""

    def __init__(self, round_trip=lambda action: 0.01, grace=30):
        low = running("low", 1, 4, "a", terminationGracePeriodSeconds=grace)
        self.cluster = cluster_of(node("a"), low, pending("urgent", 6, 4))
        self.run, self.now = new_run(decision(self.cluster), NOW), float(NOW)
        self.round_trip, self.grace, self.results = round_trip, grace, []
        self.checks, self.evicted_at = [], None

    def until(self, condition, at_most=3600):
        while not (self.run.ended or condition()) and self.now < NOW + at_most:
            self.run, upcoming = step(self.run, self.results, World(self.cluster, self.now, Replacements()))
            if isinstance(upcoming, act.Wait):
                self.results, self.now = [], upcoming.until
            else:
                self.results = [self._perform(each) for each in upcoming]
                self.now += max((each.took for each in self.results), default=0)
            for pod in list(self.cluster.running.terminating.values()):
                if pod.deadline <= self.now:
                    self.cluster.pods.drop(pod.key)
        return self

    def stop(self, name, grace):
        self.cluster.pods.put(replace(self.cluster.pods[f"default/{name}"], deadline=self.now + grace))

    def _perform(self, action):
        outcome = act.Done()
        match action:
            case act.Review():
                return act.Result(act.Reviewed(Verdict(), self.now), self.now)
            case act.Nominate(pod, node):
                waiting = replace(pod.waiting, nominated=node, nominated_by_us=True, version=7)
                self.cluster.pods.put(replace(pod, waiting=waiting))
                outcome = act.Nominated(pod, 7)
            case act.Verify(_, with_pods):
                self.checks.append(self.now)
                outcome = act.Verified(True, with_pods)
            case act.Evict(victim):
                self.stop(victim.pod.name, self.grace)
                self.evicted_at, outcome = self.now, act.Evicted(victim)
        return act.Result(outcome, self.now, self.round_trip(action))


@pytest.mark.parametrize("grace", [30, 1000])
def test_a_plan_times_out_once_its_room_is_free_however_often_other_pods_stop_on_the_node(grace):
    stepper = Stepper(grace=grace)
    for moment in range(300, 3600, 300):
        stepper.until(lambda: False, at_most=moment)
        put(stepper.cluster, running(f"cron-{moment}", 9, 0, "a"))
        stepper.stop(f"cron-{moment}", 30)
    assert stepper.run.ending is Reason.NotBound
    assert stepper.now - NOW == pytest.approx(grace + BIND_TIMEOUT, abs=2 * REVIEW_EVERY)


def test_a_plan_waits_for_a_pod_that_was_terminating_when_it_was_made():
    stepper = Stepper(grace=0)
    put(stepper.cluster, running("earlier", 1, 0, "a"))
    stepper.stop("earlier", 55)
    stepper.until(lambda: False)
    assert stepper.now - NOW == pytest.approx(55 + BIND_TIMEOUT, abs=2 * REVIEW_EVERY)


@pytest.mark.parametrize("seconds", [0.01, 0.9, 1.2, 2, 3, 9])
def test_a_steadily_slow_server_only_delays_the_eviction(seconds):
    stepper = Stepper(lambda action: seconds)
    stepper.until(lambda: stepper.evicted_at)
    assert stepper.evicted_at - NOW <= 3 * seconds + 0.001  # nominate, record, check
    assert stepper.evicted_at - stepper.checks[-1] <= max(2, seconds + 1)


def test_one_late_answer_is_no_proof():
    checks = iter([0.01, 8, 0.01])
    stepper = Stepper(lambda action: next(checks) if isinstance(action, act.Verify) else 3)
    stepper.until(lambda: stepper.evicted_at)
    assert len(stepper.checks) == 3
    assert stepper.evicted_at - stepper.checks[-1] < 0.1
