"""Runs the installed commands as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

from priority_operator.sandbox import objects
from tests.support.offline import with_classes

BIN = Path(sys.executable).parent


def plugin(*arguments, stdin="", exits=0, **environment):
    command = [BIN / "kubectl-priority", *map(str, arguments)]
    environment = (
        os.environ | {"KUBECONFIG": os.devnull} | {name: str(value) for name, value in environment.items()}
    )
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, env=environment)
    assert result.returncode == exits, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    if arguments[0] != "lint" and "-o" not in arguments:  # editors want each of lint's findings on one line
        assert max(map(len, result.stdout.splitlines()), default=0) <= 80, result.stdout
    return result


def prose(*arguments, **options):
    """The output without its line breaks and padding."""
    return " ".join(plugin(*arguments, **options).stdout.split())


def answer(*arguments, **options):
    return json.loads(plugin(*arguments, "-o", "json", **options).stdout)


def write_snapshot(folder, *manifests, dump=json.dumps):
    """Returns the flag that names it."""
    basics = [objects.namespace("default"), objects.priority_class("system-node-critical", 2_000_001_000)]
    items = with_classes([*basics, *manifests])
    (folder / "snapshot").write_text(dump({"apiVersion": "v1", "kind": "List", "items": items}))
    return f"--snapshot={folder / 'snapshot'}"


def quota(namespace, hard, **spec):
    metadata = {"name": "quota", "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard, **spec}}


def for_class(name):
    return {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": [name]}]}
