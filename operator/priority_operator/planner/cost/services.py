"""How much of each service is left. A service is a workload whose pods are interchangeable replicas."""

from typing import NamedTuple

import numpy as np

from priority_operator.model.arrays import Ints, totals
from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.shields.victim_info import victim_infos

_SERVICE_OWNERS = ("ReplicaSet", "StatefulSet", "ReplicationController")


class Replicas(NamedTuple):
    """By the number of a workload."""

    wanted: Ints  # at least 1
    missing: Ints  # those that are Pending, terminating or about to be evicted
    ready: Ints  # those that are Ready, and stay


class Services:
    def __init__(self, draft: Draft, workloads: Ints) -> None:
        """`workloads` has the number of each template's workload."""
        self._draft, templates, running = draft, draft.templates, draft.running
        is_replica = templates.column("is replica", _is_replica, intrinsic=True)
        self.of: Ints = workloads * (is_replica & ~victim_infos(draft).placeholder)  # by template; 0 for none
        self.any = bool(self.of.any())
        if not self.any:
            return
        pending = np.zeros(len(templates.units), np.int64)
        for template, pods in draft.cluster.pending.items():
            pending[templates.units.workloads.get(template.lifecycle.workload, 0)] += len(pods)
        terminating, terminating_ready = self._count(np.array(draft.terminating, np.int64))
        bound = totals(self.of, templates.pods, len(pending))
        unready = self._count(np.flatnonzero(running.used & ~running.ready))[0]
        # A terminating pod and a Pending one may be the same replica, which is being made again.
        missing = np.maximum(pending, terminating)
        wanted = np.maximum(1, bound - terminating + missing)
        self._before_plans = Replicas(wanted, missing, bound - unready - terminating_ready)
        self._latest = -1, self._before_plans

    def replicas(self) -> Replicas:
        """Once the draft's victims are gone, so that a burst of plans cannot take a service bit by bit."""
        draft = self._draft
        if self._latest[0] != draft.version:
            wanted, missing, ready = self._before_plans
            victims, ready_victims = self._count(np.fromiter(draft.victims, np.int64))
            self._latest = draft.version, Replicas(wanted, missing + victims, ready - ready_victims)
        return self._latest[1]

    def _count(self, rows: Ints) -> tuple[Ints, Ints]:
        """By service, how many of these pods it has, and how many of them are Ready."""
        running, size = self._draft.running, len(self._draft.templates.units)
        service = self.of[running.template[rows]]
        return totals(service, None, size), totals(service[running.ready[rows]], None, size)


def _is_replica(template: Template) -> bool:
    """The pods of a group cannot stand in for each other, whatever owns them."""
    return template.owner_kind in _SERVICE_OWNERS and not template.lifecycle.group
