"""For each observed class, what the scheduler did beside what adopting the class would have done."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from priority_operator.analysis.history.totals import Loss, total
from priority_operator.policy.record import Preemption, ShadowRecord


class Outcome(msgspec.Struct, rename="camel"):
    victims: int  # evicted, and not moved
    moved: int
    lost_work: float
    pdbs_broken: int
    left_waiting: int
    delayed: int = 0  # pods that get room, but later than from the scheduler
    longest_delay_seconds: float = 0


class Comparison(msgspec.Struct, rename="camel"):
    class_name: str
    scheduler: Outcome
    adopted: Outcome
    moves_first: Outcome
    # By reason, the pods that the scheduler found room for, and that adoption would have left waiting.
    held_back: dict[str, int]
    not_compared: int  # of the scheduler's preemptions, for want of a shadow plan


def comparisons(records: Iterable[Preemption]) -> list[Comparison]:
    """The highest class first. Each answers for the victims of its own pods, in whatever namespace."""
    by_class = defaultdict[str, list[Preemption]](list)
    for record in sorted(records, key=lambda each: (-each.spec.preemptor.priority, each.time)):
        by_class[record.spec.preemptor.priority_class_name].append(record)
    return [_compare(name, each) for name, each in by_class.items() if any(one.is_shadow for one in each)]


def shadow_plans(records: Iterable[Preemption]) -> dict[str, Preemption]:
    """By the pod's UID, the one that counts. A pod may have waited before it got room."""
    shadows = sorted((each for each in records if each.is_shadow), key=lambda each: each.spec.planned_at)
    return {each.spec.preemptor.uid: each for each in shadows}


def _compare(class_name: str, records: list[Preemption]) -> Comparison:
    plans = shadow_plans(records)
    theirs = [each for each in records if each.spec.by == "Scheduler"]
    compared = [each for each in theirs if each.spec.preemptor.uid in plans or each.spec.for_replacement]
    served = {each.spec.preemptor.uid for each in compared}
    unserved = {uid for uid, each in plans.items() if _details(each).scheduler_waits} - served
    waiting = {uid: each for uid, each in plans.items() if not each.spec.node}
    held_back = Counter(_details(each).waits_for for uid, each in waiting.items() if uid not in unserved)

    # A delay costs nothing where the scheduler would have left the pod waiting, or has no such pod.
    in_a_race = [each for uid, each in plans.items() if uid not in unserved and not each.spec.for_replacement]
    delays = [_details(each).delay_seconds for each in in_a_race]
    adopted = _outcome(plans.values(), len(waiting), delays)
    first_delays = [(_details(each).moves_first or _details(each)).delay_seconds for each in in_a_race]
    moves_first = _outcome(plans.values(), len(waiting), first_delays)
    for spec in (each.spec for each in plans.values()):
        if other := spec.shadow and spec.shadow.moves_first:
            moves_first.victims += other.victim_count - other.move_count - spec.victim_count + spec.move_count
            moves_first.moved += other.move_count - spec.move_count
            moves_first.lost_work = max(0, round(moves_first.lost_work + other.lost_work - spec.lost_work, 6))
    return Comparison(
        class_name,
        _outcome(compared, len(unserved), []),
        adopted,
        moves_first,
        dict(held_back.most_common()),
        len(theirs) - len(compared),
    )


def _details(record: Preemption) -> ShadowRecord:
    return record.spec.shadow or ShadowRecord()


def _outcome(records: Iterable[Preemption], left_waiting: int, delays: list[float]) -> Outcome:
    cost = total([Loss(record, victim) for record in records for victim in record.casualties])
    delayed = sum(each > 0 for each in delays)
    return Outcome(
        cost.victims,
        cost.moved,
        cost.lost_work,
        cost.pdbs_broken,
        left_waiting,
        delayed,
        max(delays, default=0),
    )
