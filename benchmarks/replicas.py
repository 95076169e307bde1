"""A burst on a cluster full of services of 1 to 20 replicas: how evenly do they bear it?"""

import json
import random
from collections import Counter

from benchmarks import harness
from benchmarks.workloads import Running, Shape, Workload

NODES, NODE_CPU, URGENT_PODS = 60, 16, 40
_PRIORITY = 100  # of every service, so that each could stand in for any other


def services_of_all_sizes(seed):
    """Full nodes, so that every victim's replacement stays Pending. The burst asks for an eighth of them."""
    rng, free, pods = random.Random(seed), [NODE_CPU] * NODES, []
    app = 0
    while any(free):
        cpu, age = rng.choice((1, 1, 2, 4)), 60 + rng.expovariate(1 / (24 * 3600))
        # As many services have 1 to 4 replicas as have 5 to 20. One rollout started all of a service's.
        for _ in range(rng.choice((rng.randint(1, 4), rng.randint(5, 20)))):
            if roomy := [node for node, left in enumerate(free) if left >= cpu]:
                node = rng.choice(roomy)
                free[node] -= cpu
                pods.append(Running(_shape(cpu), _PRIORITY, age + rng.uniform(0, 60), app, node))
        app += 1
    urgent = [_shape(rng.choice((2, 4))) for _ in range(URGENT_PODS)]
    return Workload([_shape(NODE_CPU)] * NODES, pods, urgent, stateless=True)


def _shape(cpu):
    return Shape(1000 * cpu, 2048 * cpu)


def harm(workload, survivors):
    """`survivors` has the indexes of the pods that were not evicted."""
    sizes = Counter(pod.app for pod in workload.pods)
    left = Counter(workload.pods[index].app for index in survivors)
    down = {app for app in sizes if not left[app]}
    shares = {app: 1 - left[app] / size for app, size in sizes.items()}
    # There was a choice all along if, even now, some node has room enough in replicas that are not the last.
    spare = Counter()
    on_node = Counter((workload.pods[index].node, workload.pods[index].app) for index in survivors)
    cpus = {pod.app: pod.shape.cpu for pod in workload.pods}
    for (node, app), count in on_node.items():
        spare[node] += min(count, left[app] - 1) * cpus[app]
    had_a_choice = max(spare.values()) >= max(each.cpu for each in workload.urgent)
    return {
        "services": len(sizes),
        "services_down": len(down),
        "down_despite_a_choice": len(down) * had_a_choice,
        "worst_share_percent": 100 * max(shares.values()),
        # One service of a single replica that goes down makes the figure above 100.
        "worst_share_of_5_or_more_percent": 100 * max(shares[app] for app in sizes if sizes[app] >= 5),
    }


def compare(seed):
    workload = services_of_all_sizes(seed)
    return {side: _run(workload, side) for side in ("scheduler", "operator")}


def _run(workload, side):
    with harness.loaded(workload, scheduler_qps=5000) as sandbox:
        operator = harness.start_operator(sandbox) if side == "operator" else None
        sent = harness.send(sandbox, workload, "managed" if operator else "stock", range(URGENT_PODS), False)
        pods = json.loads(sandbox.kubectl("get", "--raw", "/api/v1/pods"))["items"]
        assert not operator or "Traceback" not in operator.log, operator.log
    names = {each["metadata"]["name"] for each in pods if "deletionTimestamp" not in each["metadata"]}
    survivors = [index for index in range(len(workload.pods)) if f"pod-{index}" in names]
    return {"bound": sent["bound"], "victims": len(workload.pods) - len(survivors)} | harm(
        workload, survivors
    )
