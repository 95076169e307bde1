"""What Kopf's handlers have brought to the operator's attention.

Kopf and the cache watch separately, so either may be ahead. Observers hear of a notice only together with
the cache's own copy of the object, which is what they decide on.

Kopf hands over pods one by one, so a pod could wait behind thousands from another namespace. While Kopf is
busy, pods are therefore taken straight from the cache.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any

from priority_operator.client.api import ApiError
from priority_operator.client.cache import Cache
from priority_operator.model.pods import Pod
from priority_operator.model.store import Store
from priority_operator.policy.cluster import Cluster

# Seconds between checks that the cache has a change of which Kopf told. The pause doubles while it has not.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 2.0
_BUSY_FOR = 1.0  # seconds after a notice of a pod, during which Kopf may have more in its queue


@dataclass
class Topic:
    observers: list[Callable[[Any, Any], None]] = field(default_factory=list)

    def publish(self, news: object) -> None:
        for observer in self.observers:
            observer(None, news)


class Notices:
    def __init__(self, cluster: Cluster, cache: Cache) -> None:
        self._cluster, self._cache = cluster, cache
        self.pods, self.rules = Topic(), Topic()
        self._pending: dict[str, str] = {}  # keys by UID
        self._busy_until = -inf
        self._changed_kinds: set[str] = set()
        self._has_changes = asyncio.Event()
        cluster.pods.observers.append(self._forget_if_placed)

    def pod_is_pending(self, uid: str, key: str) -> None:
        pod = self._cluster.pods.get(key)
        if uid not in self._pending and not (pod and pod.uid == uid and pod.node):
            self._pending[uid] = key
            if pod and pod.uid == uid:
                self.pods.publish(pod)
        was_busy, self._busy_until = self._kopf_is_busy, time.monotonic() + _BUSY_FOR
        for each in () if was_busy else self._not_told_yet():
            self.pods.publish(each)

    @property
    def _kopf_is_busy(self) -> bool:
        return time.monotonic() < self._busy_until

    def _not_told_yet(self) -> list[Pod]:
        queued = (pod for pods in self._cluster.pending.values() for pod in pods.values())
        return [pod for pod in queued if pod.uid not in self._pending and not pod.nominated]

    def pod_is_not_pending(self, uid: str) -> None:
        self._pending.pop(uid, None)

    def _forget_if_placed(self, old: Pod | None, new: Pod | None) -> None:
        """Kopf never hears of a deletion during a gap in its watch."""
        if old and old.waiting and not (new and new.uid == old.uid and new.waiting):
            self.pod_is_not_pending(old.uid)

    def knows(self, pod: Pod) -> bool:
        """Nominated pods count as known, because their events are kept from Kopf to save CPU."""
        return pod.uid in self._pending or bool(pod.nominated) or self._kopf_is_busy

    def pending_pods(self) -> list[Pod]:
        pods = [
            pod
            for uid, key in self._pending.items()
            if (pod := self._cluster.pods.get(key)) and pod.uid == uid
        ]
        return [
            *pods,
            *self._cluster.nominated.values(),
            *(self._not_told_yet() if self._kopf_is_busy else ()),
        ]

    def rule_changed(self, store: Store[Any]) -> None:
        """Of a class or a policy."""
        self._changed_kinds.add(store.kind.name)
        self._has_changes.set()

    async def run(self) -> None:
        published: dict[str, dict[str, Any]] = {}
        pause = _FIRST_PAUSE
        while await self._has_changes.wait():
            self._has_changes.clear()
            await self._cache.fresh.wait()
            for kind in sorted(self._changed_kinds):
                self._changed_kinds.remove(kind)
                store, current = self._cluster.stores[kind], False
                with suppress(ApiError):
                    current = await self._cache.has_all(store)
                if not current:
                    self.rule_changed(store)
                if published.get(kind) != store:  # stores leave statuses out, so a status write ends here
                    published[kind] = dict(store)
                    self.rules.publish(store)
            pause = min(_LONGEST_PAUSE, 2 * pause) if self._changed_kinds else _FIRST_PAUSE
            await asyncio.sleep(pause)
