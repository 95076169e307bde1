"""The hard rules that a pod's spec sets on where it may run."""

from functools import lru_cache

import msgspec
from msgspec import field

from priority_operator.model.selectors import NodeSelector, Selector
from priority_operator.model.wire import Labels, Wire

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Taint(Wire, frozen=True):
    key: str
    effect: str
    value: str = ""


class Toleration(Wire, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


def tolerates_all(tolerations: tuple[Toleration, ...], taints: tuple[Taint, ...]) -> bool:
    return all(any(each.tolerates(taint) for each in tolerations) for taint in taints)


class PodTerm(Wire, frozen=True):
    topology_key: str
    label_selector: Selector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class Spread(Wire, frozen=True):
    topology_key: str
    max_skew: int
    when_unsatisfiable: str
    label_selector: Selector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class HostPort(Wire, frozen=True):
    host_port: int = 0
    protocol: str = "TCP"
    host_ip: str = field(name="hostIP", default="")

    def clashes(self, other: HostPort) -> bool:
        addresses = {self.host_ip or "0.0.0.0", other.host_ip or "0.0.0.0"}
        same_port = (self.host_port, self.protocol) == (other.host_port, other.protocol)
        return same_port and (len(addresses) == 1 or "0.0.0.0" in addresses)


class Placement(msgspec.Struct, frozen=True, cache_hash=True):
    node_selector: Selector
    node_affinity: NodeSelector | None
    tolerations: tuple[Toleration, ...]
    affinity: tuple[PodTerm, ...]
    anti_affinity: tuple[PodTerm, ...]
    spread: tuple[Spread, ...]
    ports: tuple[HostPort, ...]
    features: tuple[str, ...]  # that its node must declare; known only for a Pending pod


class _NodeAffinity(Wire, frozen=True):
    required: NodeSelector | None = field(name=_REQUIRED, default=None)


class _PodAffinity(Wire, frozen=True):
    required: tuple[PodTerm, ...] = field(name=_REQUIRED, default=())


class _Affinity(Wire, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()
    pod_affinity: _PodAffinity = _PodAffinity()
    pod_anti_affinity: _PodAffinity = _PodAffinity()


@lru_cache(maxsize=4096)
def read_placement(
    node_selector: bytes,
    affinity: bytes,
    tolerations: bytes,
    spread: bytes,
    ports: tuple[HostPort, ...],
    features: tuple[str, ...],
) -> Placement:
    """Takes undecoded JSON, so that a workload's replicas are decoded once and share the result."""
    affinities = msgspec.json.decode(affinity, type=_Affinity)
    constraints = msgspec.json.decode(spread, type=tuple[Spread, ...])
    return Placement(
        Selector(msgspec.json.decode(node_selector, type=Labels)),
        affinities.node_affinity.required,
        msgspec.json.decode(tolerations, type=tuple[Toleration, ...]),
        affinities.pod_affinity.required,
        affinities.pod_anti_affinity.required,
        tuple(each for each in constraints if each.when_unsatisfiable == "DoNotSchedule"),
        ports,
        features,
    )
