"""Decides for Pending pods on one state of the view, with the plans in flight and those under Observe."""

from functools import cached_property
from typing import NamedTuple

from priority_operator.model.pods import Pod
from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft, Unseen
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
        self, cluster: Cluster, now: float, plans: list[Plan], observed: list[Plan], unseen: Unseen
    ) -> None:
        self._cluster, self._now, self._plans, self._unseen = cluster, now, plans, unseen
        self._observed = observed

    def _new_draft(self, plans: list[Plan], observing: bool = False) -> Draft:
        return Draft(self._cluster, self._now, plans, observing=observing, unseen=self._unseen)

    @cached_property
    def _draft(self) -> Draft:
        return self._new_draft(self._plans)

    @cached_property
    def _observing(self) -> Draft:
        return self._new_draft([*self._draft.plans, *self._observed], observing=True)

    def takes_long(self, pod: Pod) -> bool:
        """Whether there is a gang to search room for."""
        if not pod.template.lifecycle.gang:
            return False
        demand = demand_of(self._draft, pod)
        return demand.reason is Reason.OnlyObserved if isinstance(demand, Refusal) else len(demand.pods) > 1

    def answer(self, pod: Pod) -> Answer:
        pods, decision = _answer(self._draft, pod)
        if isinstance(decision, Plan):
            vars(self).pop("_observing", None)
            return Answer(pods, decision)
        # A plan with victims is recorded once. One without is made anew: its room may be gone.
        recorded = any(
            each.pod.uid == pod.uid for plan in self._observed if plan.record for each in plan.assignments
        )
        if recorded or not decision.names(Reason.OnlyObserved, Reason.Observed):
            return Answer(pods, decision)
        pods, observed = _answer(self._observing, pod)
        if isinstance(observed, Refusal):
            return Answer(pods, observed if decision.reason is Reason.OnlyObserved else decision)
        self._observed = [*self._observed, observed]
        return Answer(pods, decision, observed)


def _answer(draft: Draft, pod: Pod) -> tuple[tuple[Pod, ...], Plan | Refusal]:
    decision = decide_for(draft, pod)
    return decision.pods or (pod,), decision
