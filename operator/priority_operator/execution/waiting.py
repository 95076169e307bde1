"""Why a Pending pod is said to wait, and since when."""

from dataclasses import dataclass

from priority_operator.execution.queue import FREE_RETRIES, Entry
from priority_operator.execution.run import Run
from priority_operator.model.pods import Pod
from priority_operator.planner.reasons import Reason
from priority_operator.policy.record import workload_names

_ON_ITS_WAY = (Reason.Terminating, Reason.Moving)
# Seconds without a waiting pod, after which a workload's wait is over. A queue may back off for minutes
# before it makes the pod again.
_LONGEST_GAP = 600.0


def waiting_reason(entry: Entry, run: Run | None) -> Reason | None:
    if not entry.waits:
        return None
    if run is None:
        return entry.refusal.reason if entry.refusal else entry.ending
    if entry.failed_plans > FREE_RETRIES and run.evicting:
        return entry.ending  # otherwise each new plan would hide that all of them fall through
    if run.evicting and run.plan.moves:
        return Reason.Moving
    return run.plan.instead_of or (Reason.AlreadyFits if run.plan.fits_now else Reason.Terminating)


@dataclass(slots=True)
class _Wait:
    since: float
    seen_at: float


class WorkloadWaits:
    """Counts a wait by workload, so that making a pod again does not hide it."""

    def __init__(self) -> None:
        self._waits: dict[tuple[str, str], _Wait] = {}

    def alerted_seconds(self, entry: Entry, reason: Reason, since: float, now: float) -> float | None:
        """Notes that a pod has waited since then, and gives its workload's wait. None if not alerted."""
        if not reason.alerted:
            entry.hopeless_at = now
            return None
        if reason in _ON_ITS_WAY:  # room that comes at last, after a long wait for capacity, is no bad news
            since = max(since, entry.hopeless_at)
        wait = self._waits.setdefault(_workload(entry.pod), _Wait(since, now))
        wait.since, wait.seen_at = min(wait.since, since), now
        return now - wait.since

    def bound(self, pod: Pod) -> None:
        """From here on, only the waits of the workload's pods that are still Pending count."""
        if self._waits:
            self._waits.pop(_workload(pod), None)

    def forget_old(self, now: float) -> None:
        self._waits = {key: each for key, each in self._waits.items() if each.seen_at > now - _LONGEST_GAP}


def _workload(pod: Pod) -> tuple[str, str]:
    """Its group, if it has one, since a queue may give each new pod a name of its own."""
    return pod.namespace, workload_names(pod)[-1]
