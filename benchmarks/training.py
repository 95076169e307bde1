"""Training jobs on nodes of 8 GPUs, and the least that any choice of victims could lose of them."""

import csv
import random
import subprocess
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from benchmarks import harness, placement, webhook
from benchmarks.workloads import DAY, Running, Shape, Workload, timestamp
from priority_operator.model.groups import GROUP_LABEL, GROUP_SIZE
from priority_operator.model.pod_wire import CHECKPOINTED_AT

JOB_NAME = "training.kubeflow.org/job-name"
GPUS, HOUR = 8, 3600


def of_gpus(count):
    return Shape(4000 * count, 16 * 1024 * count, count)


@dataclass
class Training(Workload):
    """Each app is a job. Its operator makes a pod again when one is lost, and the job then starts over."""

    gang: bool = True
    at_stake: dict[int, float] = field(default_factory=dict)  # seconds since each job's start or checkpoint

    def loss_of(self, job):
        return self.at_stake[job] * sum(pod.shape.gpu for pod in self.pods if pod.app == job) / HOUR

    def lost_work(self, victims):
        """In GPU-hours."""
        return sum(map(self.loss_of, {self.pods[index].app for index in victims}))

    def least_loss(self):
        """An integer programme: which jobs end, and how many urgent pods each node then takes."""
        jobs, nodes, size = len(self.at_stake), len(self.nodes), self.urgent[0].gpu
        held = np.zeros((nodes, jobs))
        for pod in self.pods:
            held[pod.node, pod.app] += pod.shape.gpu
        fits = LinearConstraint(np.hstack([-held, size * np.eye(nodes)]), ub=GPUS - held.sum(axis=1))
        enough = LinearConstraint(np.r_[np.zeros(jobs), np.ones(nodes)], lb=len(self.urgent))
        costs = np.r_[[self.loss_of(job) for job in range(jobs)], np.zeros(nodes)]
        most = np.r_[np.ones(jobs), np.full(nodes, GPUS // size)]
        result = milp(
            costs,
            constraints=[fits, enough],
            integrality=1,
            bounds=Bounds(0, most),
            options={"mip_rel_gap": 0},
        )
        assert result.success
        return result.fun

    def urgent_pod(self, name, class_name, index):
        pod = super().urgent_pod(name, class_name, index)
        if self.gang:
            pod["metadata"]["labels"] = {JOB_NAME: "urgent"}
        return pod

    def owners(self):
        return ()

    def running_pod(self, index, pod):
        manifest, name = super().running_pod(index, pod), f"job-{pod.app}"
        metadata = manifest["metadata"]
        metadata["labels"] = {JOB_NAME: name}
        metadata["ownerReferences"][0] |= {
            "apiVersion": "kubeflow.org/v1",
            "kind": "PyTorchJob",
            "name": name,
        }
        if self.at_stake[pod.app] < pod.age:
            metadata["annotations"] = {CHECKPOINTED_AT: timestamp(self.born - self.at_stake[pod.app])}
        return manifest

    def replacement(self, index):
        manifest = self.running_pod(index, self.pods[index])
        del manifest["status"], manifest["spec"]["nodeName"]
        manifest["metadata"]["name"] = f"again-{index}"
        return manifest


def training(seed, folder, nodes=200, members=8, size=GPUS, gang=True, checkpoints=False):
    rng = random.Random(seed)
    with (folder / "jobs.csv").open() as file:
        rows = [(min(7 * DAY, int(row["duration"])), int(row["num_gpu"])) for row in csv.DictReader(file)]
    weights = np.cumsum([duration for duration, _ in rows]).tolist()
    free, pods, at_stake = Counter(dict.fromkeys(range(nodes), GPUS)), [], {}
    while +free:
        ((duration, gpus),) = rng.choices(rows, cum_weights=weights)
        per_pod = 1 if rng.random() < 0.5 else min(GPUS, gpus)
        sizes = [min(per_pod, gpus - start) for start in range(0, gpus, per_pod)]
        job, age, left, placed = len(at_stake), 60 + rng.uniform(0, duration), free.copy(), []
        for each in sizes:
            if roomy := [node for node, room in left.items() if room >= each]:
                left[node := rng.choice(roomy)] -= each
                placed.append(Running(of_gpus(each), 100, age, job, node))
        if len(placed) == len(sizes):
            free, pods = left, pods + placed
            at_stake[job] = age % HOUR if checkpoints and job % 2 else age
    return Training([of_gpus(GPUS)] * nodes, pods, [of_gpus(size)] * members, gang=gang, at_stake=at_stake)


def compare(workload):
    least = workload.least_loss()
    results = placement.compare(workload, scheduler_qps=5000)
    return {side: each | {"least_loss": least} for side, each in results.items()}


def large_gang(seed, folder):
    """500 pods of 8 GPUs on 1,000 nodes. Planning lasts from the last pod to the first nomination."""
    workload = training(seed, folder, nodes=1000, members=500)

    def member(index):
        pod = workload.urgent_pod(f"member-{index}", "managed", index)
        pod["metadata"] |= {"labels": {GROUP_LABEL: "urgent"}, "annotations": {GROUP_SIZE: "500"}}
        return pod

    with harness.loaded(workload, scheduler_qps=5000) as sandbox:
        operator, result = harness.start_operator(sandbox), {}
        harness.await_calm(sandbox)
        sandbox.apply(list(map(member, range(1, 500))))
        harness.await_calm(sandbox)
        command = [sandbox.programs / "kubectl", f"--kubeconfig={sandbox.kubeconfig}", "get", "--raw"]
        nominated = "/api/v1/namespaces/urgent/pods?watch=true&fieldSelector=status.nominatedNodeName!="
        with subprocess.Popen([*command, nominated], stdout=subprocess.PIPE) as watch:
            harness.await_calm(sandbox)
            with webhook.probed(operator, result):
                sandbox.apply([member(0)])
                started = time.monotonic()
                watch.stdout.readline()
                result["planned_s"] = time.monotonic() - started
            watch.kill()
        pending = "/api/v1/namespaces/urgent/pods?limit=1&fieldSelector=spec.nodeName="
        while '"name"' in sandbox.kubectl("get", "--raw", pending) and time.monotonic() < started + 300:
            time.sleep(1)
        result["all_bound_s"] = time.monotonic() - started
        assert "Traceback" not in operator.log, operator.log
    return {"operator": result}
