"""Plans under Observe. They stay as long as their pods wait, so that later ones count their room."""

from collections.abc import Callable

from msgspec.structs import replace

from priority_operator.controller.preemption.journal import Journal
from priority_operator.controller.preemption.recovery import resume_shadows
from priority_operator.model.pods import Pod
from priority_operator.planner.decision import decide
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Plan, Refusal, refuse
from priority_operator.planner.reasons import Reason
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.terms import terms_of


class Shadows:
    def __init__(self, cluster: Cluster, journal: Journal) -> None:
        self._cluster, self._journal = cluster, journal
        self.plans: dict[str, Plan] = resume_shadows(cluster)  # by pod key

    def observe(self, pod: Pod, draft: Callable[[], Draft]) -> Refusal:
        """A plan with victims is made and recorded once. One without is made anew: its room may be gone."""
        known = self.plans.get(pod.key)
        if not (known and known.record):
            decision = decide(draft(), pod)
            if isinstance(decision, Refusal):
                self.plans.pop(pod.key, None)
                return decision
            record = self._journal.observed(decision).name if decision.victims else ""
            self.plans[pod.key] = replace(decision, record=record)
        return refuse(Reason.OnlyObserved)

    def drop_unobserved(self) -> None:
        def observed(plan: Plan) -> bool:
            pods = (plan.pod, *(victim.pod for victim in plan.victims))
            return any(terms_of(self._cluster, pod.template).observed for pod in pods)

        self.plans = {key: plan for key, plan in self.plans.items() if observed(plan)}
