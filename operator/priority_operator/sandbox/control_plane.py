"""A real etcd, kube-apiserver, kube-scheduler and kube-controller-manager on loopback."""

import base64
import json
import os
import secrets
import ssl
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self
from urllib import request

from priority_operator.controller.admission.certificates import issue
from priority_operator.sandbox.processes import Processes, free_port
from priority_operator.sandbox.programs import (
    SandboxError,
    default_version,
    etcd_beside,
    kubernetes_programs,
    own_version,
)

_CONTROLLERS = (
    "deployment,replicaset,statefulset,daemonset,job,cronjob,disruption,garbagecollector,namespace,"
    "resource-claim-controller"
)
# Each of these waits for a controller or a kubelet that the sandbox does not run.
_ADMISSION_OFF = "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection"
_AUDITED = [
    {"group": "", "resources": ["pods", "pods/eviction", "pods/status", "pods/binding"]},
    {"group": "policy", "resources": ["*"]},
    {"group": "coordination.k8s.io", "resources": ["leases"]},
    {"group": "priorityoperator.dev", "resources": ["*"]},
]
_AUDITED_DELETIONS = {
    "level": "Metadata",
    "verbs": ["delete"],
    "resources": [{"group": "apps", "resources": ["replicasets"]}],
}
_ETCD_BATCH = 128  # writes in one transaction: etcd's own limit
_ETCD_QUOTA_BYTES = 8 * 2**30  # the most that etcd advises; the largest benchmarks pass its default
_ETCD_REQUEST_BYTES = 8 * 2**20  # room for one batch of pods
_START_SECONDS = 600  # a server that starts on a stored cluster of 150,000 pods needs minutes
_REPLY_SECONDS = 30  # a healthy server on a busy machine answers well within this
_AUDIT_LOG_MEGABYTES = 8000  # so that it is never rotated: tests read one file
_CONTROLLER_QPS = 200  # ten times its default, so that tests do not wait for their replicas
# Feature gates for every sandbox, as "GenericWorkload=true,DRADeviceTaintRules=true".
GATES_VARIABLE = "PRIORITY_SANDBOX_FEATURE_GATES"


@dataclass(frozen=True)
class Options:
    version: str = field(default_factory=default_version)
    stop_seconds: float = 0  # how long simulated pods take to stop
    scheduler_qps: int = 50  # kube-scheduler's own default
    scheduler_preempts: bool = True
    # Profiles of the stock scheduler beside `default-scheduler`: each has the same plugins.
    scheduler_profiles: tuple[str, ...] = ("gke.io/optimize-utilization-scheduler",)
    controllers: str = _CONTROLLERS
    feature_gates: str = ""  # beside those of GATES_VARIABLE; with any, alpha and beta APIs are served too
    audit: bool = False


class Sandbox:
    def __init__(self, options: Options | None = None) -> None:
        options = options or Options()
        gates = ",".join(filter(None, (os.environ.get(GATES_VARIABLE), options.feature_gates)))
        self.options = replace(options, version=own_version() or options.version, feature_gates=gates)
        self.programs = kubernetes_programs(self.options.version)
        self.processes = Processes()
        self.folder = self.processes.folder
        self.kubeconfig = self.folder / "admin.kubeconfig"
        self.audit_log = self.folder / "audit.jsonl"
        self.ca_file = self.folder / "apiserver.crt"
        self.port, self._etcd_port, self._peer_port = free_port(), free_port(), free_port()
        self.server = f"https://127.0.0.1:{self.port}"
        # A range of its own in 127/8: an operator can then listen on its Service's very address.
        self._services = f"127.{1 + secrets.randbelow(250)}.{secrets.randbelow(250)}.0/24"
        self._tokens = {user: secrets.token_hex(16) for user in ("admin", "system:kube-scheduler")}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.processes.close()

    def start(self, stored: Iterable[tuple[str, bytes]] = ()) -> None:
        """`stored` goes straight into etcd, which is much faster than the API and skips its checks."""
        self.start_etcd()
        self.store(stored)
        self.start_api_server()
        self.start_kubelets()
        if self.options.controllers:
            self.start_controllers()
        self.start_scheduler()

    def start_etcd(self) -> None:
        url, peer = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{self._peer_port}"
        self.processes.start(
            "etcd",
            etcd_beside(self.programs),
            f"--data-dir={self.folder / 'etcd'}",
            *(f"--listen-client-urls={url}", f"--advertise-client-urls={url}", f"--listen-peer-urls={peer}"),
            *("--unsafe-no-fsync", "--log-level=warn", f"--quota-backend-bytes={_ETCD_QUOTA_BYTES}"),
            f"--max-request-bytes={_ETCD_REQUEST_BYTES}",
        )
        self.processes.wait_until("etcd", lambda: fetch(f"{url}/health"))

    def store(self, entries: Iterable[tuple[str, bytes]]) -> None:
        """Writes JSON under keys such as `priorityclasses/high` or `pods/default/web`."""
        puts = (
            {"requestPut": {"key": _base64(f"/registry/{key}".encode()), "value": _base64(value)}}
            for key, value in entries
        )
        while batch := list(islice(puts, _ETCD_BATCH)):
            body = json.dumps({"success": batch}).encode()
            if not fetch(f"http://127.0.0.1:{self._etcd_port}/v3/kv/txn", body):
                raise SandboxError("etcd refused a write")

    def start_api_server(self) -> None:
        signing_key, tokens = self.folder / "service-accounts.pem", self.folder / "tokens.csv"
        if not signing_key.exists():
            signing_key.write_bytes(issue("service-accounts"))
            groups = {"admin": "system:masters", "system:kube-scheduler": "schedulers"}
            tokens.write_text(
                "".join(f"{token},{user},{user},{groups[user]}\n" for user, token in self._tokens.items())
            )
            self.write_kubeconfig("admin", self._tokens["admin"])
        self.processes.start(
            "apiserver",
            self.programs / "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            *(f"--secure-port={self.port}", "--endpoint-reconciler-type=none"),
            *(f"--cert-dir={self.folder}", f"--token-auth-file={tokens}", "--authorization-mode=RBAC"),
            f"--service-account-key-file={signing_key}",
            f"--service-account-signing-key-file={signing_key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            *self.flags_for_nodes(),
            *self._audit_flags(),
            f"--runtime-config={'api/all=true' if self.options.feature_gates else ''}",
            f"--feature-gates={self.options.feature_gates}",
        )
        self.processes.wait_until("apiserver", lambda: fetch(f"{self.server}/readyz"), timeout=_START_SECONDS)

    def flags_for_nodes(self) -> list[str]:
        """The API server's flags that would differ with real nodes."""
        return [
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *(
                f"--service-cluster-ip-range={self._services}",
                f"--disable-admission-plugins={_ADMISSION_OFF}",
            ),
        ]

    def _audit_flags(self) -> list[str]:
        if not self.options.audit:
            return []
        writes = ["create", "update", "patch", "delete", "deletecollection"]
        rules = [{"level": "RequestResponse", "verbs": writes, "resources": _AUDITED}, _AUDITED_DELETIONS]
        policy = {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": rules,
        }
        policy_file = self._write("audit-policy.json", policy | {"omitManagedFields": True})
        return [
            f"--audit-policy-file={policy_file}",
            f"--audit-log-path={self.audit_log}",
            f"--audit-log-maxsize={_AUDIT_LOG_MEGABYTES}",
        ]

    def start_kubelets(self) -> None:
        module = "priority_operator.sandbox.kubelets"
        self.processes.start(
            "kubelets", sys.executable, "-m", module, self.kubeconfig, str(self.options.stop_seconds)
        )
        self.processes.wait_until("kubelets", lambda: "ready" in self.processes.log("kubelets").read_text())

    def start_controllers(self) -> None:
        self.processes.start(
            "controller-manager",
            self.programs / "kube-controller-manager",
            *(f"--kubeconfig={self.kubeconfig}", f"--root-ca-file={self.ca_file}"),
            f"--controllers={self.options.controllers}",
            f"--feature-gates={self.options.feature_gates}",
            *("--leader-elect=false", "--secure-port=0"),
            *(f"--kube-api-qps={_CONTROLLER_QPS}", f"--kube-api-burst={2 * _CONTROLLER_QPS}"),
        )

    def start_scheduler(self) -> None:
        kubeconfig = self.write_kubeconfig("scheduler", self._tokens["system:kube-scheduler"])
        qps, port = self.options.scheduler_qps, free_port()
        off = [] if self.options.scheduler_preempts else [{"name": "DefaultPreemption"}]
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(kubeconfig), "qps": qps, "burst": 2 * qps},
            "profiles": [
                {"schedulerName": name, "plugins": {"multiPoint": {"disabled": off}}}
                for name in ("default-scheduler", *self.options.scheduler_profiles)
            ],
        }
        self.processes.start(
            "scheduler",
            self.programs / "kube-scheduler",
            f"--config={self._write('scheduler.json', config)}",
            *("--bind-address=127.0.0.1", f"--secure-port={port}"),
            f"--feature-gates={self.options.feature_gates}",
        )
        probe = "healthz" if self.options.version.startswith("1.30") else "readyz"  # new in 1.31
        self.processes.wait_until(
            "scheduler", lambda: fetch(f"https://127.0.0.1:{port}/{probe}"), timeout=_START_SECONDS
        )

    def write_kubeconfig(self, name: str, token: str, server: str = "") -> Path:
        cluster = {"server": server or self.server, "certificate-authority": str(self.ca_file)}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": name}}],
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
        }
        return self._write(f"{name}.kubeconfig", kubeconfig)

    def _write(self, name: str, content: Any) -> Path:
        (self.folder / name).write_text(json.dumps(content))
        return self.folder / name

    def apply(self, items: list[dict[str, Any]]) -> None:
        if items:
            self.kubectl(
                "apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
            )

    def kubectl(self, *arguments: str | Path, stdin: str | None = None) -> str:
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'kubectl'}"]
        command = [self.programs / "kubectl", *flags, *arguments]
        result = subprocess.run(command, input=stdin, capture_output=True, text=True)
        if result.returncode:
            raise SandboxError(result.stderr.strip())
        return result.stdout


def fetch(url: str, body: bytes | None = None) -> str | None:
    """The reply of one of our own loopback servers, or None while it is not up."""
    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    opener = request.build_opener(request.ProxyHandler({}), request.HTTPSHandler(context=unverified))
    try:
        with opener.open(url, body, timeout=_REPLY_SECONDS) as response:
            return str(response.read(), "utf-8")
    except OSError:
        return None


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
