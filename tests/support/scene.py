"""Sets up scenarios and reads their outcome, in the words of the cases."""

import itertools
import re

from priority_operator.sandbox import devices, objects
from tests.support.kube import ALL, Kube, Refused, until

# By exit code, what `Scene.ending` gives for a stopped pod. Real and simulated kubelets are both held to it.
ENDINGS = {
    0: ("Succeeded", [0], ("False", "PodCompleted")),
    137: ("Failed", [137], ("False", "PodFailed")),
    143: ("Failed", [143], ("False", "PodFailed")),
}


class Scene(Kube):
    """A class is named for its number: `p5` is plain, `m6` is managed and `n6` is `Never` but not managed."""

    def begin(self):
        self.namespace = self.new_namespace()
        self._numbers = itertools.count(1)
        self._classes = set()
        return self

    def end(self):
        self.clear()
        for kind in ("Node", "PersistentVolume", "StorageClass", "CSINode", "CSIDriver", "Preemption"):
            self.delete(kind)
        if self.get("DeviceClass", devices.DRIVER):
            self.delete("ResourceSlice")
            self.delete("DeviceClass")

    def node(self, cpu=4, labels=None, **options):
        name = f"{self.namespace}-node-{next(self._numbers)}"
        self.create(objects.node(name, cpu, labels, **options))
        return name

    def lose_node(self, name):
        self.delete("Node", name)

    def free_the_lease(self):
        """Spares a test the wait for a dead leader's Lease to run out."""
        self.patch("Lease", "priority-operator", {"spec": {"holderIdentity": None}}, "priority-operator")

    def metric(self, name, replica=None):
        text = (replica or self.operator).fetch("/metrics") or ""
        found = re.search(rf"^(?:priority_operator_)?{re.escape(name)} (\S+)$", text, re.M)
        return found and float(found[1])

    def classes(self, *names):
        for name in set(names) - self._classes:
            if name[1:].isdigit():
                never = {"preemptionPolicy": "Never"} if name[0] == "n" else {}
                self.create(objects.priority_class(name, int(name[1:]), managed=name[0] == "m", **never))
                self._classes.add(name)
                until(lambda name=name: self.admits(objects.pod("probe", name, namespace="kube-system")))

    def admits(self, manifest):
        try:
            return self.create(manifest, dryRun="All")
        except Refused as refused:
            self.refusal = str(refused)
            return None

    def submit(self, name, class_name="", cpu=1, on="", **options):
        self.classes(class_name)
        return self.create(objects.pod(name, class_name, cpu, on, **options))

    def run(self, name, class_name, cpu, on, **options):
        self.submit(name, class_name, cpu, on, **options)
        return self.running(name, options.get("namespace"))

    def deploy(self, name, class_name, cpu, replicas=1, kind="Deployment", ready=True, **options):
        self.classes(class_name)
        self.create(objects.workload(kind, objects.pod(name, class_name, cpu, **options), replicas))
        if ready:
            until(lambda: len(self.replicas(name, options.get("namespace"))) == replicas)

    def replicas(self, app, namespace=None, phase="Running"):
        pods = self.list("Pod", namespace, labelSelector=f"app={app}")
        return [each for each in pods if each["status"]["phase"] == phase and _stays(each)]

    def pdb(self, name, labels, healthy, namespace="", **spec):
        self.create(objects.pdb(name, labels, namespace, **spec))

        def counted():
            status = self.get("PodDisruptionBudget", name, namespace)["status"]
            return status.get("observedGeneration") and status["currentHealthy"] == healthy

        until(counted)

    def policy(self, manifest, ready="True"):
        self.apply(manifest)
        return self.settled(manifest["kind"], manifest["metadata"]["name"], ready)

    def settled(self, kind, name, ready="True"):
        def status():
            policy = self.get(kind, name)
            status = policy.get("status", {})
            current = status.get("observedGeneration") == policy["metadata"]["generation"]
            return current and status["conditions"][0]["status"] == ready and status

        return until(status)

    def running(self, name, namespace=None, timeout=40):
        def pod():
            found = self.get("Pod", name, namespace)
            return found and found["status"]["phase"] == "Running" and found

        return until(pod, timeout)

    def placed(self, name, namespace=None, timeout=40):
        return self.running(name, namespace, timeout)["spec"]["nodeName"]

    def nomination(self, name):
        return self.get("Pod", name)["status"].get("nominatedNodeName")

    def unschedulable(self, name, namespace=None):
        def message():
            conditions = self.get("Pod", name, namespace)["status"].get("conditions", [])
            return next(
                (each["message"] for each in conditions if each.get("reason") == "Unschedulable"), None
            )

        return until(message)

    def ending(self, name):
        """The phase, the exit codes and the Ready condition that a kubelet last reports."""

        def ended():
            status = self.get("Pod", name)["status"]
            return status["phase"] in ("Succeeded", "Failed") and status

        status = until(ended)
        codes = [each["state"]["terminated"]["exitCode"] for each in status["containerStatuses"]]
        ready = next(each for each in status["conditions"] if each["type"] == "Ready")
        return status["phase"], codes, (ready["status"], ready["reason"])

    def survivors(self, namespace=None):
        """The pods that have a node and are not being deleted."""
        pods = self.list("Pod", namespace)
        return {each["metadata"]["name"] for each in pods if each["spec"].get("nodeName") and _stays(each)}

    def events(self, name, reason, namespace=None):
        selector = f"involvedObject.name={name},reason={reason},source=priority-operator"
        return [each["message"] for each in self.list("Event", namespace, fieldSelector=selector)]

    def event(self, name, reason, saying="", namespace=None, timeout=40):
        def found():
            return next((each for each in self.events(name, reason, namespace) if saying in each), None)

        return until(found, timeout)

    def refused_for(self, name, saying="", namespace=None):
        return self.event(name, "NotPreempting", saying, namespace)

    def let_the_operator_catch_up(self):
        """It answers a hopeless pod of the lowest priority only after all that came before."""
        name = f"canary-{next(self._numbers)}"
        self.submit(name, "m0", cpu=10_000)
        self.refused_for(name)
        self.delete("Pod", name)

    def nudge_the_scheduler(self):
        """Room that a moved nomination leaves goes unnoticed for minutes, unless a pod is deleted."""
        node = self.list("Node")[0]["metadata"]["name"]
        self.create(objects.pod("nudge", cpu=0, on=node, namespace="kube-system"))
        self.delete("Pod", "nudge", "kube-system", gracePeriodSeconds=0)

    def records(self, by="Operator"):
        records = self.list("Preemption", ALL)
        ours = [each for each in records if each["spec"]["preemptor"]["namespace"] in self.namespaces]
        return sorted(
            (each for each in ours if each["spec"]["by"] == by), key=lambda each: each["spec"]["plannedAt"]
        )

    def record(self, preemptor, outcome="Bound", by="Operator", timeout=40):
        def found():
            for each in self.records(by):
                if (each["spec"]["preemptor"]["name"], each["status"]["outcome"]) == (preemptor, outcome):
                    return each
            return None

        return until(found, timeout)

    def evicted(self):
        """The victims' names, by the operator's records once all of them are closed."""

        def closed():
            records = self.records()
            return all(each["status"]["outcome"] != "InProgress" for each in records) and [records]

        return [
            victim["name"]
            for each in until(closed)[0]
            for victim in each["spec"]["victims"]
            if victim["uid"] in each["status"].get("evicted", [])
        ]


def _stays(pod):
    return "deletionTimestamp" not in pod["metadata"]
