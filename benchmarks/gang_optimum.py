"""How far a gang's plan is from the least lost work, by brute force on small clusters."""

import random
from itertools import combinations

import msgspec

from benchmarks.workloads import timestamp
from priority_operator.model.groups import GROUP_LABEL
from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Plan
from priority_operator.policy.cluster import Cluster
from priority_operator.sandbox import objects

NOW = 1_800_000_000
NODES, CPU, JOBS = 6, 4, 10


class GangPuzzle:
    """Full nodes of jobs, each a gang of one-CPU pods. The first is under a PDB that allows nothing."""

    def __init__(self, seed):
        rng = random.Random(seed)
        self.members, self.size = rng.randint(2, 4), rng.choice((2, 3, 4))
        self.hours = [rng.randint(10, 200) for _ in range(JOBS)]
        self.nodes = [rng.choices(rng.sample(range(JOBS), 2), k=CPU) for _ in range(NODES)]

    def loss(self, jobs):
        return sum(self.hours[job] for node in self.nodes for job in node if job in jobs)

    def least_loss(self):
        sets = (set(each) for count in range(JOBS) for each in combinations(range(1, JOBS), count))
        enough = (
            jobs
            for jobs in sets
            if sum(sum(job in jobs for job in node) // self.size for node in self.nodes) >= self.members
        )
        return min(map(self.loss, enough), default=None)

    def planned_loss(self):
        cluster = Cluster()
        for manifest in self._manifests():
            store = cluster.stores[manifest["kind"]]
            store.put(store.read(msgspec.json.encode(manifest)))
        decision = decide_for(Draft(cluster, NOW), cluster.pods["default/urgent-0"])
        if not isinstance(decision, Plan):
            return None
        for node in {each.node for each in decision.assignments}:
            here = [each for each in decision.assignments if each.node == node]
            assert sum(len(each.victims) for each in here) == len(here) * self.size
        assert len(decision.assignments) == self.members
        return self.loss({int(each.pod.template.labels[GROUP_LABEL]) for each in decision.victims})

    def _manifests(self):
        yield objects.priority_class("urgent", 5, managed=True)
        yield objects.pdb("first", {GROUP_LABEL: "0"}, "default")
        for index in range(self.members):
            options = {"labels": {GROUP_LABEL: "urgent"}, "priority": 5, "preemptionPolicy": "Never"}
            yield objects.pod(f"urgent-{index}", "urgent", self.size, **options)
        for index, jobs in enumerate(self.nodes):
            yield objects.node(f"node-{index}", CPU)
            for place, job in enumerate(jobs):
                pod = objects.pod(
                    f"pod-{index}-{place}", "", 1, f"node-{index}", labels={GROUP_LABEL: str(job)}
                )
                status = {"phase": "Running", "startTime": timestamp(NOW - 3600 * self.hours[job])}
                yield pod | {"status": status | {"conditions": [{"type": "Ready", "status": "True"}]}}


def gang_gaps(seeds):
    """For each puzzle that has a solution, how much more work the plan loses than the best one."""
    for seed in seeds:
        puzzle = GangPuzzle(seed)
        planned, least = puzzle.planned_loss(), puzzle.least_loss()
        assert (planned is None) == (least is None), seed
        if planned:
            yield planned / least - 1
