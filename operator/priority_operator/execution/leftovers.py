"""What moves leave in the cluster that no run looks after.

A run only ever detaches pods and holds places. Whatever no live run claims is put right from here, so a plan
that ends, a crash and a lost record all take the same way.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from priority_operator.execution.nominations import pod_group_holds
from priority_operator.execution.recovery import recorded_victim
from priority_operator.execution.replacements import Followed, Replacements
from priority_operator.execution.run import Run, VictimState
from priority_operator.model.pods import Pod
from priority_operator.planner.devices.needs import uses_devices
from priority_operator.policy.cluster import Cluster

_ROUNDING = 1.0  # seconds; pods' creation times are rounded down


class Reattach(NamedTuple):
    pod: Pod


class HandOver(NamedTuple):
    """Nominates a replacement to the place that was kept for it."""

    pod: Pod
    node: str


class RemoveHolder(NamedTuple):
    pod: Pod


type Chore = Reattach | HandOver | RemoveHolder


def chores(cluster: Cluster, runs: Collection[Run], replacements: Replacements) -> Iterator[Chore]:
    moves = [(run, each.pod.uid, run.victims[each.pod.uid]) for run in runs for each in run.plan.moves]
    claimed = {
        uid
        for run, uid, state in moves
        if (state is VictimState.Sent and uid in run.sent)
        or (state is VictimState.Planned and not run.ending)
    }
    # The answer to an eviction often comes before the watch shows it.
    left_alone = claimed | {uid for _, uid, state in moves if state is VictimState.Evicted}
    yield from (Reattach(pod) for uid, pod in cluster.detached.items() if uid not in left_alone)
    for uid, followed in replacements.moves.items():
        pod, move = followed.pod, followed.victim.move
        if not (pod and move and pod.queued) or followed.lost or pod.nominated:
            continue
        if (holder := cluster.place_holders.get(uid)) and holder.nominated:
            yield HandOver(pod, holder.nominated)
        # Left to itself, the scheduler may keep choosing devices that are held for another pod.
        elif uid in claimed and uses_devices(cluster, pod.template):
            yield HandOver(pod, move.node)
    if cluster.place_holders:
        claimed |= {each.pod.uid for run in runs if not run.ending for each in pod_group_holds(run.plan)}
    for uid, holder in cluster.place_holders.items():
        if not _is_needed(replacements.moves.get(uid), uid in claimed):
            yield RemoveHolder(holder)


def _is_needed(followed: Followed | None, claimed: bool) -> bool:
    """A place holder is, from when its move is planned until the replacement has a node or a nomination."""
    return not (followed.pod and followed.pod.placed) if followed else claimed


def resume_holds(cluster: Cluster, replacements: Replacements, now: float) -> None:
    """For a new leader: follows the pods that were evicted first, and whose places are still held."""
    records = cluster.ledger.records.values() if cluster.place_holders else ()
    for record in sorted(records, key=lambda each: each.spec.planned_at):
        for each in record.spec.victims:
            holder, pod = cluster.place_holders.get(each.uid), cluster.current(each)
            if holder and each.move and not each.starts_first and not (pod and pod.runs):
                followed = replacements.expect(
                    recorded_victim(cluster, each, record.spec.node), holder.started
                )
                replacements.let_go(followed, True, now)
    if holders := [cluster.place_holders[uid] for uid in replacements.moves]:
        since = min(each.started for each in holders) - _ROUNDING
        for pod in [each for each in cluster.pods.values() if each.started >= since and not each.deadline]:
            replacements.pod_changed(None, pod, now)
