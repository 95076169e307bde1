"""Asks the real kube-scheduler about random cases. It starts afresh each time, so its cache is whole."""

import asyncio
import copy
import time
from collections import defaultdict
from dataclasses import replace

import msgspec

from priority_operator.client.api import Api, ApiError
from priority_operator.client.credentials import Credentials
from priority_operator.model.store import Kind
from priority_operator.policy.cluster import Cluster
from priority_operator.sandbox import devices
from tests.support.random_cases import CLASSES

KINDS = {
    name: store.kind
    for name, store in Cluster().stores.items()
    if "priorityoperator" not in store.kind.api_version
}
_ALL_KINDS = KINDS | {"RuntimeClass": Kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses")}
PREEMPTS = "preempts"


class Oracle:
    def __init__(self, sandbox, cases):
        self._sandbox, self._cases = sandbox, cases
        sandbox.processes.kill("kubelets")
        sandbox.processes.kill("scheduler")

    def set_up(self):
        """Creates the cases, and returns every object as the API server stored it."""
        cases = self._cases
        self._send(
            _create(each) for each in (*CLASSES, *(each for case in cases for each in case.namespaces))
        )
        self._send(_create(each) for case in cases for each in (*case.nodes, *case.others))
        self._send(_create(each) for case in cases for each in (*case.pods, *case.nominees, case.pod))
        self._send(
            ("PATCH", _path(each) + "/status", {"status": case.statuses[key]})
            for case in cases
            for each in (*case.pods, *case.nominees, *case.others)
            if (key := (each["kind"], each["metadata"]["name"])) in case.statuses
        )
        self._allocate()
        self._send(
            ("DELETE", _path(each), {"gracePeriodSeconds": 3600})
            for case in cases
            for each in case.terminating
        )
        self._settle_claims()
        return {name: self._list(name) for name in KINDS}

    def _allocate(self):
        stored = {_path(each | {"kind": "Pod"}): each for each in self._list("Pod")}
        self._send(
            ("PATCH", _path(claim) + "/status", {"status": status})
            for case in self._cases
            for claim, indexes, pods in case.allocations
            for users in ([stored[_path(each)] for each in pods],)
            for status in (devices.allocation(pods[0]["spec"]["nodeName"], indexes, users, case.driver),)
        )

    def _settle_claims(self):
        """Like the scheduler, the controller starts afresh, so that it has missed no change."""
        if self._sandbox.options.controllers:
            self._sandbox.processes.kill("controller-manager")
            self._sandbox.start_controllers()
            deadline, log = time.monotonic() + 120, self._sandbox.processes.log("controller-manager")
            while unsettled := self._unsettled():
                assert time.monotonic() < deadline, f"{unsettled[:3]}\n{log.read_text()[-4000:]}"
                self._end_flapping(
                    [each for each in unsettled if each["status"].get("resourceClaimStatuses")]
                )
                time.sleep(0.1)

    def _end_flapping(self, pods):
        """Once a pod lists only one of two claims, 1.34's controller swaps each for the other for ever."""
        made = defaultdict(dict)
        for claim in self._list("ResourceClaim") if pods else ():
            meta = claim["metadata"]
            if name := meta.get("annotations", {}).get("resource.kubernetes.io/pod-claim-name"):
                entry = {"name": name, "resourceClaimName": meta["name"]}
                made[meta["ownerReferences"][0]["uid"]][name] = entry
        self._send(
            ("PATCH", _path(pod | {"kind": "Pod"}) + "/status", {"status": {"resourceClaimStatuses": whole}})
            for pod in pods
            if (whole := list(made[pod["metadata"]["uid"]].values()))
        )

    def _unsettled(self):
        """The real controller makes claims from templates, and frees those whose pods have gone."""
        claims = self._list("ResourceClaim")
        pods = self._list("Pod") if claims else []
        alive = {each["metadata"]["uid"] for each in pods}
        return [
            each
            for each in claims
            if any(user["uid"] not in alive for user in each["status"].get("reservedFor", ()))
        ] + [
            each
            for each in pods
            if len(each["status"].get("resourceClaimStatuses", ()))
            != sum("resourceClaimTemplateName" in one for one in each["spec"].get("resourceClaims", ()))
        ]

    def verdicts(self, cases):
        """Per case, the node that the scheduler chose, PREEMPTS, or None if it found no way."""
        self._sandbox.start_scheduler()
        deadline = time.monotonic() + 120
        while len(verdicts := self._read_verdicts(cases)) < len(cases):
            assert time.monotonic() < deadline, [str(case) for case in cases if case.name not in verdicts]
        self._sandbox.processes.kill("scheduler")
        return verdicts

    def carry_out(self, plans):
        """Removes each plan's victims and nominates its pod. Without a plan, stock preemption may try."""
        gone = [_path(each) for case, _ in plans for each in (*case.terminating, case.pod)]
        gone += [
            KINDS["Pod"].path(*each.pod.key.split("/")) for _, plan in plans if plan for each in plan.victims
        ]
        self._send(("DELETE", path, {"gracePeriodSeconds": 0}) for path in gone)
        pods = [copy.deepcopy(case.pod) for case, _ in plans]
        for pod, (_, plan) in zip(pods, plans, strict=True):
            pod["spec"]["priorityClassName"] = "m50" if plan else "p50"
        self._send(map(_create, pods))
        self._send(
            ("PATCH", _path(case.pod) + "/status", {"status": {"nominatedNodeName": plan.node}})
            for case, plan in plans
            if plan
        )
        self._settle_claims()

    def remove_all_lower_pods(self, cases):
        """But for those that share a claim with the preemptor: nothing is evicted to move that claim."""

        def claims(pod):
            return {each.get("resourceClaimName") for each in pod["spec"].get("resourceClaims", ())} - {None}

        lower = (
            each
            for case in cases
            for each in case.pods
            if int(each["spec"]["priorityClassName"][1:]) < 50 and not claims(each) & claims(case.pod)
        )
        present = {_path(each | {"kind": "Pod"}) for each in self._list("Pod")}
        self._send(("DELETE", path, {"gracePeriodSeconds": 0}) for path in {*map(_path, lower)} & present)
        self._settle_claims()

    def _read_verdicts(self, cases):
        # A pod with an unbound claim is bound only after provisioning, but the claim shows the choice.
        chosen = {}
        for claim in self._list("PersistentVolumeClaim"):
            if node := claim["metadata"].get("annotations", {}).get("volume.kubernetes.io/selected-node"):
                chosen[claim["metadata"]["namespace"]] = node
        for volume in self._list("PersistentVolume"):
            if claim := volume["spec"].get("claimRef"):
                term = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]
                chosen[claim["namespace"]] = term["matchExpressions"][0]["values"][0]
        for pod in self._list("Pod", "metadata.name=preemptor"):
            case, status = pod["metadata"]["namespace"], pod["status"]
            if node := pod["spec"].get("nodeName"):
                chosen[case] = node
            elif case not in chosen and any(
                each.get("reason") == "Unschedulable" for each in status.get("conditions", ())
            ):
                stock = pod["spec"]["priorityClassName"] == "p50"
                chosen[case] = PREEMPTS if stock and status.get("nominatedNodeName") else None
        return {case.name: chosen[case.name] for case in cases if case.name in chosen}

    def _list(self, kind, fields=""):
        async def fetch(api):
            for version in KINDS[kind].versions():
                try:
                    return [msgspec.json.decode(each) for each in await api.items(version.path(), fields)]
                except ApiError as error:
                    if not (error.status == 404 and version.optional):
                        raise
            return []

        return self._with_api(fetch)

    def _send(self, requests):
        requests = iter(requests)

        async def send_some(api):
            for method, path, body in requests:
                await (api.patch(path, body) if method == "PATCH" else api.send(method, path, body))

        self._with_api(lambda api: asyncio.gather(*(send_some(api) for _ in range(8))))

    def _with_api(self, action):
        async def run():
            async with Api(Credentials(str(self._sandbox.kubeconfig))) as api:
                return await action(api)

        return asyncio.run(run())


def _path(manifest):
    kind = _ALL_KINDS[manifest["kind"]]
    kind = replace(kind, api_version=manifest.get("apiVersion", kind.api_version))
    return kind.path(manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"])


def _create(manifest):
    return "POST", _path(manifest).rpartition("/")[0], manifest
