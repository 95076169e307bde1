"""Holds the API server's audit log to the promises. It shares no code with the operator.

It knows the chaos run's world: only CPU and GPUs are scarce, and policies select the labels `protected`
and `movable`.
A write takes effect at some moment between its request and its reply, and the log does not say which.
"""

import json
from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from math import inf

from tests.support.audit_moves import HOLDER, HOME, Moves, detaches, is_holder

OPERATOR = "system:serviceaccount:priority-operator:priority-operator"
SCHEDULER = "system:kube-scheduler"
LAG = 3.0  # how old a view may be; a promise is kept if it was true at some moment this recent
LEASE_SECONDS = 15  # unless the Lease says otherwise


@dataclass
class Life:
    priority: int
    cpu: int
    gpus: int
    shielded: bool
    created: float
    gang: str
    gang_size: int
    uid: str
    namespace: str
    labels: dict
    owner: str
    node: str = ""
    binding: float = inf  # the request; `bound` is its reply
    bound: float = inf
    deleting: float = inf
    deleted: float = inf
    gone: float = inf
    statuses: list = field(default_factory=list)

    def nominated(self, moment):
        """By version, as the reply to a patch that changed nothing may come after that to a later one."""
        return max(((version, node) for at, version, node in self.statuses if at <= moment), default=(0, ""))[
            1
        ]

    def runs(self, moment, surely):
        return self.bound <= moment < self.deleting if surely else self.binding <= moment < self.deleted

    def pending(self, moment):
        return self.created <= moment < min(self.bound, self.gone)


def read(path):
    entries = [json.loads(line) for line in path.read_text().splitlines(keepends=True) if line.endswith("\n")]
    return sorted(entries, key=lambda entry: entry["stageTimestamp"])


def _seconds(text):
    return datetime.fromisoformat(text).timestamp()


def _evicted_without_a_reply(entries):
    """The IDs of evictions that took effect after their caller died. The server logs them as timeouts."""
    last_timeout, answered, evicted = {}, set(), {}
    for entry in entries:
        code, pod = entry["responseStatus"]["code"], entry.get("responseObject", {})
        if entry["objectRef"].get("subresource") == "eviction" and "dryRun" not in entry["requestURI"]:
            uid = entry.get("requestObject", {}).get("deleteOptions", {}).get("preconditions", {}).get("uid")
            if code == 504:
                last_timeout[uid] = entry
            elif code < 300:
                answered.add(uid)
        elif pod.get("kind") == "Pod" and "deletionTimestamp" in pod["metadata"]:
            reasons = [each.get("reason") for each in pod["status"].get("conditions", ())]
            if "EvictionByEvictionAPI" in reasons:
                meta = pod["metadata"]
                began = _seconds(meta["deletionTimestamp"]) - meta.get("deletionGracePeriodSeconds", 0)
                evicted.setdefault(meta["uid"], began)
    # One that is cut off between marking the pod and deleting it leaves the mark to a later deletion.
    return {
        entry["auditID"]
        for uid, entry in last_timeout.items()
        if uid not in answered and evicted.get(uid, inf) < _seconds(entry["stageTimestamp"]) + LAG
    }


def _recorded_without_a_reply(entries):
    """Likewise for records: one that was never created with an answer, but was later changed."""
    first_timeout, answered, changed = {}, set(), set()
    for entry in entries:
        name, code = entry["objectRef"].get("name"), entry["responseStatus"]["code"]
        if entry["objectRef"]["resource"] == "preemptions":
            if code < 300:
                (answered if entry["verb"] == "create" else changed).add(name)
            elif (entry["verb"], code) == ("create", 504):
                first_timeout.setdefault(name, entry["auditID"])
    return {first_timeout[name] for name in (changed - answered) & first_timeout.keys()}


def _is_its_right(entry, action):
    if action == ("create", "pods", ""):
        body = entry.get("requestObject")  # none if it was cut off
        return entry["objectRef"]["namespace"] == HOME and (not body or is_holder(body))
    return action in (("patch", "pods", "status"), ("create", "pods", "eviction"))


def _replica(entry):
    return str(entry["user"].get("extra"))  # each has its own token


def _move_of(record, uid):
    return next(each for each in record["victims"] if each["uid"] == uid).get("move", {})


class Audit:
    def __init__(self, entries, node_cpu, node_gpus, budget, window, slow_spells=()):
        """A slow spell is the start, the end and the round trip of a time when the server was slow."""
        self.slow_spells = slow_spells
        self.node_cpu, self.node_gpus, self.budget, self.window = node_cpu, node_gpus, budget, window
        self.pods, self.named, self.records, self.renewals = {}, {}, defaultdict(list), []
        self.evictions, self.violations, self.moments = [], [], []
        self.record_count = self.for_gangs = self.for_devices = 0
        self.accepted, self.plans = set(), defaultdict(list)
        self._preempted = set()
        self.moves, self.detachings, self.moved = Moves(self.pods), [], Counter()
        self._orphans = set()  # evicted once their ReplicaSet was gone
        # By node, the moves planned to it: when, in which record and of which pod. And when records closed.
        self._places, self._closed = defaultdict(list), {}
        cut_off = _evicted_without_a_reply(entries) | _recorded_without_a_reply(entries)
        for entry in entries:
            reference = entry["objectRef"]
            action = (entry["verb"], reference["resource"], reference.get("subresource", ""))
            ours = entry["user"]["username"] == OPERATOR
            if ours and action[1] in ("pods", "replicasets") and not _is_its_right(entry, action):
                self.violations.append(f"the operator tried to {action}")
            if ours and detaches(entry.get("requestObject")):
                self._note_detaching(entry)
            if (entry["responseStatus"]["code"] < 300 and "dryRun" not in entry["requestURI"]) or entry[
                "auditID"
            ] in cut_off:
                self._apply(entry, action, ours, _seconds(entry["stageTimestamp"]))
        # The scheduler deleted these too, so either may be on record as the cause.
        # Likewise an orphan, whose ReplicaSet may have gone just as its move was ending.
        self.tied = self.accepted & (self._preempted | self._orphans)
        self.moved["orphaned"] = len(self._orphans)
        self._check_budget()
        for eviction in self.evictions:
            self.violations += (f"{each} (victim {eviction['uid']})" for each in self._check(**eviction))
        for detaching in self.detachings:
            self.violations += (
                f"{each} (detached {detaching['uid']})" for each in self._check_detaching(**detaching)
            )
        self.violations += self.moves.violations()

    def _note_detaching(self, entry):
        reference, asked = entry["objectRef"], _seconds(entry["requestReceivedTimestamp"])
        code = entry["responseStatus"]["code"]
        if (pod := self.named.get((reference["namespace"], reference["name"]))) and (
            code < 300 or code == 504
        ):
            self.moves.asked_to_detach(pod.uid, asked)
            self.detachings.append({"uid": pod.uid, "now": asked, "replica": _replica(entry)})

    def _apply(self, entry, action, ours, now):
        reply, reference = entry.get("responseObject", {}), entry["objectRef"]
        pod = self.named.get((reference.get("namespace"), reference.get("name")))
        replica = _replica(entry)
        asked = _seconds(entry["requestReceivedTimestamp"])
        self.moments.append(now)
        if reply.get("kind") == "Pod" and entry["verb"] != "delete":  # that reply may lack a version
            self.moves.see(reply, asked, ours)
        if action == ("create", "pods", ""):
            meta, spec = reply["metadata"], reply["spec"]
            cpu = spec["containers"][0]["resources"]["requests"]["cpu"]
            shielded = "protected" in meta.get("labels", {})
            gang = meta.get("labels", {}).get("priorityoperator.dev/group", "")
            size = int(meta.get("annotations", {}).get("priorityoperator.dev/group-size", 0))
            millis = int(cpu[:-1]) if cpu.endswith("m") else 1000 * int(cpu.replace("k", "000"))
            gpus = sum(
                int(each["resourceClaimTemplateName"].split("-")[1])
                for each in spec.get("resourceClaims", ())
                if "resourceClaimTemplateName" in each  # the noisy tenant's own claims are never allocated
            )
            owner = next((each["name"] for each in meta.get("ownerReferences", ())), "")
            identity = meta["uid"], meta["namespace"], meta.get("labels", {}), owner
            life = Life(spec["priority"], millis, gpus, shielded, now, gang, size, *identity)
            if ours:
                self.moves.holders[meta["uid"]] = meta["name"].removeprefix(HOLDER)
            self.pods[meta["uid"]] = self.named[meta["namespace"], meta["name"]] = life
        elif action == ("create", "pods", "binding") and pod:
            pod.node, pod.binding, pod.bound = entry["requestObject"]["target"]["name"], asked, now
        elif action == ("patch", "pods", "status") and pod:
            version = int(reply["metadata"]["resourceVersion"])
            pod.statuses.append((now, version, reply["status"].get("nominatedNodeName", "")))
        elif action == ("delete", "pods", "") and pod:
            pod.deleting, pod.deleted = min(pod.deleting, asked), min(pod.deleted, now)
            if entry["user"]["username"] == SCHEDULER:
                self._preempted.add(reply.get("metadata", {}).get("uid"))
            if not reply.get("metadata", {}).get("deletionGracePeriodSeconds"):
                pod.gone = min(pod.gone, now)
        elif action == ("create", "pods", "eviction") and pod:
            uid = entry["requestObject"].get("deleteOptions", {}).get("preconditions", {}).get("uid")
            is_victim = ours and uid not in self.moves.holders
            if is_victim:
                self.accepted.add(uid)
            if is_victim and uid in self.pods and self.moves.is_orphan(uid, asked):
                self._orphans.add(uid)
            elif is_victim and pod.deleted == inf:
                self.evictions.append({"uid": uid, "now": asked, "replica": replica})
            pod.deleting, pod.deleted = min(pod.deleting, asked), min(pod.deleted, now)
        elif action == ("create", "preemptions", ""):
            self.record_count += 1
            spec = entry["requestObject"]["spec"]
            self.plans[spec.get("plan")].append((now, spec))
            for victim in spec["victims"]:
                self.records[victim["uid"]].append((now, spec))
                if "move" in victim:
                    self._places[victim["move"]["toNode"]].append((now, reference["name"], victim["uid"]))
        elif action == ("patch", "preemptions", "status"):
            if reply["status"].get("outcome", "InProgress") != "InProgress":
                self._closed.setdefault(reference["name"], now)
        elif action == ("delete", "replicasets", ""):
            self.moves.set_deleted(reference["namespace"], reference["name"], asked)
        elif action == ("update", "leases", "") and reference["name"] == "priority-operator":
            holder = replica if reply["spec"].get("holderIdentity") else ""
            self.renewals.append((now, holder, reply["spec"].get("leaseDurationSeconds", LEASE_SECONDS)))

    def _record_of(self, uid, now):
        """The plan made last, not the one stored last: a withdrawn plan's record may come late."""
        ours = (spec for at, spec in self.records[uid] if at <= now and spec["by"] == "Operator")
        return max(ours, key=lambda spec: _seconds(spec["plannedAt"]), default=None)

    def _check_right(self, deed, uid, now, replica):
        """What must hold before a pod is touched at all. Returns its record."""
        renewed, holder, duration = max(
            (each for each in self.renewals if each[0] <= now), default=(0, "", 0)
        )
        if holder != replica or now - renewed > duration:
            yield f"{deed} without the Lease"
        if not (record := self._record_of(uid, now)):
            yield f"{deed} without a record"
            return None
        victim, preemptor = self.pods[uid], self.pods[record["preemptor"]["uid"]]
        may_be_equal = bool(_move_of(record, uid)) and "movable" in victim.labels
        if victim.priority >= preemptor.priority + may_be_equal:
            yield "not of lower priority"
        if victim.shielded:
            yield "a shielded pod"
        return record

    def _check_detaching(self, uid, now, replica):
        record = yield from self._check_right("detached", uid, now, replica)
        if record and _move_of(record, uid).get("order") != "ReplacementFirst":
            yield "detached, though its record tells of no such move"

    def _check_move(self, uid, move, now, recent):
        if move:
            self.moved[move["order"]] += 1
        if self.moves.is_detached(uid, now) or move.get("order") == "ReplacementFirst":
            if not self.moves.take_replacement(uid, now, self._lag(now)):
                yield "evicted before its replacement was Ready"
        elif move:
            if "movable" not in self.pods[uid].labels:
                yield "evicted first, though no policy calls it movable"
            if not self.moves.is_held(uid, move["toNode"], recent):
                yield "evicted first, though its new place was not held"

    def _check(self, uid, now, replica):
        if uid not in self.pods:
            yield "no UID precondition"
            return
        if not (record := (yield from self._check_right("evicted", uid, now, replica))):
            return
        victim, preemptor = self.pods[uid], self.pods[record["preemptor"]["uid"]]
        since = now - self._lag(now)
        recent = [since, *self.moments[bisect(self.moments, since) : bisect(self.moments, now)], now]
        self._around = [pod for pod in self.pods.values() if pod.created <= now and pod.gone >= since]
        yield from self._check_move(uid, move := _move_of(record, uid), now, recent)
        node = record["node"] if move else victim.node  # in a chain, a pod moves from another node
        held = [
            moment for moment in recent if preemptor.pending(moment) and preemptor.nominated(moment) == node
        ]
        parts = (
            [spec for at, spec in self.plans[record["plan"]] if at <= now] if record.get("plan") else [record]
        )
        planned = [self.pods[each["uid"]] for spec in parts for each in spec["victims"]]
        self.for_devices += bool(preemptor.gpus)
        if preemptor.gang:
            self.for_gangs += 1
            if len(parts) < record["members"]:
                yield "evicted without a record for each member"
            if not any(self._starts_whole(preemptor, parts, planned, each) for each in recent):
                yield "the gang could not start whole"
        if not held:
            yield "the room was not held for a Pending pod"
        elif not any(self._room(node, each, preemptor, planned, others="ahead") >= 0 for each in held):
            yield "the pod would not fit"
        elif victim.node == node:
            # A plan with moves goes on without those of its victims that it no longer needs.
            adapts = any(spec.get("moveCount") for spec in parts)
            others = [
                pod for pod in planned if pod is not victim and (pod.uid in self.accepted or not adapts)
            ]
            if all(
                self._room(node, each, preemptor, others, "all") >= self._kept(node, each) for each in recent
            ):
                yield "the victim could have been spared"

    def _kept(self, node, moment):
        """The CPU that open plans keep there for replacements."""
        return sum(
            self.pods[uid].cpu
            for at, record, uid in self._places[node]
            if at <= moment + LAG and moment < self._closed.get(record, inf)
        )

    def _lag(self, now):
        """A slow check may be 2 s older than its round trip. It and the eviction take as long to arrive."""
        return max(
            [LAG, *(2 + trip for start, end, trip in self.slow_spells if start <= now <= end + trip + LAG)]
        )

    def _starts_whole(self, member, parts, victims, moment):
        """All its members exist, each Pending one is nominated, and those of this plan fit together."""
        members = [
            pod for pod in self._around if pod.gang == member.gang and pod.created <= moment < pod.deleted
        ]
        pending = [pod for pod in members if pod.pending(moment)]
        # Members that have run for a while show that the others have finished, or were scaled away.
        under_way = any(pod.bound < moment - 30 for pod in members)
        # After half a minute without a newcomer, those that are there count as the gang.
        given_up = bool(pending) and all(pod.created < moment - 29.5 for pod in pending)
        if (len(members) < member.gang_size and not (under_way or given_up)) or not all(
            pod.nominated(moment) for pod in pending
        ):
            return False
        ours = [pod for spec in parts if (pod := self.pods[spec["preemptor"]["uid"]]).pending(moment)]
        return all(
            self._room(pod.nominated(moment), moment, pod, victims, "ahead")
            >= sum(
                each.cpu
                for each in ours
                if each is not pod and each.nominated(moment) == pod.nominated(moment)
            )
            for pod in ours
        )

    def _room(self, node, moment, preemptor, victims, others):
        """CPU left once these victims and all terminating pods are gone, and the preemptor has its share.

        It is negative too if GPUs are short. Higher pods may be given room there without a nomination,
        so "all" counts those too.
        """
        there = [preemptor]
        for pod in self._around:
            if (
                pod.node == node
                and pod.runs(moment, surely=others == "ahead")
                and not any(pod is each for each in victims)
            ):
                there.append(pod)
            elif pod is not preemptor and pod.pending(moment) and pod.priority >= preemptor.priority:
                there += [pod] * (others == "all" and pod.nominated(moment) in (node, ""))
        lacks_gpus = preemptor.gpus and sum(pod.gpus for pod in there) > self.node_gpus
        return -1 if lacks_gpus else self.node_cpu - sum(pod.cpu for pod in there)

    def _check_budget(self):
        times = defaultdict(list)
        for eviction in self.evictions:
            if record := self._record_of(eviction["uid"], eviction["now"]):
                priority, now = record["preemptor"]["priority"], eviction["now"]
                times[priority].append(now)
                same = [each for each in times[priority] if each > now - self.window + 1]
                if len(same) > self.budget:
                    self.violations.append(f"{len(same)} evictions in one window")
