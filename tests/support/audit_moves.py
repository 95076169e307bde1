"""What the audit log shows of moves, for `audit.py`. It too shares no code with the operator."""

from collections import defaultdict
from math import inf

HOME, HOLDER = "priority-operator", "place-of-"
HASH, MOVING = "pod-template-hash", ".moving"


def is_holder(manifest):
    meta = manifest.get("metadata", {})
    return meta.get("name", "").startswith(HOLDER) and bool(manifest["spec"].get("schedulingGates"))


def detaches(patch):
    return isinstance(patch, list) and any(
        step["op"] != "test" and str(step.get("value")).endswith(MOVING) for step in patch
    )


class Moves:
    """`pods` has each pod's `Life`, by UID."""

    def __init__(self, pods):
        self._pods = pods
        self.holders = {}  # by their own UID: that of the pod whose place they hold
        self.relabelled = set()  # the pods of which more changed than the one label
        self._states = defaultdict(dict)  # by UID and version: when it was seen, and whether detached
        self._ready = {}  # by UID: when its kubelet first said so
        self._detachings = defaultdict(list)  # by UID: when the operator asked
        self._deleted_sets = defaultdict(list)  # by namespace and name: when
        self._taken = set()  # the replacements that have made up for a pod

    def see(self, pod, asked, ours):
        """Takes a pod as any reply shows it."""
        meta = pod["metadata"]
        if not (life := self._pods.get(meta["uid"])):
            return
        labels = meta.get("labels", {})
        detached = HASH in life.labels and labels == life.labels | {HASH: life.labels[HASH] + MOVING}
        if ours and not detached and labels != life.labels:
            self.relabelled.add(meta["uid"])
        self._states[meta["uid"]].setdefault(int(meta["resourceVersion"]), (asked, detached))
        if any(
            (each["type"], each["status"]) == ("Ready", "True")
            for each in pod["status"].get("conditions", ())
        ):
            self._ready.setdefault(meta["uid"], asked)

    def asked_to_detach(self, uid, asked):
        self._detachings[uid].append(asked)

    def set_deleted(self, namespace, name, asked):
        self._deleted_sets[namespace, name].append(asked)

    def is_detached(self, uid, moment=inf):
        states = [(version, state) for version, (at, state) in self._states[uid].items() if at <= moment]
        return max(states, default=(0, False))[1]

    def is_orphan(self, uid, now):
        """It was detached, so the deletion of its ReplicaSet passed it by."""
        life = self._pods[uid]
        was_detached = any(state for at, state in self._states[uid].values() if at <= now)
        deletions = self._deleted_sets[life.namespace, life.owner]
        return was_detached and any(life.created <= at <= now for at in deletions)

    def take_replacement(self, uid, now, lag):
        """Whether a new pod of its Deployment is Ready, and has not stood in for another already."""
        old, since = self._pods[uid], max((at for at in self._detachings[uid] if at <= now), default=inf)
        for other, new in self._pods.items():  # the oldest first
            alike = (new.namespace, new.labels.get("app")) == (old.namespace, old.labels.get("app"))
            ready = since - lag <= self._ready.get(other, inf) <= now and now - lag < new.deleted
            if alike and ready and new.created > max(old.created, since - lag) and other not in self._taken:
                self._taken.add(other)
                return True
        return False

    def is_held(self, uid, node, moments):
        holders = [self._pods[holder] for holder, moved in self.holders.items() if moved == uid]
        return any(
            each.created <= moment < each.deleted and each.nominated(moment) == node
            for each in holders
            for moment in moments
        )

    def violations(self):
        """Those that show at the end of the log."""
        yield from (f"the operator changed other labels of pod {uid}" for uid in self.relabelled)
        for uid, life in self._pods.items():
            if life.deleted == inf and self.is_detached(uid):
                yield f"pod {uid} is left detached"
            if uid in self.holders and life.node:
                yield f"a place holder was bound: {uid}"
            elif uid in self.holders and life.deleted == inf:
                yield f"a place holder is left: {uid}"
