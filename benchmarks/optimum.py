"""How far the bounded search is from the best possible choice, by brute force on small clusters."""

import random
from itertools import combinations, pairwise

import msgspec

from benchmarks.workloads import identified, timestamp
from priority_operator.planner.cost.damage import EVICTION_COST
from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Plan
from priority_operator.policy.cluster import Cluster
from priority_operator.sandbox import objects

NOW = 1_800_000_000
CPU, GIB = 16, 64


class Puzzle:
    """Full nodes of bare pods, a third of them under one of two PDBs."""

    def __init__(self, seed, nodes=5, pods_per_node=10):
        rng = random.Random(seed)
        self.allowed = {"a": rng.randint(0, 2), "b": rng.randint(0, 2), "": pods_per_node}
        self.need = (rng.choice((1, 2, 4, 8)) * 1000, rng.choice((1, 8, 24)) * 1024)
        self.nodes = []
        for node in range(nodes):
            cpus, memories = (_split(rng, total, pods_per_node) for total in (CPU * 1000, GIB * 1024))
            self.nodes.append(
                [
                    (
                        f"pod-{node}-{index}",
                        size,
                        rng.choice((1, 2, 2, 3, 9)),
                        rng.randrange(20_000),
                        rng.choice(["a", "b"] + [""] * 4),
                    )
                    for index, size in enumerate(zip(cpus, memories, strict=True))
                ]
            )

    def cost(self, pods):
        return sum(
            max(cpu / CPU / 1000, memory / GIB / 1024, 1 / 110) * age / 3600 + EVICTION_COST
            for _, (cpu, memory), _, age, _ in pods
        )

    def lawful_sets(self):
        """Every set that makes room, within the PDBs, with no victim that lower ones could replace."""
        for pods in self.nodes:
            lower = [pod for pod in pods if pod[2] < 5]
            subsets = (each for size in range(1, len(lower) + 1) for each in combinations(lower, size))
            working = [frozenset(each) for each in subsets if self._works(each)]
            for victims in working:
                if not any(_replaceable(victim, victims, working) for victim in victims):
                    yield victims

    def _works(self, victims):
        enough = all(
            sum(pod[1][index] for pod in victims) >= amount for index, amount in enumerate(self.need)
        )
        return enough and all(
            sum(pod[4] == name for pod in victims) <= left for name, left in self.allowed.items()
        )

    def planned(self):
        cluster = Cluster()
        for manifest in self._manifests():
            store = cluster.stores[manifest["kind"]]
            store.put(store.read(msgspec.json.encode(identified(manifest))))
        decision = decide_for(Draft(cluster, NOW), cluster.pods["default/urgent"], as_if_adopted=True)
        names = {victim.pod.name for victim in decision.victims} if isinstance(decision, Plan) else ()
        return frozenset(pod for pods in self.nodes for pod in pods if pod[0] in names)

    def _manifests(self):
        yield objects.pod(
            "urgent", "", f"{self.need[0]}m", requests={"memory": f"{self.need[1]}Mi"}, priority=5
        )
        for name in "ab":
            status = {"observedGeneration": 1, "disruptionsAllowed": self.allowed[name]}
            yield objects.pdb(name, {"pdb": name}, "default") | {"status": status}
        for index, pods in enumerate(self.nodes):
            yield objects.node(f"node-{index}", CPU)
            for name, (cpu, memory), priority, age, pdb in pods:
                options = {
                    "requests": {"memory": f"{memory}Mi"},
                    "labels": {"pdb": pdb},
                    "priority": priority,
                }
                status = {
                    "phase": "Running",
                    "startTime": timestamp(NOW - age),
                    "conditions": [{"type": "Ready", "status": "True"}],
                }
                yield objects.pod(name, "", f"{cpu}m", f"node-{index}", **options) | {"status": status}


def top(victims):
    return max(pod[2] for pod in victims)


def _split(rng, total, parts):
    cuts = [0, *sorted(rng.sample(range(1, total), parts - 1)), total]
    return [high - low for low, high in pairwise(cuts)]


def _replaceable(victim, victims, working):
    kept = {pod for pod in victims if pod[2] >= victim[2] and pod is not victim}
    return any({pod for pod in other if pod[2] >= victim[2]} == kept for other in working)


def gaps(seeds, **size):
    """For each puzzle that has a solution, how much more the plan costs than the best one."""
    for seed in seeds:
        puzzle = Puzzle(seed, **size)
        planned, lawful = puzzle.planned(), list(puzzle.lawful_sets())
        assert bool(planned) == bool(lawful), seed
        if planned:
            best = min(lawful, key=lambda each: (top(each), puzzle.cost(each)))
            assert planned in lawful, seed
            assert top(planned) == top(best), seed
            yield puzzle.cost(planned) / puzzle.cost(best) - 1
