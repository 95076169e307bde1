"""Holds each move to its promises, from every change to one side's pods.

It imports nothing of the operator's. A move shows in one of two ways: its pod is detached, or a place
holder is named after it.
"""

from tests.support.twin.judge import may_move

AGAINST_THE_RULES = "was moved, though no Pending pod may have it moved"
TOO_FEW_READY = "has too few Ready pods"
SURGE = 1  # of every Deployment that has any


class MoveWatch:
    """`pods` are the side's, by UID. `surges` tells whether a workload may run an extra pod."""

    def __init__(self, pods, surges):
        self._pods, self._surges = pods, surges
        self.faults = []
        self.begun, self.done = set(), {}  # by UID; whether its replacement started first
        self.lost = []  # the pods that were evicted and not moved
        self.replacements = set()  # the pods that came after a move of their workload began
        self._holders = set()  # the UIDs of the pods whose places are held
        # By moved workload, how many pods it is owed: Ready at every moment, and running once all is quiet.
        self._owed_ready, self._owed_running = {}, {}

    def holder_changed(self, uid, gone):
        if gone:
            self._holders.discard(uid)
        elif uid not in self._holders:
            self._holders.add(uid)
            if uid in self._pods:
                self._begin(self._pods[uid])

    def pod_changed(self, old, new, excused=False):
        """`pods` has the change already. A pod is excused if the test itself took it away."""
        if not old:
            if new and new.workload in self._owed_running:
                self.replacements.add(new.uid)
            return
        if new and new.detached and not old.detached:
            self._detached(new)
        if old.runs and not (new and new.runs):
            self._left(old, (new or old).evicted, excused)
        ready, owed = self._count(old.workload, "ready"), self._owed_ready.get(old.workload, 0)
        if ready < owed:
            self.faults.append(f"{old.workload} {TOO_FEW_READY}: {ready} of {owed}, without {old.name}")
            del self._owed_ready[old.workload]

    def scaled(self, workload, replicas):
        for owed in (self._owed_ready, self._owed_running):
            if workload in owed:
                owed[workload] = min(owed[workload], replicas)

    def unrest(self):
        """What a move has yet to finish or to undo."""
        for pod in self._pods.values():
            if pod.detached:
                return f"{pod.name} stays detached"
        if self._holders:
            return "a place holder is left"
        for workload, owed in self._owed_running.items():
            if self._count(workload, "runs") < owed:
                return f"a move left a pod of {workload} Pending"
        return None

    def _count(self, workload, state):
        return sum(each.workload == workload and getattr(each, state) for each in self._pods.values())

    def _begin(self, pod):
        self.begun.add(pod.uid)
        self._owed_running.setdefault(pod.workload, self._count(pod.workload, "runs"))
        if not any(may_move(pod, each) for each in self._pods.values() if not each.node):
            self.faults.append(f"{pod.name} {AGAINST_THE_RULES}")

    def _detached(self, pod):
        self._begin(pod)
        self._owed_ready.setdefault(pod.workload, self._count(pod.workload, "ready"))
        extra = sum(
            each.workload == pod.workload and each.detached and each.runs for each in self._pods.values()
        )
        if extra > SURGE * self._surges(pod.workload):
            self.faults.append(f"{pod.name} was detached, beyond its Deployment's surge")

    def _left(self, pod, evicted, excused):
        if not (evicted or excused):  # its ReplicaSet deleted it, which must leave the service whole
            return
        if not excused and (pod.detached or pod.uid in self._holders):
            self.done[pod.uid] = pod.detached
            if not pod.detached and pod.labels.get("movable") != "true":
                self.faults.append(f"{pod.name} was evicted first, though no policy calls it movable")
            return
        if not excused:
            self.lost.append(pod)
        for owed, counted in ((self._owed_ready, pod.ready), (self._owed_running, True)):
            if counted and pod.workload in owed:
                owed[pod.workload] -= 1
