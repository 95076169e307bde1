"""How far a gang's plan is from the least lost work, by brute force on small clusters."""

import random
from itertools import combinations

import msgspec

from benchmarks.workloads import timestamp
from priority_operator.model.groups import GROUP_LABEL, GROUP_MIN, GROUP_SIZE
from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Plan
from priority_operator.planner.review import why_withdraw
from priority_operator.policy.cluster import Cluster
from priority_operator.sandbox import objects

NOW = 1_800_000_000
NODES, CPU, JOBS = 6, 4, 10
URGENT = 5


class GangPuzzle:
    """Full nodes of jobs, each a gang of one-CPU pods. The first is under a PDB that allows nothing."""

    def __init__(self, seed):
        rng = random.Random(seed)
        self.members, self.size = rng.randint(2, 4), rng.choice((2, 3, 4))
        self.hours = [rng.randint(10, 200) for _ in range(JOBS)]
        self.nodes = [rng.choices(rng.sample(range(JOBS), 2), k=CPU) for _ in range(NODES)]

    def loss(self, jobs):
        return sum(self.hours[job] for node in self.nodes for job in node if job in jobs)

    def seats(self, jobs):
        """How many members fit without these jobs."""
        return sum(sum(job in jobs for job in node) // self.size for node in self.nodes)

    def to_place(self):
        """How many members the plan must cover; 0 if there must be no plan."""
        return self.members * (self.seats(range(1, JOBS)) >= self.members)

    def least_loss(self):
        sets = (set(each) for count in range(JOBS) for each in combinations(range(1, JOBS), count))
        members = self.to_place()
        return min(self.loss(jobs) for jobs in sets if self.seats(jobs) >= members)

    def planned_loss(self):
        """None without a plan. A plan is checked: it has the right members, and each victim is needed."""
        cluster = Cluster()
        for manifest in self.manifests():
            store = cluster.stores[manifest["kind"]]
            store.put(store.read(msgspec.json.encode(manifest)))
        draft = Draft(cluster, NOW)
        decision = self.decide(draft)
        if not isinstance(decision, Plan):
            assert not self.to_place()
            return None
        assert len(decision.assignments) == self.to_place()
        for node in {each.node for each in decision.assignments}:
            here = [each for each in decision.assignments if each.node == node]
            assert sum(len(each.victims) for each in here) == len(here) * self.size
        assert all(v.pod.priority < each.pod.priority for each in decision.assignments for v in each.victims)
        assert why_withdraw(Draft(cluster, NOW, draft.plans), decision) is None
        return self.loss({int(each.pod.template.labels[GROUP_LABEL]) for each in decision.victims})

    def decide(self, draft):
        return decide_for(draft, draft.cluster.pods["default/urgent-0"])

    def manifests(self):
        yield objects.pdb("first", {GROUP_LABEL: "0"}, "default")
        for index in range(self.members):
            yield from self.member(f"urgent-{index}", index)
        for index, jobs in enumerate(self.nodes):
            yield objects.node(f"node-{index}", CPU)
            for place, job in enumerate(jobs):
                pod = self.job_pod(f"pod-{index}-{place}", job, f"node-{index}")
                status = {"phase": "Running", "startTime": timestamp(NOW - 3600 * self.hours[job])}
                yield pod | {"status": status | {"conditions": [{"type": "Ready", "status": "True"}]}}

    def member(self, name, index, priority=URGENT, **options):
        """With its class."""
        options = {"labels": {GROUP_LABEL: "urgent"}, "preemptionPolicy": "Never", **options}
        yield objects.priority_class(f"urgent-{priority}", priority, managed=True)
        yield objects.pod(name, f"urgent-{priority}", self.size, priority=priority, **options)

    def job_pod(self, name, job, node):
        return objects.pod(name, "", 1, node, labels={GROUP_LABEL: str(job)})


class Elastic(GangPuzzle):
    def __init__(self, seed):
        super().__init__(seed)
        self.minimum, self.members = self.members, self.members + 3

    def to_place(self):
        most = min(self.members, self.seats(range(1, JOBS)))
        return most * (most >= self.minimum)

    def member(self, name, index):
        return super().member(name, index, annotations={GROUP_MIN: str(self.minimum)})


class PendingAndFinished(GangPuzzle):
    """Two of the gang's members have succeeded. Every other running job has a Pending member."""

    def member(self, name, index):
        return super().member(name, index, annotations={GROUP_SIZE: str(self.members + 2)})

    def manifests(self):
        yield from super().manifests()
        yield from (self.job_pod(f"pending-{job}", job, "") for job in range(1, JOBS, 2))
        for index in range(2):
            *_, pod = self.member(f"finished-{index}", index)
            yield pod | {"spec": pod["spec"] | {"nodeName": "node-0"}, "status": {"phase": "Succeeded"}}


class MixedPriorities(GangPuzzle):
    """Every other member is of low priority, and can evict only every other job."""

    def to_place(self):
        return super().to_place() * (self.seats(range(2, JOBS, 2)) >= self.members // 2)

    def member(self, name, index):
        return super().member(name, index, 2 if index % 2 else URGENT)

    def job_pod(self, name, job, node):
        return objects.pod(name, "", 1, node, labels={GROUP_LABEL: str(job)}, priority=3 * (job % 2))


class WithLeader(GangPuzzle):
    """The gang is a Ray replica, whose head is Pending too, and as large as a member."""

    def to_place(self):
        return self.members * (self.seats(range(1, JOBS)) > self.members)

    def decide(self, draft):
        assert not isinstance(super().decide(draft), Plan)
        decide_for(draft, draft.cluster.pods["default/head"])
        return super().decide(draft)

    def member(self, name, index):
        labels = {"ray.io/cluster": "ray", "ray.io/worker-group-replica-name": "replica"}
        return super().member(name, index, labels=labels)

    def manifests(self):
        yield from super().manifests()
        yield from super().member("head", 0, labels={"ray.io/cluster": "ray", "ray.io/node-type": "head"})


def gang_gaps(seeds, kind=GangPuzzle):
    """For each puzzle that has a solution, how much more work the plan loses than the best one."""
    for puzzle in map(kind, seeds):
        if planned := puzzle.planned_loss():
            yield planned / puzzle.least_loss() - 1
