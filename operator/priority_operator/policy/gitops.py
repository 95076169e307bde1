"""A PriorityClass as it belongs in Git, where a change of its preemptionPolicy must recreate it."""

from typing import Any

_ARGO_OPTIONS = "argocd.argoproj.io/sync-options"
# Argo CD's Force is `kubectl apply --force`, which server-side apply does not take.
_RECREATE_IN_ARGO = {"Force": "true", "ServerSideApply": "false"}
_RECREATE_IN_FLUX = {"kustomize.toolkit.fluxcd.io/force": "enabled"}
_WRITTEN_BY_INSTALLERS = frozenset(
    {
        "kubectl.kubernetes.io/last-applied-configuration",
        "argocd.argoproj.io/tracking-id",
        "argocd.argoproj.io/installation-id",
        "kustomize.toolkit.fluxcd.io/name",
        "kustomize.toolkit.fluxcd.io/namespace",
        "helm.toolkit.fluxcd.io/name",
        "helm.toolkit.fluxcd.io/namespace",
        "meta.helm.sh/release-name",
        "meta.helm.sh/release-namespace",
    }
)


def for_git(manifest: dict[str, Any]) -> dict[str, Any]:
    """Drops installers' notes, and lets Argo CD and Flux recreate a class that they cannot patch."""
    metadata = dict(manifest["metadata"])
    labels, annotations = (
        {key: value for key, value in metadata.pop(field, {}).items() if key not in _WRITTEN_BY_INSTALLERS}
        for field in ("labels", "annotations")
    )
    given = (each.strip() for each in annotations.get(_ARGO_OPTIONS, "").split(","))
    options = [each for each in given if each and each.partition("=")[0] not in _RECREATE_IN_ARGO]
    options += [f"{name}={value}" for name, value in _RECREATE_IN_ARGO.items()]
    annotations |= {_ARGO_OPTIONS: ",".join(options), **_RECREATE_IN_FLUX}
    return manifest | {
        "metadata": metadata | ({"labels": labels} if labels else {}) | {"annotations": annotations}
    }
