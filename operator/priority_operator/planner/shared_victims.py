"""Who evicts a pod that two plans name, and who answers for it.

A victim belongs to the plan that named it first. Only a plan of higher priority may name it again, and
only while it still runs. The higher plan must do so: once its room is taken, the lower plan ends without
evicting anything. Whichever plan then evicts the pod answers for it, and the other one does not.
"""

from collections.abc import Iterable

from priority_operator.planner.draft import Draft
from priority_operator.policy.record import Preemption


def _may_take_over(priority: int, earlier_priority: int) -> bool:
    return priority > earlier_priority


def spare_victims_of_lower_plans(draft: Draft, priority: int) -> None:
    """For planning: the victims that a plan of this priority may take over count as running."""
    lower = [each for plan in draft.plans if _may_take_over(priority, plan.priority) for each in plan.victims]
    if rows := set(draft.still_running(lower)):
        others = (plan for plan in draft.plans if not _may_take_over(priority, plan.priority))
        for row in rows.difference(draft.still_running(each for plan in others for each in plan.victims)):
            draft.spare(row)


def evicted_by_another_plan(draft: Draft, uids: Iterable[str]) -> bool:
    """For the review: whether any victim that a plan has yet to evict is evicted, ahead of the view."""
    return any(uid in draft.unseen.evicted for uid in uids)


def victims_of_other_plans(ours: Preemption, records: Iterable[Preemption]) -> set[str]:
    """For a plan that is resumed from its record: the UIDs of the pods that it cannot have evicted."""
    uids: set[str] = set()
    for other in records:
        later = not other.observed and other.spec.planned_at > ours.spec.planned_at
        higher = _may_take_over(other.spec.preemptor.priority, ours.spec.preemptor.priority)
        # A later plan names only pods that it saw running, so we had not evicted those. But a higher plan
        # may have named one just as we evicted it: once it is done evicting, its record says who did.
        if later and (other.evicting or not higher):
            uids.update(victim.uid for victim in other.spec.victims)
        else:
            uids.update(other.status.evicted)
    return uids
