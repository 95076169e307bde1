"""What whole plans cost, so that one way of making room can be weighed against another."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import NamedTuple

from priority_operator.model.pods import Pod
from priority_operator.planner.cost.damage import MOVE_COST, SLOW_AFTER, damage
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Victim
from priority_operator.planner.shields.victim_info import victim_infos


class Harm(NamedTuple):
    rank: float  # the highest among the victims that are not moved
    loss: float  # the damage to all the victims that lose anything, without the wait
    moves: float  # the cost of the others


def harm_of(draft: Draft, victims: Sequence[Victim]) -> Harm:
    row_of = draft.running.rows
    ranks = (victim_infos(draft).rank_at(row_of[each.pod.uid]) for each in victims if not each.move)
    rows = [row_of[each.pod.uid] for each in victims if not each.starts_first]
    loss = damage(draft).of_victims(rows) if rows else 0
    return Harm(max(ranks, default=-inf), loss, MOVE_COST * (len(victims) - len(rows)))


def waited(draft: Draft, pods: Iterable[Pod]) -> float:
    """Seconds since the scheduler first found no node for one of these."""
    return draft.now - min((pod.waiting and pod.waiting.since) or draft.now for pod in pods)


def longest_priced_wait(draft: Draft, pods: Iterable[Pod]) -> float:
    """Seconds. Most pods stop long before a long grace period ends, so no more than this is expected.

    It grows once the preemptor has waited longer. So even a wait that spares much work comes to an end.
    """
    return max(SLOW_AFTER, waited(draft, pods))
