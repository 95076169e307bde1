"""How far the search is from the best choice among groups, Jobs and services, by brute force.

The damage is worked out here a second time, pod by pod, from the formula in `planner/cost/damage.py`.
"""

import random
from dataclasses import dataclass, field
from itertools import combinations

import msgspec

from benchmarks.workloads import HOSTNAME, identified, timestamp
from priority_operator.model.groups import GROUP_LABEL, GROUP_MIN
from priority_operator.planner.cost import damage
from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Plan
from priority_operator.policy.cluster import Cluster
from priority_operator.sandbox import objects

NOW = 1_800_000_000
NODES, URGENT = 4, 5
_SIZES = (1, 1, 1, 2, 2, 3)  # the CPUs of each node's pods
CPU = sum(_SIZES)


@dataclass(eq=False)
class App:
    name: str
    kind: str  # service, gang, elastic, led (by its first pod) or plain
    backoff_limit: int | None  # if its pods are a Job's
    minimum: int
    pending: list[int]  # the priorities of its Pending pods
    pods: list[Member] = field(default_factory=list)

    def stoppers(self):
        """The pods whose loss can stop the group."""
        return {"gang": self.pods, "elastic": self.pods, "led": self.pods[:1]}.get(self.kind, [])

    def stops(self, gone):
        spare = max(0, len(self.pods) - self.minimum) if self.kind == "elastic" else 0
        return len(gone.intersection(self.stoppers())) > spare

    def fails(self, gone):
        return self.backoff_limit is not None and len(gone.intersection(self.pods)) > self.backoff_limit


@dataclass(eq=False)
class Member:
    name: str
    app: App
    node: int
    cpu: int
    priority: int
    age: int
    ready: bool
    marked: bool

    @property
    def work(self):
        return self.cpu / CPU * self.age / 3600

    @property
    def rank(self):
        app = self.app
        if self in app.stoppers():
            return max(*(each.priority for each in app.pods), *app.pending, 0)
        return self.priority


class WorkloadPuzzle:
    """Full nodes, and three urgent pods that are planned for one after another."""

    def __init__(self, seed):
        rng = random.Random(seed)
        self.needs = rng.sample(range(1, 7), 3)
        self.apps = []
        for index in range(9):
            kind = rng.choice(("service", "service", "service", "gang", "elastic", "led", "plain"))
            limit = rng.choice((None, None, 0, 1, 2)) if kind != "service" else None
            pending = rng.choices((1, 2, 3), k=rng.choice((0, 0, 1, 2)))
            self.apps.append(App(f"app-{index}", kind, limit, rng.randint(1, 3), pending))
        self.pods = []
        for node in range(NODES):
            for index, cpu in enumerate(_SIZES):
                app, priority = rng.choice(self.apps), rng.choice((1, 1, 1, 1, 1, 2, 2, 9))
                age, ready, marked = rng.randrange(60, 20_000), rng.random() < 0.9, rng.random() < 0.05
                app.pods.append(Member(f"pod-{node}-{index}", app, node, cpu, priority, age, ready, marked))
                self.pods.append(app.pods[-1])

    def cost(self, victims, earlier, plans):
        eviction = damage.EVICTION_COST + damage.COST_PER_PLAN_IN_FLIGHT * plans
        total, gone = 0, earlier | victims
        for pod in victims:
            if pod.marked:
                total += (pod.work + eviction) * damage.LAST_RESORT_FACTOR
            else:
                in_unit = pod.app.stops(earlier | {pod}) or pod.app.fails(earlier | {pod})
                total += eviction + (0 if in_unit else pod.work)
        for app in {pod.app for pod in victims}:
            whole = sum(pod.work for pod in app.pods) + damage.EVICTION_COST
            if app.stops(gone) and not app.stops(earlier):
                last_resort = app.backoff_limit == 0 or any(pod.marked for pod in app.pods)
                total += whole * (damage.LAST_RESORT_FACTOR if last_resort else 1)
            if app.fails(gone) and not app.fails(earlier):
                total += whole * damage.LAST_RESORT_FACTOR
            if app.kind == "service":
                before, after = (
                    len(app.pending) + len(each.intersection(app.pods)) for each in (earlier, gone)
                )
                wanted = len(app.pods) + len(app.pending)
                total += damage.SERVICE_COST * sum(range(before + 1, after + 1)) / wanted
                ready = {pod for pod in app.pods if pod.ready} - earlier
                total += damage.LAST_REPLICA_COST * bool(ready and ready <= victims)
        return total

    def lawful_sets(self, lacking, earlier):
        """Every set that frees what a node lacks, with no victim that lower ranks could replace."""
        for node in range(NODES):
            lower = [pod for pod in self.pods if pod.node == node and pod.priority < URGENT]
            lower = [pod for pod in lower if pod not in earlier]
            for victims in (each for size in range(len(lower)) for each in combinations(lower, size + 1)):
                if sum(pod.cpu for pod in victims) >= lacking[node] and all(
                    _freed_without(victim, victims, lower) < lacking[node] for victim in victims
                ):
                    yield frozenset(victims)

    def cluster(self):
        cluster = Cluster()
        for manifest in self._manifests():
            store = cluster.stores[manifest["kind"]]
            store.put(store.read(msgspec.json.encode(identified(manifest))))
        return cluster

    def _manifests(self):
        for index, cpu in enumerate(self.needs):
            yield objects.pod(f"urgent-{index}", "", cpu, priority=URGENT)
        for node in range(NODES):
            yield objects.node(f"node-{node}", CPU)
        for app in self.apps:
            if app.backoff_limit is not None:
                metadata = {"name": app.name, "namespace": "default"}
                yield {"kind": "Job", "metadata": metadata, "spec": {"backoffLimit": app.backoff_limit}}
            for index, priority in enumerate(app.pending):
                yield _pod(f"{app.name}-pending-{index}", app, 1, "", priority)
            yield _pod(f"{app.name}-finished", app, 1, "node-0", 9) | {"status": {"phase": "Succeeded"}}
        for pod in self.pods:
            manifest = _pod(pod.name, pod.app, pod.cpu, f"node-{pod.node}", pod.priority, pod)
            conditions = [{"type": "Ready", "status": str(pod.ready)}]
            started = timestamp(NOW - pod.age)
            yield manifest | {"status": {"phase": "Running", "startTime": started, "conditions": conditions}}


def _freed_without(victim, victims, lower):
    """With the other victims of its rank and above gone, and every pod of a lower rank."""
    others = (pod for pod in lower if pod is not victim and (pod in victims or pod.rank < victim.rank))
    return sum(pod.cpu for pod in others)


def _pod(name, app, cpu, node, priority, running=None):
    """It is pinned to its node, so that no replacement fits elsewhere."""
    labels, notes = {}, {"karpenter.sh/do-not-disrupt": "true"} if running and running.marked else {}
    if app.kind == "led":
        role = "head" if running and running is app.pods[0] else "worker"
        labels = {"ray.io/cluster": app.name, "ray.io/node-type": role}
    elif app.kind in ("gang", "elastic"):
        labels = {GROUP_LABEL: app.name}
        notes |= {GROUP_MIN: str(app.minimum)} if app.kind == "elastic" else {}
    options = {"labels": labels, "annotations": notes, "priority": priority, "nodeSelector": {HOSTNAME: node}}
    manifest = objects.pod(name, "", cpu, node, **options)
    kind = "StatefulSet" if app.kind == "service" else "Trainer" if app.backoff_limit is None else "Job"
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": app.name, "controller": True}]
    return manifest


def workload_gaps(seeds):
    """For each plan that evicts, how much more it costs than the best one, in node-hours."""
    for seed in seeds:
        puzzle = WorkloadPuzzle(seed)
        cluster = puzzle.cluster()
        draft, earlier, free = Draft(cluster, NOW), frozenset(), [0] * NODES
        for index, need in enumerate(puzzle.needs):
            plans = len(draft.plans)
            plan = decide_for(draft, cluster.pods[f"default/urgent-{index}"], as_if_adopted=True)
            lawful = list(puzzle.lawful_sets([need - each for each in free], earlier))
            assert isinstance(plan, Plan) == bool(lawful or need <= max(free)), seed
            if not isinstance(plan, Plan):
                continue
            names = {victim.pod.name for victim in plan.victims}
            planned = frozenset(pod for pod in puzzle.pods if pod.name in names)
            if need > max(free):
                scores = {
                    each: (max(pod.rank for pod in each), puzzle.cost(each, earlier, plans))
                    for each in lawful
                }
                assert planned in scores, seed
                (rank, cost), (best_rank, least) = scores[planned], min(scores.values())
                assert rank == best_rank, seed
                yield cost - least
            else:
                assert not planned, seed
            free[int(plan.node.removeprefix("node-"))] += sum(pod.cpu for pod in planned) - need
            earlier |= planned
