"""Helm, on the chart."""

import json
import subprocess
from pathlib import Path

import yaml

from priority_operator.sandbox.programs import programs

CHART = Path(__file__).parents[2] / "chart"


class Helm:
    def __init__(self, kubeconfig="/dev/null"):
        self._command = [programs("kubernetes-helm") / "helm", "--kubeconfig", kubeconfig]

    def __call__(self, *arguments, check=True, **values):
        command = [*self._command, *arguments, *(["--values=-"] if values else [])]
        result = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)
        assert result.returncode == 0 or not check, result.stderr
        return result


def rendered(*flags, chart=CHART, **values):
    return list(filter(None, yaml.safe_load_all(Helm()("template", chart, *flags, **values).stdout)))


def named(manifests, kind, name="priority-operator"):
    (found,) = (each for each in manifests if (each["kind"], each["metadata"]["name"]) == (kind, name))
    return found
