"""Notes in a record that its room was needed only for minutes, so that its evictions gained little."""

import asyncio
import time
from datetime import UTC, datetime

from priority_operator.controller.reporting.record_keeper import RecordKeeper
from priority_operator.controller.waking import observing
from priority_operator.model.pods import Pod
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.record import Preemption

SHORT_STAY = 600.0  # seconds; about what an autoscaler needs for a node, which would have spared the victims
_DEPARTURES_KEPT = 60.0  # seconds; longer than a record takes to be written
_CHECK_EVERY = 1.0  # seconds


class ShortStays:
    def __init__(self, cluster: Cluster, records: RecordKeeper) -> None:
        self._cluster, self._records = cluster, records
        self._recent: dict[str, Preemption] = {}
        self._departures: dict[str, tuple[float, Pod]] = {}  # by UID, and the latest by Deployment

    async def run(self) -> None:
        for record in self._cluster.preemptions.values():
            self._record_changed(None, record)
        with (
            observing(self._pod_changed, self._cluster.pods),
            observing(self._record_changed, self._cluster.preemptions),
        ):
            while True:
                await asyncio.sleep(_CHECK_EVERY)
                self._check(time.time())

    def _record_changed(self, old: Preemption | None, new: Preemption | None) -> None:
        """Waits until the outcome is stored, because a later write of the outcome would erase the note."""
        if new and new.bound and new.casualties and not new.status.room_needed_until:
            self._recent[new.name] = new
        elif old:
            self._recent.pop(old.name, None)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.runs and not (new and new.uid == old.uid and new.runs):
            departure = self._departures[old.uid] = time.time(), old
            if old.workload.startswith("Deployment/") and not (new or old).disruption:
                self._departures[old.template.lifecycle.workload] = departure

    def _check(self, now: float) -> None:
        for name, record in list(self._recent.items()):
            if now > record.ended_at + SHORT_STAY:
                del self._recent[name]
            elif until := self._needed_until(record):
                del self._recent[name]
                self._records.save(record.with_status(room_needed_until=datetime.fromtimestamp(until, UTC)))
        self._departures = {
            key: each for key, each in self._departures.items() if each[0] > now - _DEPARTURES_KEPT
        }

    def _needed_until(self, record: Preemption) -> float:
        """A rollout's surge pod stays, and gives the room back when the pod that it replaces goes."""
        if own := self._departures.get(record.spec.preemptor.uid):
            return own[0]
        pod = self._cluster.current(record.spec.preemptor)
        if pod and (departure := self._departures.get(pod.template.lifecycle.workload)):
            at, sibling = departure
            if sibling.owner != pod.owner and sibling.started <= pod.started <= at:
                return at
        return 0
