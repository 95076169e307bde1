"""Runs a real Kueue on loopback, with its webhooks, against a sandbox."""

import base64
import json

import yaml

from priority_operator.sandbox.control_plane import fetch
from priority_operator.sandbox.processes import free_port
from tests.support.kube import until
from tests.support.kueue import PREFIX, MarksOnly

API_VERSION = "kueue.x-k8s.io/v1beta2"
NAMESPACE, SERVICE, SECRET = "kueue-system", "kueue-webhook-service", "kueue-webhook-server-cert"


def start_kueue(sandbox, folder):
    """`folder` holds the program `kueue`, and its release's `manifests.yaml`."""
    port, health, certificates = free_port(), free_port(), sandbox.folder / "kueue-certificates"
    manifests = [
        _with_webhook_port(each, port)
        for each in yaml.load_all((folder / "manifests.yaml").read_text(), yaml.CSafeLoader)
        # Its pod and its visibility API would need a real node.
        if each and each["kind"] not in ("Deployment", "APIService")
    ]
    sandbox.kubectl("create", "-f", "-", stdin="\n".join(map(json.dumps, manifests)))
    sandbox.kubectl("wait", "--for=condition=Established", "crd", "--all")

    def read(kind, name):
        return json.loads(sandbox.kubectl("get", kind, name, f"--namespace={NAMESPACE}", "--output=json"))

    config = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": NAMESPACE,
        "health": {"healthProbeBindAddress": f"127.0.0.1:{health}"},
        "metrics": {"bindAddress": "0"},
        # The sandbox gives Services loopback addresses.
        "webhook": {
            "host": read("service", SERVICE)["spec"]["clusterIP"],
            "port": port,
            "certDir": str(certificates),
        },
        "leaderElection": {"leaderElect": False},
        "featureGates": {"VisibilityOnDemand": False},
        "integrations": {"frameworks": ["batch/job", "pod", "deployment", "statefulset"]},
    }
    config_file = sandbox.folder / "kueue.json"
    config_file.write_text(json.dumps(config))
    token = sandbox.kubectl("create", "token", "kueue-controller-manager", f"--namespace={NAMESPACE}")
    kubeconfig = sandbox.write_kubeconfig("kueue", token.strip())
    sandbox.processes.start(
        "kueue", folder / "kueue", f"--config={config_file}", f"--kubeconfig={kubeconfig}"
    )

    # Kueue issues its own certificate, and counts on a kubelet to mount it.
    secret = sandbox.processes.wait_until("kueue", lambda: read("secret", SECRET).get("data"))
    certificates.mkdir()
    for name in ("tls.key", "tls.crt"):
        (certificates / name).write_bytes(base64.b64decode(secret[name]))
    sandbox.processes.wait_until("kueue", lambda: fetch(f"http://127.0.0.1:{health}/readyz"))


def _with_webhook_port(manifest, port):
    """Only root may listen on the Service's own port, 443."""
    configs = [each["clientConfig"] for each in manifest.get("webhooks", ())]
    if conversion := manifest.get("spec", {}).get("conversion", {}).get("webhook"):
        configs.append(conversion["clientConfig"])
    for config in configs:
        config["service"]["port"] = port
    if (manifest["kind"], manifest["metadata"]["name"]) == ("Service", SERVICE):
        manifest["spec"]["ports"][0]["port"] = port
    return manifest


class RealKueue(MarksOnly):
    """Submits workloads as a user does, to a queue of the scene's own."""

    def __init__(self, scene):
        super().__init__(scene)
        self.set_quota(1000)

    def mark(self, metadata, kind, name, size):
        """Kueue does that."""

    def create(self, manifests):
        for each in manifests:
            each["metadata"].setdefault("labels", {})[f"{PREFIX}queue-name"] = "queue"
        super().create(manifests)

    def set_quota(self, cpu):
        name = self.scene.namespace
        flavor = {"name": "any", "resources": [{"name": "cpu", "nominalQuota": cpu}]}
        queue = {
            "namespaceSelector": {},
            "preemption": {"withinClusterQueue": "LowerPriority"},
            "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [flavor]}],
        }
        self.scene.apply(
            _manifest("ResourceFlavor", "any", {}),
            _manifest("ClusterQueue", name, queue),
            _manifest("LocalQueue", "queue", {"clusterQueue": name}),
        )

    def submit_in_place_of(self, job, *arguments):
        self.submit(*arguments)
        until(lambda: self.scene.get("Job", job)["spec"]["suspend"])

    def set_active(self, job, active):
        uid = self.scene.get("Job", job)["metadata"]["uid"]
        namespace = f"--namespace={self.scene.namespace}"
        found = self.scene.kubectl(
            "get", "workloads.kueue.x-k8s.io", namespace, f"-l{PREFIX}job-uid={uid}", "-oname"
        )
        patch = json.dumps({"spec": {"active": active}})
        self.scene.kubectl("patch", found.stdout.strip(), namespace, "--type=merge", f"--patch={patch}")


def _manifest(kind, name, spec):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
