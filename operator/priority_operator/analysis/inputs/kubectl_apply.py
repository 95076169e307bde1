"""What `kubectl apply` makes of a stored object: a field that the file never had stays as it is."""

import json
from typing import Any

from priority_operator.analysis.inputs.manifests import Manifest, dig

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

# The lists of a pod whose items are merged, and by which key. Any other list is replaced whole.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "imagePullSecrets"), "name"),
    "ports": "containerPort",
    "volumeMounts": "mountPath",
    "topologySpreadConstraints": "topologyKey",
}


def last_applied(stored: Manifest) -> Manifest:
    """Its owner may have written anything there."""
    try:
        last = json.loads(dig(stored, "metadata", "annotations").get(LAST_APPLIED, "{}"))
    except ValueError, RecursionError:
        return {}
    return last if isinstance(last, dict) else {}


def applied(stored: Manifest | None, written: Manifest) -> Manifest:
    merged: Manifest = _merged(stored, last_applied(stored or {}), written)
    return merged


def _merged(stored: Any, last: Any, written: Any, field: str = "") -> Any:
    if isinstance(written, dict):
        stored, last = (each if isinstance(each, dict) else {} for each in (stored, last))
        kept = {key: value for key, value in stored.items() if key not in written and key not in last}
        return kept | {
            key: _merged(stored.get(key), last.get(key), value, key)
            for key, value in written.items()
            if value is not None
        }
    if not isinstance(written, list):
        return written
    new = _keyed(written, field)
    if len(new) < len(written) or field not in _MERGE_KEYS:
        return [_merged(None, None, each) for each in written]
    return list(_merged(_keyed(stored, field), _keyed(last, field), new).values())


def _keyed(items: Any, field: str) -> Manifest:
    if not isinstance(items, list) or field not in _MERGE_KEYS:
        return {}
    return {str(each.get(_MERGE_KEYS[field])): each for each in items if isinstance(each, dict)}
