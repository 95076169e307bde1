"""Finds what a Pending pod uses that our model of the scheduler lacks. Unknown means unmodelled."""

from typing import Any

import msgspec

MODELLED = frozenset(
    [
        "affinity",
        "containers",
        "initContainers",
        "nodeName",
        "nodeSelector",
        "overhead",
        "preemptionPolicy",
        "priority",
        "priorityClassName",
        "resourceClaims",
        "resources",
        "schedulerName",
        "schedulingGates",
        "schedulingGroup",
        "tolerations",
        "topologySpreadConstraints",
        "volumes",
    ]
)
# Admission has already folded `runtimeClassName` into the overhead, node selector and tolerations.
NO_BEARING_ON_FIT = frozenset(
    [
        "activeDeadlineSeconds",
        "automountServiceAccountToken",
        "dnsConfig",
        "dnsPolicy",
        "enableServiceLinks",
        "ephemeralContainers",
        "evictionResponders",
        "hostAliases",
        "hostIPC",
        "hostNetwork",
        "hostPID",
        "hostUsers",
        "hostname",
        "hostnameOverride",
        "imagePullSecrets",
        "os",
        "readinessGates",
        "restartPolicy",
        "runtimeClassName",
        "securityContext",
        "serviceAccount",
        "serviceAccountName",
        "setHostnameAsFQDN",
        "shareProcessNamespace",
        "subdomain",
        "terminationGracePeriodSeconds",
    ]
)

_SAFE_VOLUME_FIELDS = frozenset(
    [
        "name",
        "cephfs",
        "configMap",
        "csi",
        "downwardAPI",
        "emptyDir",
        "ephemeral",
        "fc",
        "flexVolume",
        "flocker",
        "gitRepo",
        "glusterfs",
        "hostPath",
        "image",
        "nfs",
        "persistentVolumeClaim",
        "projected",
        "quobyte",
        "secret",
    ]
)
_AFFINITIES = frozenset({"nodeAffinity", "podAffinity", "podAntiAffinity"})
KNOWN_SPEC_FIELDS = MODELLED | NO_BEARING_ON_FIT


class _Pod(msgspec.Struct):
    spec: dict[str, msgspec.Raw] = {}


_decode = msgspec.json.Decoder(_Pod).decode


def unmodelled(pod_json: bytes | msgspec.Raw) -> tuple[str, ...]:
    spec = _decode(pod_json).spec

    def part(name: str) -> Any:
        return (msgspec.json.decode(spec[name]) if name in spec else None) or ()

    found = [f"spec.{name}" for name in spec.keys() - KNOWN_SPEC_FIELDS]
    found += [f"spec.affinity.{name}" for name in part("affinity") if name not in _AFFINITIES]
    found += [
        f"inline {name} volumes" for each in part("volumes") for name in each.keys() - _SAFE_VOLUME_FIELDS
    ]
    found += [
        f"toleration operator {each['operator']}"
        for each in part("tolerations")
        if each.get("operator", "") not in ("", "Equal", "Exists")
    ]
    return tuple(sorted(set(found)))
