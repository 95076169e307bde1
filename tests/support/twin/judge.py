"""Works out by brute force, from one side's objects, whether a Pending pod could run, and if not, why.

It imports nothing of the operator's, and knows only the forms of each rule that the scenarios use.
"""

import itertools
import time
from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

PACKING = "Packing"  # no eviction of lower pods makes room, so stock preemption would wait here too
NOT_SPARED = "was evicted, though moves would have done"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Pod(NamedTuple):
    name: str
    uid: str
    labels: dict
    spec: dict
    priority: int
    millicores: int
    node: str
    nominated: str
    phase: str
    leaving: bool
    daemon: bool
    started: float
    unschedulable: str  # the scheduler's message
    unschedulable_since: float
    evicted: bool
    minimum: int  # of its gang, if that is elastic
    ready: bool  # and not leaving

    @classmethod
    def of(cls, manifest):
        metadata, spec, status = manifest["metadata"], manifest["spec"], manifest["status"]
        conditions = {each.get("reason"): each for each in status.get("conditions", ())}
        unschedulable = conditions.get("Unschedulable", {})
        return cls(
            metadata["name"],
            metadata["uid"],
            metadata.get("labels", {}),
            spec,
            spec["priority"],
            _millicores(spec["containers"][0]["resources"]["requests"]["cpu"]),
            spec.get("nodeName", ""),
            "" if "nodeName" in spec else status.get("nominatedNodeName", ""),
            status["phase"],
            "deletionTimestamp" in metadata,
            any(each["kind"] == "DaemonSet" for each in metadata.get("ownerReferences", ())),
            _seconds(status.get("startTime")),
            unschedulable.get("message", ""),
            _seconds(unschedulable.get("lastTransitionTime")),
            "EvictionByEvictionAPI" in conditions,
            int(metadata.get("annotations", {}).get("priorityoperator.dev/group-min", 0)),
            "deletionTimestamp" not in metadata
            and any(
                (each["type"], each["status"]) == ("Ready", "True") for each in status.get("conditions", ())
            ),
        )

    @property
    def workload(self):
        return self.labels.get("workload")

    @property
    def runs(self):
        return bool(self.node) and not self.leaving

    @property
    def detached(self):
        return self.labels.get("pod-template-hash", "").endswith(".moving")

    @property
    def gang(self):
        return self.labels.get("priorityoperator.dev/group") or self.labels.get(
            "kueue.x-k8s.io/pod-group-name"
        )

    def in_group_of(self, other):
        ray = "ray.io/cluster"
        return bool(self.gang and self.gang == other.gang) or (ray in self.labels and ray in other.labels)

    def follows(self, other):
        return "ray.io/node-type" in other.labels and self.uid != other.uid and self.in_group_of(other)

    @property
    def claims(self):
        return {each["persistentVolumeClaim"]["claimName"] for each in self.spec.get("volumes", ())}

    @property
    def gpus(self):
        return sum(int(each["resourceClaimTemplateName"][-1]) for each in self.spec.get("resourceClaims", ()))

    @property
    def ports(self):
        return {each["hostPort"] for each in self.spec["containers"][0].get("ports", ())}

    def terms(self, kind):
        return self.spec.get("affinity", {}).get(kind, {}).get(_REQUIRED, ())

    def repels(self, other):
        return any(map(other.matches, self.terms("podAntiAffinity")))

    def matches(self, term):
        return term["labelSelector"]["matchLabels"].items() <= self.labels.items()


def _millicores(cpu):
    return int(cpu[:-1]) if cpu.endswith("m") else 1000 * int(cpu)


def _seconds(timestamp):
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0


def may_move(pod, preemptor):
    """What the policies allow. They select pods by the labels `moves` and `movable`."""
    movable = pod.labels.get("movable")
    return (
        preemptor.labels.get("moves") != "Never"
        and movable != "false"
        and pod.priority < preemptor.priority + (movable == "true")
        and not (pod.daemon or pod.gang)
    )


def surges(deployment):
    return bool(deployment and deployment["spec"]["strategy"].get("rollingUpdate", {}).get("maxSurge"))


class Rules:
    """The scheduler's filters. `objects` has manifests by kind and name."""

    def __init__(self, objects):
        self._objects, self._nodes = objects, objects["Node"]

    def fits(self, pod, node, bound):
        here = [each for each in bound if each.node == node]
        allocatable = self._nodes[node]["status"]["allocatable"]
        return (
            self.suits(pod, node)
            and len(here) < int(allocatable["pods"])
            and pod.millicores + sum(each.millicores for each in here) <= _millicores(allocatable["cpu"])
            and self.has_gpus(pod, node, here)
            and not (pod.ports and any(pod.ports & each.ports for each in here))
            and all(self._mounts(claim, node, here, bound) for claim in pod.claims)
            and self._neighbours_agree(pod, node, bound)
            and all(
                self._spreads(pod, each, node, bound)
                for each in pod.spec.get("topologySpreadConstraints", ())
            )
        )

    def has_gpus(self, pod, node, here):
        devices = self._objects["ResourceSlice"].get(node, {}).get("spec", {}).get("devices", ())
        return not pod.gpus or pod.gpus + sum(each.gpus for each in here) <= len(devices)

    def suits(self, pod, node):
        spec = self._nodes[node]["spec"]
        taints = [each["key"] for each in spec.get("taints", ())]
        taints += ["node.kubernetes.io/unschedulable"] * spec.get("unschedulable", False)
        tolerated = {
            each.get("key") for each in pod.spec.get("tolerations", ()) if each.get("effect") != "NoExecute"
        }
        return self._selects(pod, node) and (None in tolerated or tolerated.issuperset(taints))

    def _selects(self, pod, node):
        if (terms := pod.terms("nodeAffinity")) and [node] != (
            terms["nodeSelectorTerms"][0]["matchFields"][0]["values"]
        ):
            return False
        return pod.spec["nodeSelector"].items() <= self._nodes[node]["metadata"]["labels"].items()

    def _domain(self, node, key):
        return self._nodes[node]["metadata"]["labels"][key]

    def _mounts(self, claim, node, here, bound):
        volume = self._objects["PersistentVolume"][claim]["spec"]
        if affinity := volume.get("nodeAffinity"):
            (zone,) = affinity["required"]["nodeSelectorTerms"][0]["matchExpressions"]
            if self._domain(node, zone["key"]) not in zone["values"]:
                return False
        if volume["accessModes"] == ["ReadWriteOncePod"] and any(claim in each.claims for each in bound):
            return False
        limits, attached = self._objects["CSINode"].get(node), {claim}.union(*(each.claims for each in here))
        return not limits or len(attached) <= limits["spec"]["drivers"][0]["allocatable"]["count"]

    def _neighbours_agree(self, pod, node, bound):
        def near(other, term):
            return self._domain(other.node, term["topologyKey"]) == self._domain(node, term["topologyKey"])

        for term in pod.terms("podAffinity"):
            partners = [each for each in bound if each.matches(term)]
            if not any(near(each, term) for each in partners) and (partners or not pod.matches(term)):
                return False
        return not any(
            repelled.matches(term) and near(other, term)
            for other in bound
            for repelling, repelled in ((pod, other), (other, pod))
            for term in repelling.terms("podAntiAffinity")
        )

    def _spreads(self, pod, constraint, node, bound):
        key, eligible = constraint["topologyKey"], [each for each in self._nodes if self._selects(pod, each)]
        counts = Counter({self._domain(each, key): 0 for each in eligible})
        counts.update(
            self._domain(each.node, key)
            for each in bound
            if each.node in eligible and each.matches(constraint) and not each.leaving
        )
        skew = counts[self._domain(node, key)] + pod.matches(constraint) - min(counts.values())
        return skew <= constraint["maxSkew"]


class Judge:
    """For one moment. `budget_left` is what remains of the side's eviction budget.

    The `paused` workloads have thrice had a pod that they repel bound to the node that was held for them.
    No move is owed of the `unmovable` UIDs: pods that were just moved, or whose replacement could not start.
    """

    def __init__(self, objects, pods, budget_left=0, paused=(), unmovable=()):
        self._objects, self._rules, self._budget_left = objects, Rules(objects), budget_left
        self._pods, self._paused, self._unmovable = pods, paused, unmovable
        self.bound = [each for each in pods if each.node]
        self.pending = [each for each in pods if not each.node and not each.leaving]

    def waits_for_a_lower_pod(self, pod):
        """Stock preemption then holds the room for it too, and does nothing more."""
        return any(
            each.leaving and each.node == pod.nominated and each.priority < pod.priority
            for each in self.bound
        )

    def _holds_a_lower_pods_room(self, pod):
        """It may then wait for minutes, where other victims would lose more or have a higher priority."""
        staying = [each for each in self.bound if not each.leaving]
        return self.waits_for_a_lower_pod(pod) and self._fits(pod, pod.nominated, staying)

    def _fits(self, pod, node, bound):
        nominees = [
            each._replace(node=node)
            for each in self.pending
            if each.nominated == node and each.priority >= pod.priority and each.uid != pod.uid
            if self.waits_for_a_lower_pod(each) and not any(each.uid == other.uid for other in bound)
        ]
        fits = self._rules.fits
        return fits(pod, node, bound) and (not nominees or fits(pod, node, bound + nominees))

    def fits_now(self, pod):
        return any(self._fits(pod, node, self.bound) for node in self._objects["Node"])

    def stock_would_preempt(self, pod):
        return any(
            self._fits(
                pod, node, [each for each in self.bound if each.node != node or each.priority >= pod.priority]
            )
            and self._rules.has_gpus(pod, node, [each for each in self.bound if each.node == node])
            for node in self._objects["Node"]
        )

    def _ways(self, pod, bound):
        """Each node with each set of lower pods there that makes room, and has no pod to spare."""
        for node in self._objects["Node"]:
            alike = defaultdict(list)
            for each in bound if self._rules.suits(pod, node) else ():
                if (
                    each.node == node
                    and each.priority < pod.priority
                    and not each.leaving
                    and not each.in_group_of(pod)
                ):
                    alike[each.workload, self._is_young(each)].append(each)
            found = []
            for counts in itertools.product(*(range(len(each) + 1) for each in alike.values())):
                if not any(all(map(int.__le__, fewer, counts, strict=True)) for fewer in found):
                    victims = [
                        each
                        for pods, count in zip(alike.values(), counts, strict=True)
                        for each in pods[:count]
                    ]
                    if self._fits(pod, node, _without(bound, victims)):
                        found.append(counts)
                        yield node, victims

    @staticmethod
    def _is_young(pod):
        return pod.labels.get("policy") == "min-run-time" and time.time() - pod.started < 3600

    def _shields(self, pod, victims):
        """What forbids these evictions, by the names in the operator's metrics."""
        policies = [each.labels.get("policy") for each in victims]
        applies = {
            "PDB": any(
                count > self._pdb_allows(name)
                for name, count in Counter(each.workload for each in victims).items()
            ),
            "Protected": "protected" in policies,
            "MinRunTime": any(map(self._is_young, victims)),
            "Budget": policies.count("budget") > self._budget_left,
            "WaitFor": pod.labels.get("policy") == "wait-for" and any(each.priority >= 0 for each in victims),
        }
        return {name for name, holds in applies.items() if holds}

    def _pdb_allows(self, workload):
        pods = [each for each in self._pods if each.workload == workload and not each.leaving]
        spec = self._objects["PodDisruptionBudget"].get(workload, {}).get("spec", {"minAvailable": 0})
        needed = spec["minAvailable"] if "minAvailable" in spec else len(pods) - spec["maxUnavailable"]
        return sum(each.ready for each in pods) - needed

    def _has_rival(self, pod, node, bound):
        higher = (each for each in self.pending if each.priority > pod.priority)
        return any(
            self._fits(each, node, bound) for each in higher if not (pod.gang and each.gang == pod.gang)
        )

    def _outcomes(self, members, bound, victims=()):
        """For each way to place the members in turn, what stops it first; an empty set if nothing does."""
        if not members:
            yield set()
            return
        pod = members[0]
        for node, more in self._ways(pod, bound):
            left = _without(bound, more)
            if shields := self._shields(pod, [*victims, *more]):
                yield shields
            elif more and self._has_rival(pod, node, left):
                yield {"Rival"}
            else:
                yield from self._outcomes(members[1:], [*left, pod._replace(node=node)], (*victims, *more))

    def _starts_first(self, pod):
        return surges(self._objects["Deployment"].get(pod.workload))

    def _can_move(self, pod, preemptor):
        """Leaves out what is not plain: volumes, placeholders, and Jobs, which may fail by it."""
        if pod.uid in self._unmovable or pod.claims or pod.priority < 0 or not may_move(pod, preemptor):
            return False
        if self._starts_first(pod):
            return pod.ready and self._pdb_allows(pod.workload) >= 0
        comes_back = any(
            pod.workload in self._objects[kind] for kind in ("Deployment", "ReplicaSet", "StatefulSet")
        )
        return comes_back and pod.labels.get("movable") == "true"

    def moves_make_room(self, pod, harmless=False):
        """Whether moves alone do, each straight to free room. If `harmless`, none is evicted first."""
        if pod.gang or pod.labels.get("policy") == "wait-for" or any(each.leaving for each in self.bound):
            return False
        movers = [
            each
            for each in self.bound
            if self._can_move(each, pod) and (self._starts_first(each) or not harmless)
        ]
        for node in self._objects["Node"]:
            here = sorted((each for each in movers if each.node == node), key=lambda each: -each.millicores)
            for count in range(1, len(here) + 1):
                for chosen in itertools.combinations(here, count):
                    at_a_loss = [each for each in chosen if not self._starts_first(each)]
                    shields = (self._shields(pod, chosen) - {"PDB"}) | self._shields(pod, at_a_loss)
                    if not shields and self._all_find_places(pod, node, chosen, chosen, self.bound):
                        return True
        return False

    def _all_find_places(self, pod, node, chosen, unplaced, bound):
        """The scheduler picks each replacement's node, so the pod must get its room whichever it picks."""
        if not unplaced:
            left = _without(bound, chosen)
            return self._fits(pod, node, left) and not self._has_rival(pod, node, left)
        old, *others = unplaced
        new = old._replace(uid=f"after-{old.uid}")
        beside = bound if self._starts_first(old) else _without(bound, [old])
        places = [each for each in self._objects["Node"] if each != node and self._fits(new, each, beside)]
        return bool(places) and all(
            self._all_find_places(pod, node, chosen, others, [*bound, new._replace(node=each)])
            for each in places
        )

    def needless_harm(self, pod, lost):
        """What was wrong with evicting these for a lone pod, if anything."""
        if lost and pod.labels.get("moves") == "First" and self.moves_make_room(pod, harmless=True):
            return f"{lost[0].name} {NOT_SPARED}"
        if daemon := next((each for each in lost if each.daemon), None):
            others_would_do = any(
                not (any(each.daemon for each in victims) or self._shields(pod, victims))
                and not self._has_rival(pod, node, _without(self.bound, victims))
                for node, victims in self._ways(pod, self.bound)
            )
            if others_would_do or self.moves_make_room(pod, harmless=True):
                return f"{daemon.name} of a DaemonSet was evicted, though it was not the last resort"
        return None

    def reasons(self, pod):
        """All that is truly in the way of a managed pod. With none, the operator owes it room."""
        if self.fits_now(pod):
            return set()
        if any(map(pod.follows, self.pending)):
            return {"LeaderFirst"}
        members = waiting = [each for each in self.pending if each.gang == pod.gang] if pod.gang else [pod]
        if pod.minimum:  # it is owed room if one more member can run, or enough of them for its minimum
            running = sum(each.gang == pod.gang and not each.leaving for each in self.bound)
            members = waiting[: max(1, pod.minimum - running)]
        # Where priorities differ, so does what each member may evict, and the order matters.
        orders = {tuple(each.priority for each in order): order for order in _by_priority(members)}
        outcomes = [each for order in orders.values() for each in self._outcomes(order, self.bound)]
        if not all(outcomes) or self.moves_make_room(pod):
            if self._holds_a_lower_pods_room(pod):
                return {"Terminating"}
            return {"TriesExhausted"} if pod.workload in self._paused else set()
        reasons = set().union(*outcomes)
        if len(members) > 1:
            reasons.add("GroupDoesNotFit")
        if pod.labels.get("policy") == "wait-for":
            reasons.add("WaitFor")
        if not any(self._ways(pod, self.bound)):
            reasons.add(PACKING)
        if len(staying := [each for each in self.bound if not each.leaving]) < len(self.bound):
            later = list(self._outcomes(members, staying))
            reasons = reasons.union(*later, () if all(later) else ("Terminating",))
        return reasons


def _by_priority(pods):
    return (sorted(pods, key=lambda each: sign * each.priority) for sign in (1, -1))


def _without(pods, gone):
    uids = {each.uid for each in gone}
    return [each for each in pods if each.uid not in uids]
