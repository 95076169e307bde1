"""One decision with moves at 1,000 nodes, offline."""

import gc
import time

import msgspec
import numpy as np

from benchmarks.scattered import fragmented, gpu_equals
from benchmarks.workloads import identified
from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Plan
from priority_operator.policy.cluster import Cluster

_DECISIONS = 60
# Percent of the CPUs. At the last two, most pods need chains of moves, or cannot be helped by moves alone.
_REQUESTED = (85, 95, 99, 99.5)


def measure(seed, nodes=1000):
    results = {f"{each:g}% requested": _decide(fragmented(seed, nodes, each / 100)) for each in _REQUESTED}
    return results | {"8-GPU equals": _decide(gpu_equals(seed, nodes))}


def _view_of(workload):
    cluster = Cluster()
    stored = (manifest for _, manifest in workload.manifests())
    for manifest in (*stored, workload.eviction_policy(), *workload.urgent_pods()):
        if (store := cluster.stores.get(manifest["kind"])) is not None:
            store.put(store.read(msgspec.json.encode(identified(manifest))))
    return cluster


def _decide(workload):
    """Each on a fresh draft, as after any change. The time is the CPU's, which other work does not add to."""
    workload.urgent = workload.urgent[:_DECISIONS]
    cluster, times, plans = _view_of(workload), [], []
    gc.freeze()  # as the operator does once it is ready
    for index in range(len(workload.urgent)):
        pod, started = cluster.pods[f"urgent/urgent-{index}"], time.thread_time()
        decision = decide_for(Draft(cluster, time.time()), pod, as_if_adopted=True)
        times.append(1000 * (time.thread_time() - started))
        if isinstance(decision, Plan):
            plans.append(decision)
    gc.unfreeze()
    return {
        "median_ms": float(np.median(times)),
        "p95_ms": float(np.percentile(times, 95)),
        "slowest_ms": max(times),
        "decisions": len(times),
        "with_moves": sum(bool(each.moves) for each in plans),
        "with_evictions": sum(len(each.victims) > len(each.moves) for each in plans),
        "refused": len(times) - len(plans),
    }
