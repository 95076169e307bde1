"""What the owners of a `Scattered` cluster's pods see of preemption, from a watch of the pods alone."""

from collections import Counter
from datetime import datetime

import msgspec

from priority_operator.model.deployments import DETACHED_SUFFIX, HASH_LABEL
from priority_operator.model.pod_wire import Condition
from priority_operator.model.wire import Named, Wire


class _Spec(Wire, frozen=True):
    node_name: str = ""


class _Status(Wire, frozen=True):
    start_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()


class SeenPod(Named, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def stays(self):
        return not self.metadata.deletion_timestamp

    @property
    def serves(self):
        return self.stays and self.has("Ready")

    @property
    def detached(self):
        return self.metadata.labels.get(HASH_LABEL, "").endswith(DETACHED_SUFFIX)

    def has(self, condition):
        return any((each.type, each.status) == (condition, "True") for each in self.status.conditions)


class _Service(msgspec.Struct):
    replicas: int
    ready: int = 0
    ready_in_replica_set: int = 0  # without detached pods
    evicted: int = 0  # replicas that were evicted and not moved, and have yet to be made up for
    moved: bool = False
    since: float = 0
    # Seconds below its replicas: times the missing ones; as such; and further than evictions explain.
    replica_seconds: float = 0
    short: float = 0
    short_by_moves: float = 0

    def advance(self, now):
        seconds, missing, self.since = now - self.since, max(0, self.replicas - self.ready), now
        self.evicted = min(self.evicted, max(0, self.replicas - self.ready_in_replica_set))
        self.replica_seconds += seconds * missing
        self.short += seconds * (missing > 0)
        self.short_by_moves += seconds * (missing > self.evicted)

    def count(self, pod, step):
        if pod and pod.serves:
            self.ready += step
            self.ready_in_replica_set += step * (not pod.detached)


class Disruption:
    def __init__(self, workload, pods, now):
        self._workload, self._job_hours = workload, 0.0
        self._services = {
            number: _Service(replicas, since=now)
            for number, replicas in workload.replicas.items()
            if workload.apps[number].kind == "Deployment"
        }
        self._counts = Counter(evictions=0, of_jobs=0, moves=0, undone_moves=0)
        for pod in pods:
            self.follow(None, pod, now)

    def follow(self, old, new, now):
        if not (app := (new or old).metadata.labels.get("app", "")).startswith("app-"):
            return
        number = int(app.removeprefix("app-"))
        goes = old and old.stays and not (new and new.stays)
        # A ReplicaSet that deletes a spare pod sets no such condition.
        evicted = goes and not old.detached and (new or old).has("DisruptionTarget")
        self._counts["evictions"] += bool(evicted)
        if service := self._services.get(number):
            service.advance(now)
            service.count(old, -1)
            service.count(new, +1)
            service.evicted += bool(evicted)
            if old and old.stays and old.detached:
                service.moved = True
                self._counts["moves"] += bool(goes)
                self._counts["undone_moves"] += not (goes or new.detached)
        elif evicted:
            self._counts["of_jobs"] += 1
            age = now - old.status.start_time.timestamp() if old.status.start_time else 0
            self._job_hours += self._size(number) * age / 3600

    def _size(self, number):
        """Its largest share of a node."""
        pairs = zip(self._workload.apps[number].shape, self._workload.nodes[0], strict=True)
        return max(amount / whole for amount, whole in pairs if whole)

    def figures(self, now):
        """Lost work is in node-hours."""
        services = self._services
        for each in services.values():
            each.advance(now)
        replica_seconds = sum(self._size(number) * each.replica_seconds for number, each in services.items())
        return {
            "lost_work": self._job_hours + replica_seconds / 3600,
            "moved_short_s": sum(each.short for each in services.values() if each.moved),
            "short_by_moves_s": sum(each.short_by_moves for each in services.values()),
            **self._counts,
        }
