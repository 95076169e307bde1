"""The tests' own client. It is built on pykube, and shares no code with the operator's."""

import json
import secrets
import subprocess
import time

import pykube

from priority_operator.sandbox import objects

_CORE = (
    "Pod",
    "Namespace",
    "Node",
    "Event",
    "Secret",
    "PersistentVolumeClaim",
    "PersistentVolume",
    "ConfigMap",
)
_GROUPS = {
    "v1": (*_CORE, "ServiceAccount"),
    "discovery.k8s.io/v1": ("EndpointSlice",),
    "apps/v1": ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"),
    "batch/v1": ("Job", "CronJob"),
    "policy/v1": ("PodDisruptionBudget",),
    "scheduling.k8s.io/v1": ("PriorityClass",),
    "coordination.k8s.io/v1": ("Lease",),
    "rbac.authorization.k8s.io/v1": ("ClusterRole",),
    "storage.k8s.io/v1": ("StorageClass", "CSINode", "CSIDriver", "CSIStorageCapacity", "VolumeAttachment"),
    "resource.k8s.io/v1": ("ResourceSlice", "DeviceClass", "ResourceClaim", "ResourceClaimTemplate"),
    "priorityoperator.dev/v1alpha1": ("PriorityPolicy", "EvictionPolicy", "Preemption"),
    "admissionregistration.k8s.io/v1": (
        "ValidatingWebhookConfiguration",
        "MutatingWebhookConfiguration",
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
    ),
}
_API_VERSIONS = {kind: version for version, kinds in _GROUPS.items() for kind in kinds}
_WORKLOADS = ("CronJob", "Job", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")
_IN_NAMESPACES = (*_WORKLOADS, "Pod", "PodDisruptionBudget", "PersistentVolumeClaim", "CSIStorageCapacity")
NAMESPACED = {*_IN_NAMESPACES, "Event", "Secret", "Lease", "ConfigMap", "ServiceAccount", "EndpointSlice"}
NAMESPACED |= {"ResourceClaim", "ResourceClaimTemplate"}
ALL = "*"


class Refused(Exception):
    def __init__(self, response):
        self.status = response.status_code
        is_json = "json" in response.headers.get("Content-Type", "")  # an API that is not served gives text
        super().__init__(response.json().get("message", response.text) if is_json else response.text)


def until(condition, timeout=40):
    """Returns the condition's first true value."""
    deadline, pause = time.monotonic() + timeout, 0.01
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(pause)
        pause = min(0.2, pause * 1.5)
    return result


class Kube:
    def __init__(self, kubeconfig, kubectl="kubectl"):
        self.kubeconfig, self._kubectl = str(kubeconfig), str(kubectl)
        self.client = pykube.HTTPClient(pykube.KubeConfig.from_file(self.kubeconfig), timeout=60)
        self.client.session.trust_env = False
        self.namespace = "default"
        self.namespaces = []
        self.warnings = ""

    def request(
        self, method, kind, name="", namespace=None, body=None, content_type="application/json", **params
    ):
        version, singular = _API_VERSIONS[kind], kind.lower()
        plural = (
            singular[:-1] + "ies"
            if singular[-1] == "y"
            else singular + ("es" if singular[-1] == "s" else "s")
        )
        namespace = namespace or self.namespace
        scope = f"/namespaces/{namespace}" if kind in NAMESPACED and namespace != ALL else ""
        url = f"{self.client.url}/{'api' if version == 'v1' else 'apis'}/{version}{scope}/{plural}/{name}"
        data = None if body is None else json.dumps(body)
        response = self.client.session.request(
            method,
            url.rstrip("/"),
            data=data,
            params=params,
            headers={"Content-Type": content_type},
            timeout=60,
        )
        self.warnings = response.headers.get("Warning", "")
        if not response.ok:
            raise Refused(response)
        return response.json()

    def create(self, *items, **params):
        for item in items:
            namespace = item["metadata"].get("namespace")
            created = self.request("POST", item["kind"], namespace=namespace, body=item, **params)
        return created

    def get(self, kind, name, namespace=None):
        try:
            return self.request("GET", kind, name, namespace)
        except Refused as refused:
            if refused.status != 404:
                raise
            return None

    def list(self, kind, namespace=None, **params):
        return self.request("GET", kind, namespace=namespace, **params).get("items", [])

    def patch(self, kind, name, patch, namespace=None):
        content_type = f"application/{'json' if isinstance(patch, list) else 'merge'}-patch+json"
        return self.request("PATCH", kind, name, namespace, patch, content_type)

    def delete(self, kind, name="", namespace=None, **params):
        return self.request("DELETE", kind, name, namespace, **params)

    def kubectl(self, *arguments, stdin=None, check=True):
        command = [self._kubectl, f"--kubeconfig={self.kubeconfig}", *map(str, arguments)]
        result = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert result.returncode == 0 or not check, result.stderr
        return result

    def apply(self, *items, check=True):
        text = "\n".join(map(json.dumps, items))
        return self.kubectl("apply", f"--namespace={self.namespace}", "-f", "-", stdin=text, check=check)

    def new_namespace(self, **labels):
        name = f"test-{secrets.token_hex(4)}"
        self.create(objects.namespace(name, **labels))
        self.namespaces.append(name)
        return name

    def clear(self):
        """Removes what a test made. Emptied namespaces stay, as deleting one takes seconds."""
        self.delete("EvictionPolicy")
        if self.delete("PriorityPolicy")["items"]:
            self._await_no_rules()
        for namespace in self.namespaces:
            for kind in _IN_NAMESPACES:
                self.delete(kind, namespace=namespace, gracePeriodSeconds=0, propagationPolicy="Background")
            until(lambda namespace=namespace: self._remove_pods(namespace))
        self.namespaces.clear()
        for each in self.list("PriorityClass"):
            if each["metadata"]["name"] not in ("system-cluster-critical", "system-node-critical"):
                self.delete("PriorityClass", each["metadata"]["name"])

    def _await_no_rules(self):
        """The API server applies changes to admission policies late but in order, so a later one shows it."""
        ours = [f"priority-operator-{each}" for each in ("enforce", "warn", "warn-workloads")]
        until(lambda: not any(self._rules_of(name) for name in ours))
        name, kinds = (
            f"marker-{secrets.token_hex(4)}",
            [each for each in _API_VERSIONS if "AdmissionP" in each],
        )
        rule = {
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "resources": ["configmaps"],
            "operations": ["CREATE"],
        }
        specs = (
            {
                "matchConstraints": {"resourceRules": [rule | {"resourceNames": [name]}]},
                "validations": [{"expression": "false"}],
            },
            {"policyName": name, "validationActions": ["Warn"]},
        )
        for kind, spec in zip(kinds, specs, strict=True):
            self.create(
                {"apiVersion": _API_VERSIONS[kind], "kind": kind, "metadata": {"name": name}, "spec": spec}
            )
        probe = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "default"}}
        until(lambda: self.create(probe, dryRun="All") and name in self.warnings)
        for kind in kinds:
            self.delete(kind, name)

    def _rules_of(self, name):
        return (self.get("ValidatingAdmissionPolicy", name) or {}).get("spec", {}).get("validations")

    def _remove_pods(self, namespace):
        self.delete("ReplicaSet", namespace=namespace)
        pods = self.delete("Pod", namespace=namespace, gracePeriodSeconds=0)["items"] or []
        for pod in pods:
            if pod["metadata"].get("finalizers"):
                self.patch("Pod", pod["metadata"]["name"], {"metadata": {"finalizers": None}}, namespace)
        return not pods
