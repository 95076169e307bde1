"""Knows whether any webhook or admission policy in the cluster has a say in evictions."""

from priority_operator.controller.admission.kinds import ADMISSION_POLICIES, MUTATING, VALIDATING
from priority_operator.model.pods import Pod
from priority_operator.model.store import Store
from priority_operator.model.view import View, reader
from priority_operator.model.wire import Named, Wire

_EVICTIONS = frozenset({"pods/eviction", "pods/*", "*/eviction", "*/*"})


class _Rule(Wire, frozen=True):
    resources: tuple[str, ...] = ()


class _Webhook(Wire, frozen=True):
    rules: tuple[_Rule, ...] = ()


class _Constraints(Wire, frozen=True):
    resource_rules: tuple[_Rule, ...] = ()


class _PolicySpec(Wire, frozen=True):
    match_constraints: _Constraints = _Constraints()


class _Admission(Named, frozen=True):
    webhooks: tuple[_Webhook, ...] = ()
    spec: _PolicySpec = _PolicySpec()

    @property
    def sees_evictions(self) -> bool:
        rules = [
            *self.spec.match_constraints.resource_rules,
            *(rule for each in self.webhooks for rule in each.rules),
        ]
        return any(_EVICTIONS.intersection(rule.resources) for rule in rules)


class EvictionGuards:
    def __init__(self, view: View) -> None:
        self._view = view
        self.stores = [Store(kind, reader(_Admission)) for kind in (VALIDATING, MUTATING, ADMISSION_POLICIES)]

    def may_refuse(self, victims: list[Pod]) -> bool:
        """A namespace that is being deleted refuses evictions too."""
        namespaces = (self._view.namespaces.get(victim.namespace) for victim in victims)
        return any(not each or each.metadata.deletion_timestamp for each in namespaces) or any(
            each.sees_evictions for store in self.stores for each in store.values()
        )
