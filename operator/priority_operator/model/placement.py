"""The hard rules that a pod's spec sets on where it may run."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from hashlib import blake2b
from weakref import WeakValueDictionary

import msgspec
from msgspec import field

from priority_operator.model import limits
from priority_operator.model.hashed import HashedLabels
from priority_operator.model.selectors import NodeSelector, Selector
from priority_operator.model.wire import Labels, Wire

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
WHOLE_CLUSTER = ""  # a topology key that puts all nodes in one domain; the API server allows no empty one
_MERGED_TOPOLOGY_KEYS = 4  # past these, merged anti-affinity terms reach across the whole cluster
_MERGED_VALUES = 16  # a requirement with more values is merged by its key alone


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


EVERY_PORT = (HostPort(-1),)  # stands for the host ports of a pod that has too many


class Placement(msgspec.Struct, frozen=True, cache_hash=True, weakref=True):
    node_selector: Selector
    node_affinity: NodeSelector | None
    tolerations: tuple[Toleration, ...]
    affinity: tuple[PodTerm, ...]
    anti_affinity: tuple[PodTerm, ...]
    spread: tuple[Spread, ...]
    ports: tuple[HostPort, ...]
    features: tuple[str, ...]  # that its node must declare; known only for a Pending pod
    size: int = 0  # bytes of JSON, for the caches that hold on to it
    over_limit: str = ""  # which limit it passed, and so is only approximated


class _NodeAffinity(Wire, frozen=True):
    required: NodeSelector | None = field(name=_REQUIRED, default=None)


class _PodAffinity(Wire, frozen=True):
    required: tuple[PodTerm, ...] = field(name=_REQUIRED, default=())


class _Affinity(Wire, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()
    pod_affinity: _PodAffinity = _PodAffinity()
    pod_anti_affinity: _PodAffinity = _PodAffinity()


_placements: WeakValueDictionary[bytes, Placement] = WeakValueDictionary()


def read_placement(
    rules: tuple[msgspec.Raw, ...], ports: tuple[HostPort, ...], features: tuple[str, ...]
) -> Placement:
    """`rules` are the node selector, affinity, tolerations and spread constraints.

    They come as JSON, so that a workload's replicas are decoded once and share the result.
    """
    key = blake2b(msgspec.json.encode((rules, ports, features)), digest_size=16).digest()
    if (placement := _placements.get(key)) is None:
        placement = _placements[key] = _within_limits(_decoded(rules, ports, features))
    return placement


def _decoded(
    rules: tuple[msgspec.Raw, ...], ports: tuple[HostPort, ...], features: tuple[str, ...]
) -> Placement:
    node_selector, affinity, tolerations, spread = rules
    affinities = msgspec.json.decode(affinity, type=_Affinity)
    constraints = msgspec.json.decode(spread, type=tuple[Spread, ...])
    placement = Placement(
        Selector(msgspec.json.decode(node_selector, type=Labels)),
        affinities.node_affinity.required,
        msgspec.json.decode(tolerations, type=tuple[Toleration, ...]),
        affinities.pod_affinity.required,
        affinities.pod_anti_affinity.required,
        tuple(each for each in constraints if each.when_unsatisfiable == "DoNotSchedule"),
        ports,
        features,
    )
    return msgspec.structs.replace(placement, size=_json_size(placement))


def _json_size(part: object) -> int:
    return len(msgspec.json.encode(part))


def _within_limits(placement: Placement) -> Placement:
    """Past a limit, the pod counts as fitting nowhere, and as keeping away at least the pods that it does."""
    passed = _limit_passed(placement)
    if not passed:
        return placement
    terms, ports = placement.anti_affinity, placement.ports
    if len(terms) > limits.POD_TERMS or _too_large(terms):
        terms = tuple(_merged(terms))
    if len(ports) > limits.HOST_PORTS or _json_size(ports) > limits.PLACEMENT_BYTES:
        ports = EVERY_PORT
    return Placement(Selector(), NodeSelector(), (), (), terms, (), ports, (), placement.size, passed)


def _limit_passed(placement: Placement) -> str:
    if max(map(len, (placement.affinity, placement.anti_affinity, placement.spread))) > limits.POD_TERMS:
        return f"over {limits.POD_TERMS} terms of affinity, anti-affinity or spread"
    if len(placement.ports) > limits.HOST_PORTS:
        return f"over {limits.HOST_PORTS} host ports"
    if placement.size > limits.PLACEMENT_ITEMS and _too_large(placement):
        most = f"{limits.PLACEMENT_BYTES // 1024} KiB or {limits.PLACEMENT_ITEMS:,} items"
        return f"placement rules of over {most}"
    return ""


def _too_large(part: object) -> bool:
    return _json_size(part) > limits.PLACEMENT_BYTES or _items(part) > limits.PLACEMENT_ITEMS


def _items(part: object) -> int:
    """The entries of all the lists and maps in it."""
    if isinstance(part, msgspec.Struct):
        return sum(map(_items, msgspec.structs.astuple(part)))
    if isinstance(part, tuple):
        return len(part) + sum(map(_items, part))
    return len(part) if isinstance(part, dict) else 0


class _AnyOfLabels(Selector, frozen=True):
    """Matches a pod that has one of some labels, or of some label keys. Only their hashes are kept."""

    hashes: bytes = b""  # sorted 64-bit integers

    def __hash__(self) -> int:
        return hash(self.hashes)

    def matches(self, labels: Mapping[str, str]) -> bool:
        if type(labels) is HashedLabels:
            return True
        hashes = memoryview(self.hashes).cast("q")
        for wanted in map(hash, (*labels, *labels.items())):
            if (at := bisect_left(hashes, wanted)) < len(hashes) and hashes[at] == wanted:
                return True
        return False


def _merged(terms: tuple[PodTerm, ...]) -> Iterator[PodTerm]:
    """A few terms that select every pod which any of these selects, and as few others as is cheap."""
    for leaves_namespace in (False, True):
        alike = [
            (term.topology_key, term.label_selector)
            for term in terms
            if term.label_selector and bool(term.namespaces or term.namespace_selector) == leaves_namespace
        ]
        keys = sorted({key for key, _ in alike})
        required = [_one_of(selector) for _, selector in alike]
        hashes = array("q", sorted({hash(label) for labels in required for label in labels}))
        selector = _AnyOfLabels(hashes=hashes.tobytes()) if all(required) else Selector()
        for key in keys if len(keys) <= _MERGED_TOPOLOGY_KEYS else (WHOLE_CLUSTER,):
            yield PodTerm(key, selector, namespace_selector=Selector() if leaves_namespace else None)


def _one_of(selector: Selector) -> list[object]:
    """Labels or label keys, of which each pod that it matches has one. Empty if it can match without any."""
    for label in selector.match_labels.items():
        return [label]
    for each in selector.match_expressions:
        if each.operator == "In" and len(each.values) <= _MERGED_VALUES:
            return [(each.key, value) for value in each.values]
        if each.operator in ("In", "Exists"):
            return [each.key]
    return []
