"""What the frameworks' modules share: how they describe a pod, and helpers to read a manifest."""

import hashlib
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from priority_operator.analysis.inputs.manifests import Manifest, dig

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class After(NamedTuple):
    """All pods of this role must have reached this state."""

    role: str
    state: Literal["created", "running", "complete"]


class Member(NamedTuple):
    """One pod that the controller makes."""

    name: str
    owner: str  # "Kind/name"
    template: Manifest  # with the framework's labels and annotations
    role: str  # a name for the pods that others wait for together
    after: tuple[After, ...] = ()
    follows: str = ""  # a pod that must be bound first; this one gets a nodeSelector for its domain
    topology: str = ""  # the node label of that domain
    job: Manifest | None = None  # the spec of its owner, if that is a Job
    unit: str = ""  # a change of template replaces the pods of one unit together; empty if it replaces none


class Resource(NamedTuple):
    """A custom resource as it is once applied."""

    name: str
    namespace: str
    annotations: Manifest
    spec: Manifest
    priority_of: Callable[[Manifest], int]  # what admission gives a pod of this template


def count(parent: Manifest, key: str, default: int) -> int:
    """A misspelt count would silently get the default, and so give a wrong answer."""
    for written in parent:
        if written != key and written.lower().removesuffix("s") == key.lower().removesuffix("s"):
            raise ValueError(f"there is no field {written}; write {key}")
    value = parent.get(key, default)
    if type(value) is not int or value < 0:
        raise ValueError(f"{key} must be a whole number from 0 up")
    return value


def unique_key(text: str) -> str:
    """As JobSet and LeaderWorkerSet make their keys, so that ours match those of running pods."""
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


def marked(template: Manifest, labels: dict[str, object], annotations: Manifest | None = None) -> Manifest:
    metadata = {
        "labels": dig(template, "metadata", "labels") | {key: str(value) for key, value in labels.items()},
        "annotations": dig(template, "metadata", "annotations") | (annotations or {}),
    }
    return {"metadata": metadata, "spec": template["spec"]}


def with_spec(template: Manifest, **fields: Any) -> Manifest:
    return template | {"spec": template["spec"] | fields}


def with_more(template: Manifest, field: str, item: Manifest) -> Manifest:
    return with_spec(template, **{field: [*template["spec"].get(field, ()), item]})


def alone_in_domain(
    template: Manifest, topology: str, label: str, *rivals_also: Manifest, everywhere: bool = False
) -> Manifest:
    """Keeps the pod with those that share its `label`, and away from those with another value of it."""
    own = {"key": label, "operator": "In", "values": [template["metadata"]["labels"][label]]}
    rivals = [{"key": label, "operator": "Exists"}, own | {"operator": "NotIn"}, *rivals_also]
    affinity = dict(dig(template, "spec", "affinity"))
    for kind, expressions in (("podAffinity", [own]), ("podAntiAffinity", rivals)):
        term: Manifest = {"topologyKey": topology, "labelSelector": {"matchExpressions": expressions}}
        if everywhere:
            term["namespaceSelector"] = {}
        affinity[kind] = {_REQUIRED: [*dig(affinity, kind).get(_REQUIRED, ()), term]}
    return with_spec(template, affinity=affinity)
