"""ResourceQuotas, as far as they limit pods."""

from priority_operator.model.quantity import Quantity, all_millis
from priority_operator.model.selectors import Requirement
from priority_operator.model.store import Kind
from priority_operator.model.wire import Named, Wire

QUOTAS = Kind("v1", "ResourceQuota", "resourcequotas")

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


class Quota(Named, frozen=True):
    spec: _Spec = _Spec()

    @property
    def caps(self) -> dict[str, int]:
        """In thousandths, under the names `pods`, `requests.X` and `limits.X`."""
        caps: dict[str, int] = {}
        for name, amount in all_millis(self.spec.hard).items():
            name = f"requests.{name}" if name.startswith(_SHORT_NAMES) else name.removeprefix("count/")
            if name == "pods" or (name.startswith(("requests.", "limits.")) and name != "requests.storage"):
                caps[name] = min(amount, caps.get(name, amount))
        return caps

    def covers(self, class_name: str, scopes: frozenset[str]) -> bool:
        """`scopes` are those that hold for the pod, such as NotTerminating."""
        wanted = (*map(_Scope, self.spec.scopes), *self.spec.scope_selector.match_expressions)
        return all(
            Requirement("", each.operator, each.values).accepts(class_name or None)
            if each.scope_name == "PriorityClass"
            else each.scope_name in scopes
            for each in wanted
        )
