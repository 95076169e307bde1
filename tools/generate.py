"""Writes every generated file. A test fails if the checkout differs from what this would write."""

import subprocess
from pathlib import Path

import yaml

from priority_operator.sandbox.programs import programs
from tools.crds import definitions
from tools.dashboard import dashboard
from tools.reference import pages

ROOT = Path(__file__).parent.parent


def banner(source):
    return f"# Generated from {source} by `make generate`.\n"


def manifests():
    crds = {
        each["spec"]["names"]["plural"]: yaml.safe_dump(each, sort_keys=False, width=110)
        for each in definitions()
    }
    files = {
        f"{folder}/{plural}.yaml": banner("the policy package") + text
        for folder in ("crds", "chart/crds")  # a copy, as Flux drops symbolic links
        for plural, text in crds.items()
    }
    files["deploy/crds.yaml"] = banner("the policy package") + "---\n".join(crds.values())
    helm = [programs("kubernetes-helm") / "helm", "template", "priority-operator", ROOT / "chart"]
    for part in ("namespace", "rbac", "state", "operator", "admission", "webhooks", "policies"):
        only = ["--kube-version=1.30.0", f"--show-only=templates/{part}.yaml"]
        text = subprocess.run(helm + only, check=True, capture_output=True, text=True).stdout
        lines = [line for line in text.strip().splitlines()[1:] if not line.startswith("# Source:")]
        files[f"deploy/{part}.yaml"] = banner("chart/") + "\n".join(lines) + "\n"
    parts = [name.removeprefix("deploy/") for name in files if name.startswith("deploy/")]
    kustomization = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": parts,
    }
    return files | {"deploy/kustomization.yaml": banner("chart/") + yaml.safe_dump(kustomization)}


def generated():
    return manifests() | pages() | {"chart/monitoring/dashboard.json": dashboard()}


if __name__ == "__main__":
    for name, text in generated().items():
        (ROOT / name).write_text(text)
