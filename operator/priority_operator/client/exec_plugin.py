"""Runs a kubeconfig's credential plugin as kubectl does.

The Python client hides a plugin's prompt unless standard output is a terminal, and goes on without
credentials if the plugin fails.
"""

import base64
import json
import math
import os
import subprocess
from datetime import datetime
from pathlib import Path

from priority_operator.client.kubeconfig import Entry

_CLUSTER_FIELDS = (
    *("server", "tls-server-name", "insecure-skip-tls-verify"),
    *("certificate-authority-data", "proxy-url", "disable-compression"),
)


def run_plugin(plugin: Entry, cluster: Entry) -> tuple[Entry, float]:
    """The credentials, as the fields of a kubeconfig's user, and when they expire."""
    command, mode = plugin["command"], plugin.get("interactiveMode") or "IfAvailable"
    interactive = mode != "Never" and os.isatty(0)
    if mode == "Always" and not interactive:
        raise ValueError(f"the credential plugin {command} needs a terminal on standard input")
    spec: Entry = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    variables = {each["name"]: each["value"] for each in plugin.get("env") or ()}
    try:
        result = subprocess.run(
            [command, *(plugin.get("args") or ())],
            env=os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except OSError as error:
        hint = plugin.get("installHint") or ""
        raise ValueError(f"cannot run the credential plugin {command}: {error.strerror}. {hint}") from None
    if result.returncode:
        raise ValueError(f"the credential plugin {command} failed with exit code {result.returncode}")
    try:
        return _credentials(json.loads(result.stdout)["status"])
    except ValueError, LookupError, TypeError, AttributeError:
        raise ValueError(f"the credential plugin {command} gave no token and no certificate") from None


def _credentials(status: Entry) -> tuple[Entry, float]:
    user = {"token": status["token"]} if status.get("token") else {}
    if status.get("clientCertificateData") or not user:
        user["client-certificate-data"] = _base64(status["clientCertificateData"].encode())
        user["client-key-data"] = _base64(status["clientKeyData"].encode())
    expiry = status.get("expirationTimestamp")
    return user, datetime.fromisoformat(expiry).timestamp() if expiry else math.inf


def _cluster_info(cluster: Entry) -> Entry:
    info = {key: cluster[key] for key in _CLUSTER_FIELDS if key in cluster}
    if authority := cluster.get("certificate-authority"):
        info.setdefault("certificate-authority-data", _base64(Path(authority).read_bytes()))
    for each in cluster.get("extensions", ()):
        if each["name"] == "client.authentication.k8s.io/exec":
            info["config"] = each["extension"]
    return info


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
