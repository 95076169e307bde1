"""One namespace does all it can to slow the operator, and another's urgent pods are timed beside it.

The neighbour has the same priority as the tenant. Its wait runs from its creation to its victim's eviction.
"""

import itertools
import json
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

from benchmarks import harness, workloads
from priority_operator.sandbox import objects
from priority_operator.sandbox.install import Replica
from tests.support.kube import Kube
from tests.support.noisy_tenant import NoisyTenant

LOW = 100
TIMED_PODS = 5  # before a restart, and as many after it
# Of 650 kB each. At ten times there are 2,600, for which the API server and etcd need over 11 GiB.
MOST_LABELLED_PODS = int(os.environ.get("LABELLED_PODS", 2600))
_PROBE_PERIOD = 0.2  # seconds
_BATCH_BYTES = 4 * 2**20  # half of what the sandbox's etcd takes in one request
_FOLDERS = {"Node": "minions", "DeviceClass": "deviceclasses"}  # in etcd; any other is the kind and an "s"
_CREATOR = {
    "manager": "kubectl",
    "operation": "Update",
    "apiVersion": "v1",
    "fieldsType": "FieldsV1",
    "fieldsV1": {"f:spec": {"f:priorityClassName": {}}},
}
_UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def measure(seed, nodes=300, scales=(1, 10)):
    tenants = [NoisyTenant("noisy", f"p{LOW}", "managed", scale) for scale in scales]
    namespaces = [("namespaces", objects.namespace(name)) for name in ("noisy", "neighbour")]
    with (
        harness.loaded(workloads.services(seed, nodes=nodes, urgent=0), namespaces) as sandbox,
        socket.create_server(("127.0.0.1", 0)) as silent,  # a webhook that never answers
    ):
        run = _Run(sandbox)
        results = {"no tenant": run.timed()}
        run.kube.create(tenants[0].events_webhook(f"https://127.0.0.1:{silent.getsockname()[1]}"))
        for tenant in tenants:
            results[f"tenant x{tenant.scale}"] = run.timed(tenant)
            print(results, flush=True)  # the next scale takes minutes, and may not fit the machine
        for result in results.values():
            result["added_wait_s"] = result["longest_wait_s"] - results["no tenant"]["median_wait_s"]
        return results


class _Run:
    def __init__(self, sandbox):
        self.sandbox, self.kube = sandbox, Kube(sandbox.kubeconfig)
        self.replicas = [harness.start_operator(sandbox), Replica(sandbox, "standby", listen="127.0.0.1")]
        self.replicas[1].start()
        self._serving = set(self.replicas)
        self._numbers, self._stored = itertools.count(), set()
        self._peak_mib = self._slowest_probe = self._failed_probes = self._bound_members = 0

    def timed(self, tenant=None):
        self._peak_mib = self._slowest_probe = self._failed_probes = self._bound_members = 0
        with _repeated(self._probe, _PROBE_PERIOD):
            if tenant:
                self._store(_objects_of(tenant))
            # Not timed: written straight to etcd, the objects reach the API server faster than it can serve.
            self._wait_of_a_neighbour()
            with _repeated(lambda: tenant and self._churn(tenant), 1):
                waits = [self._wait_of_a_neighbour() for _ in range(TIMED_PODS)]
                restart = harness.timed(self._restart_both) if tenant else 0
                waits += [self._wait_of_a_neighbour() for _ in range(TIMED_PODS)]
        for replica in self.replicas:
            assert replica.process.poll() is None and "Traceback" not in replica.log, replica.log
        return {
            "median_wait_s": median(waits),
            "longest_wait_s": max(waits),
            "peak_mib": self._peak_mib,
            "slowest_probe_s": self._slowest_probe,
            "failed_probes": self._failed_probes,
            "restart_s": restart,
            "bound_members": self._bound_members,  # of those replaced; a hopeless gang should have none
        }

    def _store(self, manifests):
        batch, size = [], 0
        for key, value in workloads.stored(map(_as_stored, manifests)):
            if key not in self._stored:
                self._stored.add(key)
                batch.append((key, value))
                size += len(value)
            if size > _BATCH_BYTES:
                self.sandbox.store(batch)
                batch, size = [], 0
        self.sandbox.store(batch)

    def _wait_of_a_neighbour(self):
        neighbour = NoisyTenant("neighbour", f"p{LOW}", "managed")
        node, victim, urgent = neighbour.full_node(f"own-{next(self._numbers)}", 0, victims=1)
        created = self.kube.create(node, victim)["metadata"]
        time.sleep(1.1)  # out of step with the tenant's churn, and with nothing cached from the last pod
        query = {"watch": "true", "resourceVersion": created["resourceVersion"]}
        url = f"{self.sandbox.server}/api/v1/namespaces/neighbour/pods"
        with self.kube.client.session.get(
            url, params=query, stream=True, timeout=harness.GIVE_UP_AFTER
        ) as watch:
            sent = time.monotonic()
            self.kube.create(urgent)
            for line in watch.iter_lines(chunk_size=None):
                pod = json.loads(line)["object"]["metadata"]
                if pod["uid"] == created["uid"] and "deletionTimestamp" in pod:
                    return time.monotonic() - sent
        raise AssertionError("the neighbour's victim was never evicted")

    def _churn(self, tenant):
        """For each gang, replaces a member, and has a pod with new resource names come and go."""
        for gang in range(tenant.count(1)):
            member, namer = tenant.gang_member(0, gang), tenant.resource_namer(next(self._numbers))
            # With no grace, so that its name is free at once even if it has been bound.
            gone = self.kube.delete("Pod", member["metadata"]["name"], tenant.namespace, gracePeriodSeconds=0)
            self._bound_members += bool(gone["spec"].get("nodeName"))
            self.kube.create(member, namer)
            self.kube.delete("Pod", namer["metadata"]["name"], tenant.namespace)

    def _restart_both(self):
        """One by one, as a rollout does, so that the leader is one that started beside the tenant."""
        for replica in self.replicas:
            self._probe()
            self._serving.remove(replica)
            replica.stop()
            replica.start(wait=False)
            self.sandbox.processes.wait_until(replica.name, lambda replica=replica: replica.fetch("/healthz"))
            self._serving.add(replica)
            self.sandbox.processes.wait_until(
                replica.name, lambda replica=replica: replica.fetch("/readyz"), 600
            )
        self.replicas[0].wait_until_leading()

    def _probe(self):
        for replica in list(self._serving):
            process, sent = replica.process, time.monotonic()
            answered = replica.fetch("/healthz")
            if replica in self._serving and replica.process is process:
                self._slowest_probe = max(self._slowest_probe, time.monotonic() - sent)
                self._failed_probes += not answered
                self._peak_mib = max(self._peak_mib, _peak_with_helpers(process.pid))


def _objects_of(tenant):
    yield from tenant.device_nodes()
    yield from tenant.growing_selectors()
    yield from tenant.many_selectors()
    yield from itertools.islice(tenant.labelled_pods(), MOST_LABELLED_PODS)
    yield from tenant.long_group_names()
    yield from tenant.hopeless_gangs()
    yield from tenant.slow_victims()
    yield from tenant.jobs_without_rules()


def _as_stored(manifest):
    """Adds to a pod what admission, the scheduler and its kubelet would."""
    if manifest["kind"] == "Pod":
        spec, now = manifest["spec"], workloads.timestamp(time.time())
        if "nodeName" in spec:
            spec["priority"] = LOW
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": now}
            manifest["status"] = {"phase": "Running", "startTime": now, "conditions": [ready]}
        else:
            spec |= {"priority": workloads.URGENT, "preemptionPolicy": "Never"}
            # The API server notes who wrote a nomination only on a pod that already has `managedFields`.
            manifest["metadata"]["managedFields"] = [_CREATOR]
            verdicts = [] if "schedulingGates" in spec else [_UNSCHEDULABLE | {"lastTransitionTime": now}]
            manifest["status"] = {"phase": "Pending", "conditions": verdicts}
    return _FOLDERS.get(manifest["kind"], f"{manifest['kind'].lower()}s"), manifest


def _peak_with_helpers(pid):
    """In MiB: the sum of the peaks, as if they all came at once."""
    total = 0
    with suppress(FileNotFoundError, ProcessLookupError):  # a helper can end at any moment
        total += harness.peak_mib_of(pid)
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(map(_peak_with_helpers, children.read_text().split()))
    return total


@contextmanager
def _repeated(action, seconds):
    stop = threading.Event()

    def repeat():
        due = time.monotonic()
        while not stop.wait(due - time.monotonic()):
            due = time.monotonic() + seconds
            action()

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        repeating.result()
