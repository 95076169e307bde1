"""Reads from a workload's manifest, and from what runs of it, what its controller would do."""

from collections import Counter
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from priority_operator.analysis.inputs.inventory import WorkloadId, has_ended
from priority_operator.analysis.inputs.manifests import Manifest, dig, pod_template
from priority_operator.analysis.simulation.baseline import Baseline
from priority_operator.analysis.simulation.new_pods import new_pod, pinned
from priority_operator.analysis.simulation.pdb_status import scaled
from priority_operator.analysis.simulation.rollouts import Model, PodByPod, Rollout, Scaling
from priority_operator.model.deployments import read_deployment
from priority_operator.model.pods import Pod
from priority_operator.model.quantity import all_millis
from priority_operator.planner.rules.node import suitable

REPLICA_LIMIT = 150_000  # the most pods that Kubernetes supports in one cluster


class BuiltInController:
    """`manifest` is the workload once it is applied, and `stored` as it was, if it is known."""

    def __init__(
        self, baseline: Baseline, workload: WorkloadId, manifest: Manifest, stored: Manifest | None
    ) -> None:
        self._baseline, self._id, self._manifest, self._stored = baseline, workload, manifest, stored
        self._spec, self._pods = manifest["spec"], baseline.pods_of[workload]
        self._template = pod_template(manifest)
        if "spec" not in self._template:
            raise ValueError("it has no pod template")
        self._renews = not stored or as_stored(pod_template(stored)) != as_stored(self._template)

    def rollout(self) -> Rollout:
        kind, spec = self._manifest["kind"], self._spec
        if kind == "StatefulSet":
            return self._stateful_set()
        if kind == "DaemonSet":
            return self._daemon_set()
        if kind == "CronJob":  # one more run
            return Scaling(
                self._id, self._model(), 0 if spec.get("suspend") else _job_size(spec["jobTemplate"])
            )
        if kind == "Job":
            return Scaling(self._id, self._model(), _within_limit(_job_size(self._manifest)))
        replicas = 1 if kind == "Pod" else self._replicas()
        if kind != "Deployment":
            return Scaling(self._id, self._model(), replicas)
        scaling = self._deployment(replicas)
        metadata = {"namespace": self._id.namespace, "name": self._id.name.partition("/")[2]}
        rolled_out = {"metadata": metadata, "spec": spec | {"replicas": replicas}}
        return scaling._replace(deployment=read_deployment(msgspec.json.encode(rolled_out)))

    def _deployment(self, replicas: int) -> Scaling:
        spec = self._spec
        if spec.get("paused"):
            return Scaling(self._id, self._model(), replicas if self._pods else 0)
        if dig(spec, "strategy").get("type") == "Recreate":
            return Scaling(self._id, self._model(), replicas, self._renews, 0, replicas)
        rolling = dig(spec, "strategy", "rollingUpdate")
        surge = scaled(rolling.get("maxSurge", "25%"), replicas)
        unavailable = scaled(rolling.get("maxUnavailable", "25%"), replicas, round_up=False)
        return Scaling(self._id, self._model(), replicas, self._renews, surge, unavailable or int(not surge))

    def _replicas(self) -> int:
        return _within_limit(self._spec.get("replicas", 1 if self._stored else len(self._pods) or 1))

    def _model(self, template: Manifest | None = None, name: str = "") -> Model:
        """If its pods ask for more than their template, as with an injected sidecar, so will new ones."""
        pod, origin = new_pod(self._baseline, self._id, template or self._template, name)
        if self._stored and self._pods:
            written = new_pod(self._baseline, self._id, pod_template(self._stored))[0].template.requests
            latest = max(self._pods, key=lambda each: each.started)
            if injected := Counter(latest.template.requests) - Counter(written):
                pod = replace(
                    pod,
                    template=replace(pod.template, requests=dict(injected + Counter(pod.template.requests))),
                )
        return pod, origin

    def _stateful_set(self) -> PodByPod:
        spec, name = self._spec, self._id.name.partition("/")[2]
        strategy, first = dig(spec, "updateStrategy"), dig(spec, "ordinals").get("start", 0)
        names = [f"{name}-{first + index}" for index in range(self._replicas())]
        existing = {pod.name: pod for pod in self._pods}
        rolls = self._renews and strategy.get("type") != "OnDelete"
        renewed = names[dig(strategy, "rollingUpdate").get("partition", 0) :] if rolls else []

        def model(pod_name: str) -> Model:
            claims = [each["metadata"]["name"] for each in spec.get("volumeClaimTemplates", ())]
            volumes = [
                {"name": each, "persistentVolumeClaim": {"claimName": f"{each}-{pod_name}"}}
                for each in claims
            ]
            pod_spec = self._template["spec"]
            return self._model(
                self._template | {"spec": pod_spec | {"volumes": pod_spec.get("volumes", []) + volumes}},
                pod_name,
            )

        changes: list[tuple[Pod | None, Model | None]] = [
            (existing[each], None) for each in sorted(existing.keys() - {*names})
        ]
        changes += [(None, model(each)) for each in names if each not in existing]
        changes += [(existing[each], model(each)) for each in reversed(renewed) if each in existing]
        return PodByPod(self._id, changes, 1, creates_in_turn=spec.get("podManagementPolicy") != "Parallel")

    def _daemon_set(self) -> PodByPod:
        (pod, origin), table = self._model(), self._baseline.cluster.node_table
        nodes = sorted(map(table.name, np.flatnonzero(suitable(table, pod.template.placement)).tolist()))
        existing = {_daemons_node(each): each for each in self._pods}
        strategy = dig(self._spec, "updateStrategy")
        rolls = self._renews and strategy.get("type") != "OnDelete"
        changes: list[tuple[Pod | None, Model | None]] = [
            (existing.get(node), (pinned(pod, node).named(f"{pod.name}-{node}"), origin))
            for node in nodes
            if rolls or node not in existing
        ]
        changes += [(existing[node], None) for node in sorted(existing.keys() - {*nodes}) if self._renews]
        surge = scaled(dig(strategy, "rollingUpdate").get("maxSurge", 0), len(nodes))
        unavailable = scaled(dig(strategy, "rollingUpdate").get("maxUnavailable", 1), len(nodes))
        return PodByPod(self._id, changes, surge or unavailable or 1, surges=bool(surge))


def _daemons_node(pod: Pod) -> str:
    affinity = pod.template.placement.node_affinity
    fields = [
        each for term in (affinity.node_selector_terms if affinity else ()) for each in term.match_fields
    ]
    return pod.node or next((name for each in fields for name in each.values), "")


def _job_size(job: Manifest) -> int:
    spec = job["spec"]
    if spec.get("suspend") or has_ended(job):
        return 0
    parallelism = spec.get("parallelism", 1)
    left = spec.get("completions", parallelism) - dig(job, "status").get("succeeded", 0)
    return _within_limit(min(parallelism, max(0, left)))


def _within_limit(replicas: int) -> int:
    if not 0 <= replicas <= REPLICA_LIMIT:
        raise ValueError(f"it must have from 0 to {REPLICA_LIMIT:,} replicas")
    return replicas


def as_stored(value: Any, field: str = "") -> Any:
    """In a form that can be compared: the server respells quantities, and drops what is empty."""
    if isinstance(value, list):
        return [as_stored(each) for each in value]
    if not isinstance(value, dict):
        return value
    if field in ("requests", "limits"):
        return all_millis(value)
    return {key: meant for key, each in value.items() if (meant := as_stored(each, key))}
