"""Plays scenarios twice on one control plane, with stock and with managed classes, and compares the sides."""

import json
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from priority_operator.sandbox import devices
from tests.support.kube import until
from tests.support.twin import manifests
from tests.support.twin.judge import PACKING
from tests.support.twin.scenarios import LARGE
from tests.support.twin.side import Side

AT_ONCE = 10
# The labels of `waiting_pods` that go with each of the judge's reasons, where that is more than its name.
_LABELS = {
    "Budget": {"Budget", "BudgetTooSmall"},
    PACKING: {
        *("Cordoned", "Taint", "NodeAffinity", "HostPort", "Insufficient", "PodAffinity", "AntiAffinity"),
        *("TopologySpread", "VolumeTopology", "ClaimInUse", "AttachLimit", "NeededByAffinity"),
        *("NoDevice", "DevicesInUse"),
    },
}
_NOT_ALERTED = {PACKING}
_METRIC_LAG = 5
_HOLDER = "place-of-"  # and the UID of the pod whose place it holds


class Twin:
    def __init__(self, scenario):
        self.scenario = scenario
        self.sides = self.stock, self.managed = Side(scenario, False), Side(scenario, True)
        self.faults = []
        self.ahead = None  # the side that runs more pods at the highest priority that differs
        self.reasons = set()  # why stock is ahead
        self.report = ""

    def play(self):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(Side.play, self.sides))
        self.faults = self.stock.faults + self.managed.faults
        stock, managed = self.stock.running(), self.managed.running()
        priority = max((each for each in stock | managed if stock[each] != managed[each]), default=None)
        if priority is not None:
            self.ahead = "stock" if stock[priority] > managed[priority] else "managed"
        described = [each.describe() for each in self.sides]
        if self.ahead == "stock" and not self.faults:
            self._explain(priority)
        if self.faults:
            self.report = "\n".join((f"{self.scenario}: {'; '.join(self.faults)}", *described))
        self.stock.clear()
        if not self.awaits_metrics:
            self.managed.clear()

    @property
    def awaits_metrics(self):
        return self.ahead == "stock" and not self.faults

    def _explain(self, priority):
        waiting = {
            pod.workload: (pod, named)
            for pod, named in self.managed.named_reasons()
            if pod.priority == priority
        }
        if not waiting:
            self.faults.append(f"stock runs more pods of priority {priority}, and none of them waits here")
        for pod, named in waiting.values():
            if named <= _NOT_ALERTED and self.managed.scheduler_finds_room_for(pod):
                self.faults.append(f"the scheduler finds room for a stock copy of {pod.name}")
            self.reasons |= named - _NOT_ALERTED or {PACKING}


class Round:
    """Scenarios that share a control plane, each side in a namespace and on nodes of its own."""

    def __init__(self, scenarios):
        self.twins = [Twin(each) for each in scenarios]
        self._sides = {side.namespace: side for twin in self.twins for side in twin.sides}

    def stored(self):
        starts = (each for side in self._sides.values() for each in side.start)
        return map(manifests.stored, (*manifests.classes(), devices.device_class(), *starts))

    def policies(self):
        return [
            *manifests.POLICIES,
            *(each for side in self._sides.values() for each in side.manifests.policies()),
        ]

    def play(self, scene, patience, metrics=None):
        """`metrics` fetches the operator's. Returns a report for each fault."""
        adapter = scene.client.session.get_adapter(scene.client.url)
        adapter.init_poolmanager(1, 2 * AT_ONCE + 2)
        for side in self._sides.values():
            side.connect(scene, patience)
        self._follow(scene, "pods", Side.pod_changed)
        self._follow(scene, "events", _tell, fieldSelector="source=priority-operator")
        reports = []
        for wave in self._waves():
            with ThreadPoolExecutor(AT_ONCE) as pool:
                list(pool.map(Twin.play, wave))
            differences = [each for each in wave if each.awaits_metrics]
            if metrics and differences and (fault := _await_metrics(differences, metrics, patience)):
                sides = (each.managed.describe() for each in differences)
                reports.append("\n".join((fault, *sides)))
            for each in differences:
                each.managed.clear()
        return [*(each.report for each in self.twins if each.faults), *reports]

    def _waves(self):
        """Each deletion has the scheduler try every Pending pod again, so few play at once."""
        yield from ([each] for each in self.twins if each.scenario.theme in LARGE)
        small = [each for each in self.twins if each.scenario.theme not in LARGE]
        # A Job takes ten seconds to replace a pod, so those wait together.
        small.sort(key=lambda twin: any(each.kind == "Job" for each in twin.scenario.workloads))
        yield from (small[start : start + AT_ONCE] for start in range(0, len(small), AT_ONCE))

    def _follow(self, scene, plural, handle, **params):
        def take(manifest, gone=False):
            if side := self._sides.get(manifest["metadata"]["namespace"]):
                handle(side, manifest, gone)
            elif plural == "pods" and (name := manifest["metadata"]["name"]).startswith(_HOLDER):
                for each in self.twins:
                    each.managed.holder_changed(name.removeprefix(_HOLDER), gone)

        def watch(version):
            with suppress(OSError):  # the control plane has stopped
                while True:
                    query = params | {"watch": "true", "resourceVersion": version}
                    for line in scene.client.session.get(url, params=query, stream=True).iter_lines(None):
                        event = json.loads(line)
                        take(event["object"], event["type"] == "DELETED")
                        version = event["object"]["metadata"]["resourceVersion"]

        url = f"{scene.client.url}/api/v1/{plural}"
        listed = scene.client.session.get(url, params=params).json()
        for each in listed["items"]:
            take(each)
        threading.Thread(target=watch, args=(listed["metadata"]["resourceVersion"],), daemon=True).start()

    def counts(self):
        counts = Counter(scenarios=len(self.twins))
        for twin in self.twins:
            moves = twin.managed.moves
            counts.update(
                f"moves: {'replacement' if each else 'eviction'} first" for each in moves.done.values()
            )
            counts.update("moves: undone" for _ in moves.begun - moves.done.keys())
            if twin.faults:
                counts["unexplained"] += 1
            elif twin.ahead == "stock":
                counts[f"stock ahead: {' and '.join(sorted(twin.reasons - {PACKING})) or PACKING}"] += 1
            else:
                counts["operator ahead" if twin.ahead else "alike"] += 1
        return counts


def _tell(side, event, gone):
    side.told(event["involvedObject"]["uid"], event["message"])


def _await_metrics(differences, metrics, patience):
    with suppress(AssertionError):
        until(lambda: not _metrics_fault(differences, metrics() or ""), patience)
        return None
    return _metrics_fault(differences, metrics() or "")


def _metrics_fault(differences, text):
    """Only the pods of the differences still wait by now, so the metrics must tell of exactly those."""
    counts, held_back = (
        {reason: float(value) for reason, value in re.findall(rf'_{name}{{reason="(\w+)"}} (\S+)', text)}
        for name in ("waiting_pods", "held_back_seconds")
    )
    waiting = [each for twin in differences for each in twin.managed.named_reasons()]
    labels = Counter(
        frozenset().union(*(_LABELS.get(each, {each}) for each in named)) for _, named in waiting
    )
    if sum(counts.values()) != len(waiting):
        return f"{len(waiting)} pods wait, but the metric has {counts}"
    for allowed in labels:
        pods = sum(count for each, count in labels.items() if each <= allowed)
        if pods > sum(counts.get(each, 0) for each in allowed):
            return f"{pods} pods wait for one of {sorted(allowed)}, but the metric has {counts}"
    for pod, named in waiting:
        longest = max(
            (held_back.get(label, 0) for each in named for label in _LABELS.get(each, {each})), default=0
        )
        waited = time.time() - pod.unschedulable_since
        if named.isdisjoint(_NOT_ALERTED) and longest <= max(0, waited - _METRIC_LAG):
            return f"{pod.name} has waited {waited:.0f} s for {named}, but the alert sees {held_back}"
    return None
