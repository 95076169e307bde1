"""The plugin's commands where pods can be moved, on a snapshot of 1,000 nodes in ten pools."""

import resource
import subprocess
import tempfile

import msgspec

from benchmarks.plugin import PLUGIN
from benchmarks.scattered import fragmented
from benchmarks.workloads import identified
from priority_operator.sandbox import objects

_POOLS = 10


def measure(seed, nodes=1000):
    results = {}
    for requested in (0.85, 0.95):
        workload = fragmented(seed, nodes, requested=requested)
        results[f"{requested:.0%} requested"] = {
            "audit, findings only": _run(workload, "First", "audit", "--rule=no-operator"),
            "audit": _run(workload, "First", "audit", "--pool-label=pool"),
            "explain under Never": _run(workload, "Never", "explain", "urgent/urgent-0"),
            "simulate --each-node": _run(workload, "WhenBlocked", "simulate", "--each-node"),
            "simulate --each-node under First": _run(workload, "First", "simulate", "--each-node"),
        }
    return results


def snapshot_of(workload, moves):
    items = [manifest for _, manifest in workload.manifests()]
    items += [objects.eviction_policy("moves", asPreemptor={"moves": moves}), workload.urgent_pods()[0]]
    for index, node in enumerate(each for each in items if each["kind"] == "Node"):
        node["metadata"]["labels"]["pool"] = f"pool-{index % _POOLS}"
    return msgspec.json.encode({"kind": "List", "items": list(map(identified, items))})


def _run(workload, moves, *arguments):
    """The time is the CPU's, over all of the command's processes, so other work does not add to it."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(snapshot_of(workload, moves))
        file.flush()
        before = _cpu_seconds()
        result = subprocess.run([PLUGIN, *arguments, f"--snapshot={file.name}"], capture_output=True)
    assert result.returncode in (0, 1) and b"Traceback" not in result.stderr, result.stderr
    return {"cpu_seconds": _cpu_seconds() - before}


def _cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
