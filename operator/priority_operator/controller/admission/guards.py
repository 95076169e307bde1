"""Knows whether any webhook or admission policy in the cluster has a say in evictions."""

from priority_operator.model.pods import Pod
from priority_operator.model.view import View
from priority_operator.policy.admission import Admission, AdmissionObject

_EVICTIONS = frozenset({"pods/eviction", "pods/*", "*/eviction", "*/*"})


class EvictionGuards:
    def __init__(self, view: View, admission: Admission) -> None:
        self._view, self._admission = view, admission

    def may_refuse(self, victims: list[Pod]) -> bool:
        """A namespace that is being deleted refuses evictions too."""
        namespaces = (self._view.namespaces.get(victim.namespace) for victim in victims)
        return any(not each or each.metadata.deletion_timestamp for each in namespaces) or any(
            _sees_evictions(each) for store in self._admission.stores for each in store.values()
        )


def _sees_evictions(guard: AdmissionObject) -> bool:
    rules = [
        *guard.spec.match_constraints.resource_rules,
        *(rule for each in guard.webhooks for rule in each.rules),
    ]
    return any(_EVICTIONS.intersection(rule.resources) for rule in rules)
