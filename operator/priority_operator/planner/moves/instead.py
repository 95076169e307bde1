"""When a plan with moves replaces what evictions alone would give."""

from priority_operator.planner.cost.damage import damage
from priority_operator.planner.cost.plans import Harm, harm_of
from priority_operator.planner.draft import Draft
from priority_operator.planner.moves.movers import may_have_movers
from priority_operator.planner.plan import SOON, Demand, Plan, Refusal
from priority_operator.planner.room import find_room
from priority_operator.planner.search.scope import MoveTime, Scope
from priority_operator.planner.shared_victims import spare_victims_of_lower_plans
from priority_operator.planner.shields.victim_info import DAEMON_RANK, victim_infos
from priority_operator.policy.terms import moves_for

# Seconds that moves may add to a pod's wait where evictions would do, over all the plans made for it.
MOST_ADDED_WAIT = 120.0


def moves_when_blocked(draft: Draft, demand: Demand, refusal: Refusal) -> Plan | Refusal:
    """No plan exists without moves, so they may take as long as they need."""
    if not _may_move(draft, demand):
        return refusal
    plan = find_room(draft, demand, Scope(moves=MoveTime()))
    return plan if isinstance(plan, Plan) and plan.moves else refusal


def moves_if_gentler(draft: Draft, demand: Demand, plan: Plan) -> Plan:
    """Takes a plan without moves, and gives one with moves where the policies prefer that."""
    if not (plan.victims or plan.max_wait > SOON) or not _may_move(draft, demand):
        return plan
    first = moves_for(draft.cluster, demand.pods) == "First"
    if not plan.victims:  # it waits long for a terminating pod
        if not (first or plan.instead_of):
            return plan
        faster = find_room(draft, demand, Scope(moves=MoveTime(free_within=plan.max_wait)))
        only_moves = isinstance(faster, Plan) and faster.moves and (plan.instead_of or not faster.lost_work)
        return faster if isinstance(faster, Plan) and only_moves and faster.max_wait < plan.max_wait else plan
    if not (
        any(not each.placeholder for each in plan.victims) if first else _takes_a_last_resort(draft, plan)
    ):
        return plan
    since = min(draft.unseen.moving_since(pod) or draft.now for pod in demand.pods)
    if (seconds := MOST_ADDED_WAIT - (draft.now - since)) <= 0:
        return plan
    slowest = max(each.gone_after for each in plan.victims)
    other = find_room(draft, demand, Scope(moves=MoveTime(seconds, seconds + slowest)))
    if isinstance(other, Refusal) or not other.moves:
        return plan
    (rank, cost, _), (other_rank, other_cost, _) = _harm(draft, plan), _harm(draft, other)
    # A pod that is evicted first loses work too, and that may be more than the victims would.
    is_gentler = other_cost <= cost or (other_rank < rank and all(each.starts_first for each in other.moves))
    return other.within(seconds) if is_gentler and other_rank <= rank else plan


def _may_move(draft: Draft, demand: Demand) -> bool:
    return may_have_movers(draft.cluster) and moves_for(draft.cluster, demand.pods) != "Never"


def _takes_a_last_resort(draft: Draft, plan: Plan) -> bool:
    """A service's last Ready replica, or a DaemonSet's pod."""
    rows = [draft.running.rows[each.pod.uid] for each in plan.victims]
    if DAEMON_RANK in map(victim_infos(draft).rank_at, rows):
        return True
    with draft.trial():
        spare_victims_of_lower_plans(draft, plan.priority)
        return damage(draft).takes_a_service_down(rows)


def _harm(draft: Draft, plan: Plan) -> Harm:
    with draft.trial():
        spare_victims_of_lower_plans(draft, plan.priority)
        return harm_of(draft, plan.victims)
