"""Decides for Pending pods on one state of the view, with the plans in flight and those under Observe."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from priority_operator.model.pods import Pod
from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft, Unseen
from priority_operator.planner.plan import Plan, Refusal
from priority_operator.planner.reasons import Reason
from priority_operator.planner.review import why_withdraw
from priority_operator.policy.cluster import Cluster

# Members of a gang that `still_stands` holds to every rule. The run's own review sees to the rest.
_CHECKED_CLOSELY = 8


class Interrupted(BaseException):
    """Raised by a `check_time` to stop a decision. Its Planning must not be used again."""


class Answer(NamedTuple):
    pods: tuple[Pod, ...]
    decision: Plan | Refusal
    observed: Plan | None = None  # what would be done under Enforce, if that is not recorded yet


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

    def answer(self, pod: Pod, check_time: Callable[[], None] = lambda: None) -> Answer:
        """`check_time` is called often, from when the draft is ready. It may block, or raise Interrupted."""
        pods, decision = _decide(self._draft, pod, check_time)
        if isinstance(decision, Plan):
            vars(self).pop("_observing", None)
            return Answer(pods, decision)
        # An observed plan with victims is recorded once. One without is made anew: its room may be gone.
        if not decision.names(Reason.OnlyObserved, Reason.Observed) or any(
            each.pod.uid == pod.uid for plan in self._observed if plan.record for each in plan.assignments
        ):
            return Answer(pods, decision)
        pods, observed = _decide(self._observing, pod, check_time)
        if isinstance(observed, Refusal):
            return Answer(pods, observed if decision.reason is Reason.OnlyObserved else decision)
        self._observed = [*self._observed, observed]
        return Answer(pods, decision, observed)

    def still_stands(self, plan: Plan, newer: list[Plan]) -> bool:
        """Whether a plan that was made on a copy of the view fits beside those that were made meanwhile.

        Lower plans give way to it, as they do to any higher plan.
        """
        newer = [each for each in newer if each.priority >= plan.priority]
        if not newer:
            return True
        taken = {victim.pod.uid for each in newer for victim in each.victims}
        if any(victim.pod.uid in taken for victim in plan.victims):
            return False
        nodes = {part.node for each in newer for part in each.assignments}
        shared = [part for part in plan.assignments if part.node in nodes][:_CHECKED_CLOSELY]
        draft = self._new_draft([*(each for each in self._plans if each.priority >= plan.priority), plan])
        return why_withdraw(draft, plan, closely=shared or plan.assignments[:1]) is None


def _decide(draft: Draft, pod: Pod, check_time: Callable[[], None]) -> tuple[tuple[Pod, ...], Plan | Refusal]:
    draft.check_time = check_time
    decision = decide_for(draft, pod)
    return decision.pods or (pod,), decision
