"""Deployments, reduced to whether one of their pods can be moved with its replacement started first."""

from math import ceil

import msgspec

from priority_operator.model.store import Json, Kind
from priority_operator.model.wire import Named, Wire

DEPLOYMENTS = Kind("apps/v1", "Deployment", "deployments")
REPLICA_SETS = Kind("apps/v1", "ReplicaSet", "replicasets")

# A ReplicaSet selects its pods by this label. With the suffix on its value a pod is *detached*: it keeps
# running and serving, and the ReplicaSet starts another. So the pod alone shows how to undo that.
HASH_LABEL = "pod-template-hash"
DETACHED_SUFFIX = ".moving"

_ROLLED_OUT = "NewReplicaSetAvailable"  # the reason of the Progressing condition


class Deployment(msgspec.Struct, frozen=True, gc=False):
    key: str
    replicas: int
    surge: int  # how many extra pods its own rollout may run
    min_ready: int  # seconds for which a pod must be Ready to count as available
    steady: bool  # a new pod would be like those that run, and the scheduler would place it
    refused: bool  # its pods cannot be created just now, as under a full quota

    @property
    def workload(self) -> str:
        """As `Lifecycle.workload` names it."""
        return self.key.replace("/", "/Deployment/")


def deployment_key(workload: str) -> str:
    """Empty for another kind of workload."""
    namespace, kind, name = workload.partition("/Deployment/")
    return f"{namespace}/{name}" if kind else ""


class _RollingUpdate(Wire, frozen=True):
    max_surge: int | str = "25%"


class _Strategy(Wire, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: _RollingUpdate = _RollingUpdate()


class _PodSpec(Wire, frozen=True):
    node_name: str = ""


class _Template(Wire, frozen=True):
    spec: _PodSpec = _PodSpec()


class _Spec(Wire, frozen=True):
    replicas: int = 1
    paused: bool = False
    min_ready_seconds: int = 0
    strategy: _Strategy = _Strategy()
    template: _Template = _Template()


class _Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""


class _Status(Wire, frozen=True):
    replicas: int = 0
    updated_replicas: int = 0
    conditions: tuple[_Condition, ...] = ()


class _Deployment(Named, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


def read_deployment(json: Json) -> Deployment:
    wire = msgspec.json.decode(json, type=_Deployment)
    spec, status = wire.spec, wire.status
    rolling = status.updated_replicas < status.replicas or any(
        each.type == "Progressing" and each.reason != _ROLLED_OUT for each in status.conditions
    )
    return Deployment(
        wire.key,
        spec.replicas,
        _surge(spec),
        spec.min_ready_seconds,
        steady=not (
            rolling or spec.paused or wire.metadata.deletion_timestamp or spec.template.spec.node_name
        ),
        refused=any((each.type, each.status) == ("ReplicaFailure", "True") for each in status.conditions),
    )


def _surge(spec: _Spec) -> int:
    most = spec.strategy.rolling_update.max_surge
    if spec.strategy.type != "RollingUpdate":
        return 0
    return most if isinstance(most, int) else ceil(spec.replicas * int(most.removesuffix("%")) / 100)
