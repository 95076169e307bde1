"""Start-up, memory and the time for one pod, as the cluster grows."""

from statistics import median

from benchmarks import harness, webhook, workloads
from priority_operator.sandbox import objects
from priority_operator.sandbox.install import CONFIGURER, Replica, install

PODS_PER_SIDE = 9  # urgent pods that are timed; an odd number, for the median
_STARTS = 3  # times that a start, and a pod after a class change, are measured


def measure(seed, nodes, **options):
    workload = workloads.services(seed, nodes=nodes, urgent=2 * PODS_PER_SIDE + _STARTS, **options)
    with harness.loaded(workload) as sandbox:
        install(sandbox)
        operator, processes = Replica(sandbox), sandbox.processes
        sides = {
            "scheduler": (sandbox.start_scheduler, "stock", range(PODS_PER_SIDE)),
            "operator": (operator.start, "managed", range(PODS_PER_SIDE, 2 * PODS_PER_SIDE)),
        }
        results = {}
        for side, (start, class_name, indexes) in sides.items():
            starts = []
            for _ in range(_STARTS):
                if side == "operator" and starts:
                    operator.stop()
                processes.kill(side)
                harness.await_calm(sandbox)
                starts.append(harness.timed(start))
            harness.await_calm(sandbox)
            placed = harness.send(sandbox, workload, class_name, indexes, one_by_one=True)
            results[side] = {
                "pods": len(workload.pods),
                "ready_s": median(starts),
                "one_pod_ms": 1000 * placed["seconds"],
            }
        results["operator"]["after_a_class_change_ms"] = median(
            _after_a_class_change(sandbox, workload, 2 * PODS_PER_SIDE + each) for each in range(_STARTS)
        )
        results["scheduler"]["peak_mib"] = harness.peak_mib(processes.running["scheduler"])

        # A restarted API server has forgotten the versions that the watches had reached.
        for name in ("scheduler", "kubelets", "apiserver"):
            processes.kill(name)
        sandbox.store([("configmaps/default/later", b'{"apiVersion": "v1", "kind": "ConfigMap"}')])
        sandbox.start_api_server()
        with webhook.probed(operator, results["operator"]):
            processes.wait_until(
                "operator", lambda: _relisted(sandbox) and operator.fetch("/readyz"), timeout=600
            )
        results["operator"]["peak_mib"] = harness.peak_mib(operator.process)
        results["operator"]["configurer_mib"] = harness.peak_mib(processes.running[CONFIGURER])
    return results


def _after_a_class_change(sandbox, workload, index):
    """Every running pod's rank and shields must then be worked out again."""
    sandbox.apply([objects.priority_class(f"new-{index}", 1)])
    harness.await_calm(sandbox)
    return 1000 * harness.send(sandbox, workload, "managed", [index], one_by_one=True)["seconds"]


def _relisted(sandbox):
    harness.await_calm(sandbox)
    return harness.api_calls(sandbox)["LIST pods"]
