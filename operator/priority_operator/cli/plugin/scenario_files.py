"""Reads the files of `simulate -f`. Whatever might bear on pods is simulated, or else refused."""

from collections.abc import Iterable

from priority_operator.analysis.inputs.documents import Map
from priority_operator.analysis.inputs.inventory import Inventory
from priority_operator.analysis.inputs.manifests import (
    POD_KINDS,
    embedded_pod_specs,
    is_framework,
    pod_templates,
    version_and_kind,
)
from priority_operator.analysis.lint.spelling import Mistake, kind_mistakes, policy_mistakes
from priority_operator.analysis.simulation.scenario import AUTOSCALER
from priority_operator.cli.plugin.files import expand, objects_in, read_bytes
from priority_operator.cli.plugin.options import Failure
from priority_operator.cli.plugin.schema import fields_of, schema_mistakes
from priority_operator.cli.plugin.terminal import note
from priority_operator.model.store import Kind
from priority_operator.policy.resources import EvictionSpec, PrioritySpec

_AUTOSCALERS = [Kind(f"autoscaling/{version}", AUTOSCALER, "") for version in ("v1", "v2")]
_POLICIES: dict[str, type[PrioritySpec | EvictionSpec]] = {
    "PriorityPolicy": PrioritySpec,
    "EvictionPolicy": EvictionSpec,
}
# Custom resources that are often shipped beside a workload, and make no pods.
_HARMLESS = (
    *("ServiceMonitor", "PodMonitor", "PrometheusRule", "Certificate", "Issuer", "ClusterIssuer"),
    *("ExternalSecret", "SealedSecret", "VirtualService", "DestinationRule", "Route"),
)


def read_scenario(paths: list[str], inventory: Inventory, ignored: list[str]) -> list[tuple[str, Map]]:
    """Each manifest that is to be simulated, with its file."""
    known = [
        *_AUTOSCALERS,
        *POD_KINDS,
        *(kind for store in inventory.stores.values() for kind in store.kind.versions()),
    ]
    served = {(kind.api_version, kind.name) for kind in known}
    found = [(path, each) for path in expand(paths) for each in objects_in(path, read_bytes(path))]
    if paths and not found:
        raise Failure(f"{', '.join(paths)}: the input is empty, so there is nothing to simulate")
    simulated, skipped = [], set()
    for path, manifest in found:
        version, kind = version_and_kind(manifest)
        if kind not in ignored and (version, kind) in served:
            _refuse(path, _mistakes(manifest, version, kind))
            simulated.append((path, manifest))
            continue
        if kind not in ignored:
            _refuse(path, kind_mistakes(manifest, known))
            _refuse(path, _unless_harmless(manifest, version, kind))
        skipped.add(kind)
    if skipped:
        note(f"taken to have no bearing on pods: {', '.join(sorted(skipped))}")
    return simulated


def _mistakes(manifest: Map, version: str, kind: str) -> Iterable[Mistake]:
    if kind in _POLICIES:
        return policy_mistakes(manifest, _POLICIES[kind])
    if is_framework(manifest):
        parts = [(each, "V1PodTemplateSpec") for _, each in pod_templates(manifest) if isinstance(each, Map)]
        parts.append((manifest.child("metadata"), "V1ObjectMeta"))
        return (each for part in parts for each in schema_mistakes(*part))
    return schema_mistakes(manifest, version.rpartition("/")[2].capitalize() + kind)


def _unless_harmless(manifest: Map, version: str, kind: str) -> Iterable[Mistake]:
    group = version.rpartition("/")[0]
    if not kind.isascii() or ("." not in group and not fields_of(f"V1{kind}")):
        yield Mistake("", manifest.line, f"there is no kind {kind} in {version}", "correct it")
    elif not ("." not in group or group.endswith(".k8s.io") or kind in _HARMLESS) or any(
        embedded_pod_specs(manifest)
    ):
        fix = f"give its pods as a Deployment or a Job, or pass --ignore-kind {kind}"
        yield Mistake("", manifest.line, f"the kind {kind} cannot be simulated, and may make pods", fix)


def _refuse(path: str, mistakes: Iterable[Mistake]) -> None:
    for mistake in mistakes:
        raise Failure(f"{path}:{mistake.line}: {mistake.message}; {mistake.fix}")
