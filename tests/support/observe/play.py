"""Plays pools under Observe and after adoption, and sets the prediction beside what adoption did."""

import itertools
import json
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from priority_operator.analysis.history.adoption import comparisons, shadow_plans
from priority_operator.analysis.history.totals import actor
from priority_operator.policy.cluster import Cluster
from priority_operator.sandbox import objects
from tests.support.kube import ALL, until
from tests.support.twin import manifests
from tests.support.twin.play import AT_ONCE, Round
from tests.support.twin.scenarios import HOUR, POLICY
from tests.support.twin.side import Side

MEASURES = ("victims", "lost work", "left waiting")
_NAME = "kubernetes.io/metadata.name"


class Stepped(Side):
    def step(self, index):
        """Step 0 only waits for the start to settle."""
        if index == 0:
            self._settle()
            until(self._controllers_have_reported, self._patience)
        for name, *arguments in self.scenario.acts[index - 1 : index] if index and not self.faults else ():
            getattr(self, name)(*arguments)
            self._settle()


class Pair:
    def __init__(self, scenario):
        self.scenario = scenario
        self.sides = self.stock, self.managed = Stepped(scenario, False), Stepped(scenario, True)
        self.predicted, self.adopted, self.faults = {}, {}, []
        self.story = ""  # the records of both sides, if the prediction differs
        self.retries = 0  # preemptions for a pod that the scheduler had preempted for already

    def __str__(self):
        figures = (f"{each} {self.predicted[each]:g}/{self.adopted[each]:g}" for each in MEASURES)
        return f"{self.scenario}: {', '.join(figures)}{self.story}"

    def measure(self, by_namespace):
        observed, done = (by_namespace[each.namespace] for each in self.sides)
        told = [each.adopted for each in comparisons(observed)]
        self.predicted = {
            "victims": sum(each.victims + each.moved for each in told),
            "lost work": round(sum(each.lost_work for each in told), 3),
            "left waiting": sum(each.left_waiting for each in told),
        }
        victims = [victim for each in done for victim in each.casualties]
        # A victim's replacement may wait too, but counts as a victim.
        waiting = Counter(pod.workload for pod in self.managed.pods() if not pod.node)
        waiting -= Counter(_workload(each) for each in victims if not each.move)
        self.adopted = {
            "victims": len(victims),
            "lost work": round(sum(each.lost_work for each in victims), 3),
            "left waiting": waiting.total(),
        }
        if self.predicted != pytest.approx(self.adopted, abs=0.1):
            self.story = "".join(
                map(_line, sorted((*observed, *done), key=lambda each: each.spec.planned_at))
            )
        theirs = [each.spec.preemptor.uid for each in observed if each.spec.by == "Scheduler"]
        self.retries = len(theirs) - len(set(theirs))
        broken = broken_promises(self.scenario, [each for each in observed if each.is_shadow])
        self.faults = [*self.stock.faults, *self.managed.faults, *broken]


def _line(record):
    spec = record.spec
    victims = " ".join(each.name + " (moved)" * bool(each.move) for each in spec.victims)
    what = f"node {spec.node[-1]} {victims}" if spec.node else spec.reason
    return f"\n    {spec.planned_at:%M:%S} {actor(record)} for {spec.preemptor.name}: {what}"


def _workload(pod):
    return pod.name.partition("-")[0]


def broken_promises(scenario, shadows):
    workloads = {each.name: each for each in scenario.workloads}
    victims = [victim for each in shadows for victim in each.spec.victims]
    if len({each.uid for each in victims}) < len(victims):
        yield "a pod is a victim twice"
    if max(Counter(each.spec.preemptor.uid for each in shadows if each.spec.node).values(), default=0) > 1:
        yield "a pod gets room twice"
    for spec in (each.spec for each in shadows):
        if any(each.priority >= spec.preemptor.priority for each in spec.victims):
            yield f"a victim of {spec.preemptor.name} is not of a lower priority"
    policies = Counter(workloads[_workload(each)].labels.get(POLICY) for each in victims)
    young = [
        each
        for each in workloads.values()
        if each.labels.get(POLICY) == "min-run-time" and each.age < HOUR - 600
    ]
    if policies["protected"] or any(workloads[_workload(each)] in young for each in victims):
        yield "a shielded pod is a victim"
    if policies["budget"] > (scenario.budget or 0):
        yield f"{policies['budget']} victims are under a budget of {scenario.budget}"
    plans = shadow_plans(shadows).values()
    for name, each in workloads.items():
        ids = {one.spec.plan for one in plans if _workload(one.spec.preemptor) == name and one.spec.victims}
        if each.gang and not each.homes and len(ids) > 1:
            yield f"the gang {name} has {len(ids)} plans"

    # A PDB allows more only once replacements run, and those need CPU that nothing else uses by the end.
    evicted = Counter(_workload(each) for each in victims if not each.move)
    absent = evicted + Counter(_workload(each.spec.preemptor) for each in plans if not each.spec.node)
    spare = sum(1000 * each.cpu for each in scenario.nodes)
    spare -= sum((each.replicas - absent[name]) * each.millicores for name, each in workloads.items())
    for name, each in workloads.items():
        allowed = each.pdb.get("maxUnavailable", each.replicas - each.pdb.get("minAvailable", 0))
        at_once = Counter(
            one.spec.plan or one.name
            for one in shadows
            for victim in one.spec.victims
            if _workload(victim) == name and not victim.starts_first
        )
        too_many = evicted[name] > allowed + max(0, spare) // each.millicores
        if each.pdb and (too_many or max(at_once.values(), default=0) > allowed):
            yield f"{evicted[name]} victims are under the PDB of {name}, which allows {allowed}"
    if any(each.broke_pdb for each in victims):
        yield "a victim breaks a PDB"


class ObservedRound(Round):
    def __init__(self, scenarios):
        self.twins = [Pair(each) for each in scenarios]
        self._sides = {side.namespace: side for pair in self.twins for side in pair.sides}
        self._canaries = (f"canary-{index}" for index in itertools.count())

    def policies(self):
        adopted = [each.managed.namespace for each in self.twins]
        others = {"matchExpressions": [{"key": _NAME, "operator": "NotIn", "values": adopted}]}
        yield objects.eviction_policy("observe", mode="Observe", namespaceSelector=others)
        yield from super().policies()
        for pair in self.twins:
            for each in pair.managed.manifests.policies():
                yield json.loads(json.dumps(each).replace(pair.managed.namespace, pair.stock.namespace))

    def play(self, scene, patience):
        scene.client.session.get_adapter(scene.client.url).init_poolmanager(1, 2 * AT_ONCE + 2)
        for side in self._sides.values():
            side.connect(scene, patience)
        self._follow(scene, "pods", Side.pod_changed)
        self._follow(scene, "events", _tell, fieldSelector="source=priority-operator")
        for wave in itertools.batched(self.twins, AT_ONCE, strict=False):
            sides = [side for pair in wave for side in pair.sides]
            for index in range(1 + max(len(pair.scenario.acts) for pair in wave)):
                with ThreadPoolExecutor(len(sides)) as pool:
                    list(pool.map(Stepped.step, sides, itertools.repeat(index)))
                if index:
                    self._await_the_shadow(scene, patience)
            self._await_the_shadow(scene, patience)  # by now the records of the round before are stored too
            (records,) = until(lambda: _closed_records(scene), patience)
            for pair in wave:
                pair.measure(records)
            for side in sides:
                side.clear()

    def _await_the_shadow(self, scene, patience):
        """A hopeless pod gets its record in a round that has seen all that came before."""
        name = next(self._canaries)
        pod = objects.pod(name, manifests.class_name(1, managed=False), cpu=10_000, namespace=name)
        scene.create(objects.namespace(name), pod)
        until(lambda: name in _records(scene), patience)
        scene.delete("Pod", name, name)


def _tell(side, event, gone):
    side.told(event["involvedObject"]["uid"], event["message"])


def _records(scene):
    by_namespace, read = defaultdict(list), Cluster().preemptions.read
    for each in scene.list("Preemption", ALL):
        by_namespace[each["spec"]["preemptor"]["namespace"]].append(read(json.dumps(each).encode()))
    return by_namespace


def _closed_records(scene):
    found = _records(scene)
    ours = (each for records in found.values() for each in records if each.spec.by == "Operator")
    return all(each.finished for each in ours) and [found]
