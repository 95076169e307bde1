"""Plans under Observe. They stay as long as their pods wait, so that later ones count their room."""

from priority_operator.controller.reporting.recorder import Recorder
from priority_operator.execution.recovery import observed_plans
from priority_operator.planner.plan import Plan
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.terms import terms_of


class ObservedPlans:
    def __init__(self, cluster: Cluster, recorder: Recorder) -> None:
        self._cluster, self._recorder = cluster, recorder
        plans = (
            each for each in observed_plans(cluster) if not cluster.ledger.records[each.record].is_shadow
        )
        self._by_pod = {each.pod.uid: plan for plan in plans for each in plan.assignments}

    @property
    def plans(self) -> list[Plan]:
        return list({id(plan): plan for plan in self._by_pod.values()}.values())

    def add(self, plan: Plan) -> None:
        plan = self._recorder.observed(plan) if plan.victims else plan
        self._by_pod |= {each.pod.uid: plan for each in plan.assignments}

    def forget(self, uid: str, unless_recorded: bool = False) -> None:
        if (plan := self._by_pod.get(uid)) and not (unless_recorded and plan.record):
            for each in plan.assignments:
                self._by_pod.pop(each.pod.uid, None)

    def drop_unobserved(self) -> None:
        """Forgets the plans that no Observe policy covers any more."""
        for plan in self.plans:
            pods = (*(each.pod for each in plan.assignments), *(victim.pod for victim in plan.victims))
            if not any(terms_of(self._cluster, pod.template).observed for pod in pods):
                self.forget(plan.pod.uid)
