"""The plugin's commands, each at two sizes a factor of ten apart, timed from outside."""

import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks import harness, workloads
from priority_operator.client.lease import micro_time
from priority_operator.sandbox import objects

PLUGIN = Path(sys.executable).parent / "kubectl-priority"


def _seconds(*command):
    def run():
        result = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        assert result.returncode in (0, 1), result.stderr
        assert b"Traceback" not in result.stderr, result.stderr

    return {"seconds": harness.timed(run)}


def lint(seed):
    def document(index):
        if index % 10 == 0:
            return objects.priority_class(f"class-{index // 10}", index + seed)
        template = objects.pod(
            f"app-{index}", f"class-{index // 10}", namespace=f"team-{index % 50}", requests={"memory": "1Gi"}
        )
        return objects.workload("Deployment", template, replicas=3)

    results = {}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        for count in (1, 1000, 10_000):
            file.seek(0)
            yaml.dump_all(map(document, range(count)), file, yaml.CSafeDumper)
            file.flush()
            results[f"{count:,} documents"] = _seconds(PLUGIN, "lint", file.name)
    return results


def _pose_as_the_operator(sandbox):
    """Without a leader, nobody would preempt for the managed class, and simulations would be too easy."""
    spec = {"holderIdentity": "benchmark", "renewTime": micro_time()}
    metadata = {"name": "priority-operator", "namespace": "priority-operator"}
    sandbox.apply(
        [
            objects.namespace("priority-operator"),
            {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec},
        ]
    )


def on_cluster(seed):
    results = {}
    for nodes in (100, 1000):
        workload = workloads.services(seed, nodes=nodes, urgent=1)
        with harness.loaded(workload) as sandbox:
            # The cluster's upper half becomes managed, so that simulations use both kinds of preemption.
            sandbox.kubectl("delete", "priorityclass", "p1000")
            sandbox.apply(
                [
                    objects.priority_class("p1000", 1000, managed=True),
                    workload.urgent_pod("urgent", "managed", 0),
                ]
            )
            harness.await_calm(sandbox)
            config = f"--kubeconfig={sandbox.kubeconfig}"
            commands = {
                "kubectl get pods -A -o json": (
                    sandbox.programs / "kubectl",
                    "get",
                    "pods",
                    "-A",
                    "-o",
                    "json",
                ),
                "audit": (PLUGIN, "audit"),
                "explain": (PLUGIN, "explain", "urgent/urgent"),
                "simulate --lose-node": (PLUGIN, "simulate", "--lose-node", "node-0"),
                "simulate --each-node": (PLUGIN, "simulate", "--each-node"),
                "simulate --each-node --min-priority 1000": (
                    PLUGIN,
                    "simulate",
                    "--each-node",
                    "--min-priority=1000",
                ),
            }
            for name, command in commands.items():
                _pose_as_the_operator(sandbox)
                results.setdefault(name, {})[f"seconds_at_{nodes}_nodes"] = _seconds(*command, config)[
                    "seconds"
                ]
    return results
