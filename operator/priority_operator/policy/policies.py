"""Reads stored policies. One that cannot be read still covers every pod that it might have meant."""

from collections.abc import Mapping
from typing import Any

import msgspec

from priority_operator.model.selectors import Selector
from priority_operator.model.store import Json
from priority_operator.model.wire import Labels, Named
from priority_operator.policy.fields import LabelSelector, explained
from priority_operator.policy.resources import EvictionSpec, PrioritySpec


class Policy[Spec: (PrioritySpec, EvictionSpec)](msgspec.Struct, frozen=True):
    name: str
    uid: str
    generation: int
    spec: Spec
    namespaces: Selector
    pods: Selector
    problem: str = ""

    @property
    def key(self) -> str:
        return self.name

    def covers(self, namespace_labels: Labels, pod_labels: Mapping[str, str]) -> bool:
        return self.namespaces.matches(namespace_labels) and self.pods.matches(pod_labels)


PriorityPolicy = Policy[PrioritySpec]
EvictionPolicy = Policy[EvictionSpec]


class _Stored(Named, frozen=True):
    spec: Any = None


def read_policy[Spec: (PrioritySpec, EvictionSpec)](spec_type: type[Spec], json: Json) -> Policy[Spec]:
    stored = msgspec.json.decode(json, type=_Stored)
    try:
        spec, problem = msgspec.convert(stored.spec or {}, spec_type), ""
    except msgspec.ValidationError as error:
        spec, problem = spec_type(), ": ".join(explained(error))
    meta = stored.metadata
    selectors = _selector(stored.spec, "namespaceSelector"), _selector(stored.spec, "podSelector")
    return Policy(meta.name, meta.uid, meta.generation, spec, *selectors, problem)


def _selector(spec: Any, name: str) -> Selector:
    try:
        return msgspec.convert(spec[name], LabelSelector).compiled()
    except LookupError, TypeError, msgspec.ValidationError:
        return Selector()
