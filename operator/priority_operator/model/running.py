"""The pods that hold room on a node, one row each in a few parallel arrays."""

from collections import defaultdict

import numpy as np

from priority_operator.model.arrays import FIRST_SIZE, Floats, Ints, Mask, grown, next_size, totals
from priority_operator.model.indexes import copies
from priority_operator.model.nodes import NodeTable
from priority_operator.model.pods import BY_SCHEDULER, Pod
from priority_operator.model.templates import TemplateTable
from priority_operator.model.weak import weakly

# Seconds. A pod's Ready condition dates from its latest change, which may be long after its start.
LONGEST_START_UP = 3600
_COLUMNS = ("used", "node", "template", "started", "work_since", "work_limit", "ready", "starting")


class RunningTable:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        nodes.requested = weakly(self._requested)
        self.templates = TemplateTable()
        self.rows: dict[str, int] = {}
        self.at: list[Pod | None] = []
        self.on_node: defaultdict[str, list[int]] = defaultdict(list)
        self.terminating: dict[str, Pod] = {}
        self.used: Mask = np.zeros(FIRST_SIZE, bool)
        self.node: Ints = np.zeros(FIRST_SIZE, np.int64)
        self.template: Ints = np.zeros(FIRST_SIZE, np.int64)
        self.started: Floats = np.zeros(FIRST_SIZE)
        # An eviction loses the work since this moment, but no more seconds of it than `work_limit`.
        self.work_since: Floats = np.zeros(FIRST_SIZE)
        self.work_limit: Floats = np.zeros(FIRST_SIZE)
        self.ready: Mask = np.zeros(FIRST_SIZE, bool)
        self.starting: Mask = np.zeros(FIRST_SIZE, bool)
        self._unused: list[int] = []

    def __len__(self) -> int:
        return len(self.rows)

    def copy_from(self, other: RunningTable) -> None:
        self.templates.copy_from(other.templates)
        self.rows, self.at, self._unused = other.rows.copy(), other.at.copy(), other._unused.copy()
        self.on_node.update(copies(other.on_node))
        self.terminating = other.terminating.copy()
        for name in _COLUMNS:
            setattr(self, name, getattr(other, name).copy())

    def pod(self, row: int) -> Pod:
        pod = self.at[row]
        assert pod
        return pod

    def _requested(self, resource: str) -> Ints:
        amounts = self.templates.requests(resource)[self.template[self.used]]
        return totals(self.node[self.used], amounts, len(self._nodes))

    def pods_on(self, node: str) -> list[Pod]:
        return [self.pod(row) for row in self.on_node.get(node, ())]

    def put(self, pod: Pod) -> None:
        row = self.rows.get(pod.uid)
        if row is not None and (self.pod(row).template, self.pod(row).node) != (pod.template, pod.node):
            self.drop(pod.uid)
            row = None
        # Early schedulers of 1.30 and 1.31 give a victim the preemptor's status, with no start time.
        keeps_its_times = row is not None and pod.disruption == BY_SCHEDULER
        if row is None:
            row = self.rows[pod.uid] = self._unused.pop() if self._unused else self._new_row()
            self.used[row] = True
            self.node[row] = self._nodes.occupy(pod.node, pod.template.requests)
            self.template[row] = self.templates.acquire(pod.template)
            self.on_node[pod.node].append(row)
        self.at[row] = pod
        if not keeps_its_times:
            self.started[row] = pod.started
            self.work_since[row] = max(pod.started, pod.checkpointed)
            self.work_limit[row] = _work_limit(pod)
        self.ready[row] = pod.ready
        self.starting[row] = pod.phase == "Pending"
        if pod.deadline:
            self.terminating[pod.uid] = pod
        elif self.terminating:
            self.terminating.pop(pod.uid, None)

    def drop(self, uid: str) -> None:
        row = self.rows.pop(uid, None)
        if row is None:
            return
        pod = self.pod(row)
        self._nodes.vacate(pod.node, pod.template.requests)
        self.templates.release(pod.template)
        self.on_node[pod.node].remove(row)
        if not self.on_node[pod.node]:
            del self.on_node[pod.node]
        self.terminating.pop(uid, None)
        self.used[row] = False
        self.at[row] = None
        self._unused.append(row)

    def _new_row(self) -> int:
        if len(self.at) == len(self.used):
            for name in _COLUMNS:
                setattr(self, name, grown(getattr(self, name), next_size(len(self.at))))
        self.at.append(None)
        return len(self.at) - 1


def _work_limit(pod: Pod) -> float:
    """A ReplicaSet's pod keeps no work of its own, so it loses only the time that it takes to start."""
    if pod.template.owner_kind != "ReplicaSet":
        return np.inf
    return min(max(0, pod.start_up), LONGEST_START_UP) if pod.ready else LONGEST_START_UP
