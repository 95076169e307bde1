"""Decides for Pending pods on one state of the view, with the plans in flight and those under Observe."""

from typing import NamedTuple

from priority_operator.model.pods import Pod
from priority_operator.planner.decision import decide
from priority_operator.planner.draft import Draft, Lessons
from priority_operator.planner.eligibility import demand_of
from priority_operator.planner.plan import Plan, Refusal
from priority_operator.planner.reasons import Reason
from priority_operator.policy.cluster import Cluster


class Answer(NamedTuple):
    pods: tuple[Pod, ...]
    decision: Plan | Refusal
    observed: Plan | None = None  # what would be done under Enforce, if that is news


class Planning:
    """Good only until the view next changes."""

    def __init__(
        self, cluster: Cluster, now: float, plans: list[Plan], observed: list[Plan], lessons: Lessons
    ) -> None:
        self._draft, self._observed = Draft(cluster, now, plans, lessons=lessons), observed
        self._observing: Draft | None = None

    def close(self) -> None:
        self._draft.close()
        self._close_observing()

    def _close_observing(self) -> None:
        if self._observing:
            self._observing.close()
            self._observing = None

    def _with_observed_plans(self) -> Draft:
        if not self._observing:
            draft, plans = self._draft, [*self._draft.plans, *self._observed]
            self._observing = Draft(draft.cluster, draft.now, plans, observing=True, lessons=draft.lessons)
        return self._observing

    def takes_long(self, pod: Pod) -> bool:
        """Whether there is a gang to search room for."""
        if not pod.template.lifecycle.gang:
            return False
        demand = demand_of(self._draft, pod)
        return demand.reason is Reason.OnlyObserved if isinstance(demand, Refusal) else len(demand.pods) > 1

    def answer(self, pod: Pod) -> Answer:
        pods, decision = _answer(self._draft, pod)
        if isinstance(decision, Plan):
            self._close_observing()
            return Answer(pods, decision)
        # A plan with victims is recorded once. One without is made anew: its room may be gone.
        recorded = any(
            each.pod.uid == pod.uid for plan in self._observed if plan.record for each in plan.assignments
        )
        if recorded or not decision.names(Reason.OnlyObserved, Reason.Observed):
            return Answer(pods, decision)
        pods, observed = _answer(self._with_observed_plans(), pod)
        if isinstance(observed, Refusal):
            return Answer(pods, observed if decision.reason is Reason.OnlyObserved else decision)
        self._observed = [*self._observed, observed]
        return Answer(pods, decision, observed)


def _answer(draft: Draft, pod: Pod) -> tuple[tuple[Pod, ...], Plan | Refusal]:
    demand = demand_of(draft, pod)
    return ((pod,), demand) if isinstance(demand, Refusal) else (demand.pods, decide(draft, demand))
