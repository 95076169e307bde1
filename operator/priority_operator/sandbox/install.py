"""Installs the shipped manifests on a sandbox, and runs the operator beside it in place of its pods."""

import json
import sys
from pathlib import Path

import priority_operator
from priority_operator.policy.cluster import NAME
from priority_operator.sandbox.control_plane import Sandbox, fetch
from priority_operator.sandbox.processes import free_port

DEPLOY = (Path(priority_operator.__file__).parent / "deploy").resolve()
CONFIGURER = "admission"
_COMMAND = (sys.executable, "-m", "priority_operator")
_READY_TIMEOUT = 600  # seconds; the benchmarks start it on clusters of 150,000 pods
_GRACE_PERIOD = 30  # seconds to stop, as a kubelet would give it


def keep_pods_out(sandbox: Sandbox, namespace: str = NAME) -> None:
    """The Deployments' simulated pods would run nothing, and take room on the nodes."""
    sandbox.kubectl("create", "namespace", namespace, "--save-config")
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["system-cluster-critical"]}
    spec = {"hard": {"pods": "0"}, "scopeSelector": {"matchExpressions": [scope]}}  # place holders pass
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "no-pods"}, "spec": spec}
    sandbox.kubectl("create", "-f", "-", f"--namespace={namespace}", stdin=json.dumps(quota))
    status = (
        '--patch={"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}'  # no controller writes it here
    )
    sandbox.kubectl("patch", "quota", "no-pods", "--subresource=status", status, f"--namespace={namespace}")


def install(sandbox: Sandbox) -> None:
    keep_pods_out(sandbox)
    sandbox.kubectl("apply", "-k", DEPLOY)


def kubeconfig_of(sandbox: Sandbox, account: str, namespace: str, name: str, server: str = "") -> Path:
    token = sandbox.kubectl("create", "token", account, "--duration=240h", f"--namespace={namespace}")
    return sandbox.write_kubeconfig(name, token.strip(), server)


def start_configurer(sandbox: Sandbox, namespace: str = NAME) -> None:
    """Runs `configure-admission` with its own ServiceAccount's token, as the process `CONFIGURER`."""
    kubeconfig = kubeconfig_of(sandbox, f"{NAME}-admission", namespace, CONFIGURER)
    sandbox.processes.start(
        CONFIGURER, *_COMMAND, "configure-admission", "--kubeconfig", kubeconfig, "--namespace", namespace
    )


class Replica:
    """One operator process, with its ServiceAccount's token, by default on the Service's address.

    The first to start also starts `configure-admission`, which then runs as long as the sandbox does.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        name: str = "operator",
        listen: str = "",
        server: str = "",
        namespace: str = NAME,
    ) -> None:
        self.name, self._processes, self._namespace = name, sandbox.processes, namespace
        self._sandbox = sandbox
        self.kubeconfig = kubeconfig_of(sandbox, NAME, namespace, name, server)
        self.address = listen or service_address(sandbox, namespace)
        self._http_port = free_port()

    def start(self, wait: bool = True, configurer: bool = True, arguments: tuple[str, ...] = ()) -> None:
        if configurer and CONFIGURER not in self._processes.running:
            start_configurer(self._sandbox, self._namespace)
        self.process = self._processes.start(
            self.name,
            *(*_COMMAND, "run", "--kubeconfig", self.kubeconfig),
            *("--namespace", self._namespace, "--listen", self.address, "--http-port", str(self._http_port)),
            *arguments,
        )
        if wait:
            self._processes.wait_until(self.name, lambda: self.fetch("/readyz"), timeout=_READY_TIMEOUT)

    def wait_until_leading(self) -> None:
        self._processes.wait_until(self.name, lambda: "operator_leader 1.0" in (self.fetch("/metrics") or ""))

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait(_GRACE_PERIOD)

    def fetch(self, path: str) -> str | None:
        return fetch(f"http://{self.address}:{self._http_port}{path}")

    @property
    def log(self) -> str:
        return self._processes.log(self.name).read_text()


def service_address(sandbox: Sandbox, namespace: str = NAME) -> str:
    return sandbox.kubectl(
        "get", "service", NAME, f"--namespace={namespace}", "--output=jsonpath={.spec.clusterIP}"
    )
