"""ResourceQuotas, as far as they limit pods."""

import msgspec

from priority_operator.model.quantity import Quantity, all_millis
from priority_operator.model.selectors import Requirement
from priority_operator.model.store import Json, Kind
from priority_operator.model.wire import Named, Wire

QUOTAS = Kind("v1", "ResourceQuota", "resourcequotas")

_BY_CLASS = "PriorityClass"
_SHORT_NAMES = ("cpu", "memory", "ephemeral-storage", "hugepages-")


class _Scope(Wire, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class _ScopeSelector(Wire, frozen=True):
    match_expressions: tuple[_Scope, ...] = ()


class _Spec(Wire, frozen=True):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()


class _Quota(Named, frozen=True):
    spec: _Spec = _Spec()


class Quota(msgspec.Struct, frozen=True):
    key: str
    namespace: str
    name: str
    caps: dict[str, int]  # in thousandths, under the names `pods`, `requests.X` and `limits.X`
    scopes: frozenset[str]
    class_rules: frozenset[Requirement]

    def covers(self, class_name: str, scopes: frozenset[str]) -> bool:
        """`scopes` are those that hold for the pod, such as NotTerminating."""
        return self.scopes <= scopes and all(each.accepts(class_name or None) for each in self.class_rules)


def read_quota(json: Json) -> Quota:
    quota, caps = msgspec.json.decode(json, type=_Quota), dict[str, int]()
    for name, amount in all_millis(quota.spec.hard).items():
        name = f"requests.{name}" if name.startswith(_SHORT_NAMES) else name.removeprefix("count/")
        if name == "pods" or (name.startswith(("requests.", "limits.")) and name != "requests.storage"):
            caps[name] = min(amount, caps.get(name, amount))
    wanted = (*map(_Scope, quota.spec.scopes), *quota.spec.scope_selector.match_expressions)
    return Quota(
        quota.key,
        quota.metadata.namespace,
        quota.name,
        caps,
        frozenset(each.scope_name for each in wanted) - {_BY_CLASS},
        frozenset(
            Requirement("", each.operator, each.values) for each in wanted if each.scope_name == _BY_CLASS
        ),
    )
