"""Who belongs to a Pending pod's group: which members run, which wait, and which are yet to come."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from priority_operator.model.arrays import Ints
from priority_operator.model.groups import SIZE_LIMIT, Group, domain_size, gang_size
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Refusal, refuse
from priority_operator.planner.reasons import Reason

TIMESTAMP_ROUNDING = 1.0  # Kubernetes rounds timestamps down to the second

# Seconds without a new member, after which we go on with those that are there. A controller makes a gang's
# pods within milliseconds of each other, so a short pause ends a group of unknown size.
_SHORT_QUIET = 2.0
# Where a known size is not reached, it pays to outlast a Job controller's first back-offs, of 10 and 20
# seconds. After that the missing pods have probably succeeded, or wait for these to run.
_LONG_QUIET = 30.0
# Seconds from the first arrival, for a group that is never quiet: twice what a controller needs to make
# the largest gang, at its default of 20 requests a second.
_LONGEST_WAIT = 2 * SIZE_LIMIT / 20


def pending_members(draft: Draft, pod: Pod) -> list[Pod]:
    """The others of its gang that are in the scheduler's queue, whatever their class."""
    gang = pod.template.lifecycle.gang
    members = draft.cluster.pending_gangs.get(gang.key, {}).values() if gang else ()
    return [each for each in members if each.uid != pod.uid]


def is_optional(pod: Pod) -> bool:
    """Whether its gang is elastic, and can run without it."""
    gang = pod.template.lifecycle.gang
    return gang is not None and gang.optional


def _running_members(draft: Draft, gang: Group) -> Ints:
    """By template, how many of the gang's pods run and stay."""
    rows = draft.rows_of(draft.templates.groups == draft.templates.units.numbers.get(gang.key, -1))
    return np.bincount(draft.running.template[rows], minlength=len(draft.templates))


def short_of_minimum(draft: Draft, pod: Pod, getting_room: Iterable[Pod]) -> int:
    """How many members its elastic gang lacks, beside those that run and these. Negative if it has more."""
    gang = pod.template.lifecycle.gang
    if not gang:
        return 0
    counted = draft.templates.column("has a minimum", lambda each: _minimum(each) > 0, intrinsic=True)
    running = int(_running_members(draft, gang)[counted].sum())
    minimum = max(_minimum(each.template) for each in (pod, *pending_members(draft, pod)))
    return minimum - running - sum(_minimum(each.template) > 0 for each in getting_room)


def _minimum(template: Template) -> int:
    """0 for a member that does not count towards one, such as a launcher."""
    gang = template.lifecycle.gang
    return max(gang.minimum, gang.quorum) if gang and gang.minimum else 0


def unborn_followers(draft: Draft, pod: Pod) -> int:
    """How many pods will be made once this leader is bound, and must then fit in its topology domain."""
    lifecycle = pod.template.lifecycle
    gang = lifecycle.gang
    if not (gang and gang.goes_first and gang.exclusive_topology):
        return 0

    def count_pods() -> Counter[str]:
        running = draft.running
        members = draft.templates.groups == draft.templates.units.numbers.get(gang.key, -1)
        bound = map(running.pod, np.flatnonzero(running.used & members[running.template]).tolist())
        pods = (pod, *pending_members(draft, pod), *bound)
        return Counter(each.template.lifecycle.job for each in pods if not each.deadline)

    # Each Job of a JobSet has a domain of its own. Once any follower exists, the domain is chosen.
    alone = draft.memo(("pods by Job", gang.key), count_pods)[lifecycle.job] == 1
    return max(0, domain_size(draft.cluster.jobs, lifecycle) - 1) if alone else 0


def why_not_yet(draft: Draft, pod: Pod, *, skip_short_wait: bool = False) -> Refusal | None:
    """Why its gang cannot be planned for as it is now: it is too large, or members are still arriving."""
    cluster, lifecycle = draft.cluster, pod.template.lifecycle
    gang = lifecycle.gang
    assert gang
    pending = [pod, *pending_members(draft, pod)]
    size = gang_size(cluster.jobs, lifecycle)
    waiting = len(pending) + sum(unborn_followers(draft, each) for each in pending)
    if max(size, waiting) > SIZE_LIMIT:
        return too_large()
    present = waiting + int(_running_members(draft, gang).sum())
    if lacks_quorum(draft, pod):  # evictions could not help, so this one wait has no end
        return refuse(Reason.GroupIncomplete, f"its PodGroup needs {gang.quorum:,} pods")
    if 0 < size <= present:
        return None

    needed = gang.minimum or size
    job = cluster.jobs.get(lifecycle.job.replace("/Job/", "/", 1))
    # The view does not hold pods that have succeeded, but these two show that absent members are such.
    others_finished = gang.released_whole or bool(job and job.working_since)
    quiet = _LONG_QUIET if present < needed and not others_finished else _SHORT_QUIET
    arrivals = [
        max(each.started + TIMESTAMP_ROUNDING, cluster.ungated_at.get(each.uid, 0)) for each in pending
    ]
    until = min(max(arrivals) + quiet, min(arrivals) + _LONGEST_WAIT)
    if draft.now >= until or (skip_short_wait and quiet == _SHORT_QUIET):
        return None
    detail = f"it is to have {needed:,} pods" if present < needed else ""
    return refuse(Reason.GroupIncomplete, detail, until=until)


def lacks_quorum(draft: Draft, pod: Pod) -> bool:
    """Whether its PodGroup has too few pods for the scheduler to bind any."""
    gang = pod.template.lifecycle.gang
    if not (gang and gang.quorum):
        return False
    return 1 + len(pending_members(draft, pod)) + int(_running_members(draft, gang).sum()) < gang.quorum


def too_large() -> Refusal:
    return refuse(Reason.GroupTooLarge, f"the limit is {SIZE_LIMIT:,} pods")


def leader_without_room(draft: Draft, pod: Pod) -> Pod | None:
    """The leader that this pod follows, if that is Pending and no room is held for it."""
    group = pod.template.lifecycle.group
    if not group or not group.leader_key or group.role == "leader":
        return None
    leaders = _pending_under_leaders(draft).get((group.leader_key, True), ())
    return next((each for each in leaders if not draft.holds_room(each)), None)


def pending_followers(draft: Draft, leader: Pod) -> list[Pod]:
    group = leader.template.lifecycle.group
    assert group
    return _pending_under_leaders(draft).get((group.key, False), [])


def _pending_under_leaders(draft: Draft) -> dict[tuple[str, bool], list[Pod]]:
    """By the key of a group with a leader, and by whether the pod is that leader."""

    def compute() -> dict[tuple[str, bool], list[Pod]]:
        found = defaultdict[tuple[str, bool], list[Pod]](list)
        for template, pods in draft.cluster.pending.items():
            if (group := template.lifecycle.group) and group.leader_key:
                found[group.leader_key, group.role == "leader"] += pods.values()
        return found

    return draft.memo("pending under leaders", compute)
