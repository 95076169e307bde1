"""The search for victims, where some of them may be moved.

Moves rank below every eviction, so they are tried alone first, then in chains, and then together with
victims of each rank. The search is the usual one. It supposes that every mover has a place; those that it
picks are then placed in earnest, and one that finds no place stays or becomes a plain victim.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from priority_operator.model.arrays import Floats, Ints, Mask
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.cost.damage import MOVE_COST
from priority_operator.planner.cost.replacements import ReplacementRoom
from priority_operator.planner.draft import Draft
from priority_operator.planner.moves.movers import Movers, movers_for, start_up_seconds
from priority_operator.planner.moves.places import Placed, Places, awaiting_victims
from priority_operator.planner.plan import Assignment, Victim
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.search.nodes import Found, NodeSearch
from priority_operator.planner.search.options import Amounts, Option
from priority_operator.planner.search.pricing import Pricing, Tag
from priority_operator.planner.search.scope import Scope
from priority_operator.planner.shields.victim_info import victim_infos

LONGEST_CHAIN = 3  # moves, each into the room of the next
_MOVE_RANK = -(2**32)  # below any priority
# Limits on one pass, so that a cluster with no room to move into is given up on in tens of milliseconds.
_MOST_PLACINGS = 24  # sets of movers that are placed in earnest; about a millisecond each at 1,000 nodes
_MOST_CHAINS = 6  # searches for a mover's own room, each as dear as a decision


@dataclass
class _Effort:
    placings: int = _MOST_PLACINGS
    chains: int = _MOST_CHAINS


@dataclass
class _Pass:
    """What one search may use. The searches for its chains share all of this."""

    movers: Movers
    may_fit: Mask  # by row: whether the replacement may have a place without any further move
    victim_rank: int  # at which a pod that is evicted first competes with plain victims
    effort: _Effort


def cheapest_with_moves(
    draft: Draft, pod: Pod, fit: Fit, scope: Scope, tiers: list[tuple[int, Ints]]
) -> Found | None:
    """`tiers` has each rank of the plain victims, with the rows up to it. None if no pod can be moved."""
    assert scope.moves
    running, movers = draft.running, movers_for(draft, pod.template, fit)
    if not movers.either.any():
        return None
    graces = victim_infos(draft).grace
    movers = Movers(
        movers.started_first & scope.moves.allows(start_up_seconds(draft), graces)[running.template],
        movers.evicted_first & scope.moves.allows(0, graces)[running.template],
    )
    movable = np.bincount(running.template[movers.either], minlength=len(draft.templates)) > 0
    may_fit = ReplacementRoom(draft, movable).may_fit[running.template] & movers.either
    if not may_fit.any():
        return None
    off_limits = awaiting_victims(draft)
    tiers = tiers or [(_MOVE_RANK + 1, np.zeros(0, np.int64))]
    for top_rank, victims, usable, links in _passes(movers, tiers):
        each = _Pass(usable, may_fit, tiers[0][0], _Effort())
        if found := _MoveSearch(draft, pod, fit, scope, each, victims, links, off_limits).run(top_rank):
            return found
    return None


def _passes(movers: Movers, tiers: list[tuple[int, Ints]]) -> Iterator[tuple[int, Ints, Movers, int]]:
    """From the least harm to the most: the top rank, the plain victims, the movers and the longest chain."""
    harmless = movers._replace(evicted_first=np.zeros_like(movers.evicted_first))
    for links in (1, LONGEST_CHAIN):
        yield _MOVE_RANK, np.zeros(0, np.int64), harmless, links
    for rank, victims in tiers:
        yield rank, victims, movers, 1
    if len(victims) or movers.evicted_first.any():
        yield rank, victims, movers, LONGEST_CHAIN


class _MoveSearch(NodeSearch):
    def __init__(
        self,
        draft: Draft,
        pod: Pod,
        fit: Fit,
        scope: Scope,
        shared: _Pass,
        victims: Ints,
        links: int,
        off_limits: Mask,
    ) -> None:
        super().__init__(draft, pod, fit, scope)
        assert scope.moves
        self._pass, self._links, self._off_limits = shared, links, off_limits
        self._may_move = shared.movers.either & draft.staying & (shared.may_fit | (links > 1))
        self._may_move[list(draft.victims)] = False
        self._may_evict = np.zeros(len(draft.staying), bool)
        self._may_evict[victims] = True
        # A gang's other members may need any node that could be freed for this one.
        wanted = (
            fit.fits_without(np.flatnonzero(self._may_move | self._may_evict)) if scope.gang_size else None
        )
        self._places = Places(draft, shared.movers, pod.priority, scope.moves, wanted)
        self._has_victims = len(victims) > 0
        self._placed: dict[int, Placed] = {}  # by slot
        self._moving: set[int] = set()  # on the node that is being searched

    def run(self, top_rank: int) -> Found | None:
        on_possible_node = self._fit.possible[self._draft.running.node]
        rows = np.flatnonzero((self._may_move | self._may_evict) & on_possible_node)
        return self.among(rows, top_rank) if len(rows) else None

    def _pricing(self, rows: Ints) -> Pricing:
        return _MovePricing(
            self._draft, self._pod, rows, self._scope, self._pass, self._may_move, self._moving
        )

    def _is_spent(self) -> bool:
        effort = self._pass.effort
        if self._placed and not self._pod.waiting:  # for a link of a chain, the likeliest node will do
            return True
        return not self._has_victims and (effort.placings <= 0 or (self._links > 1 and effort.chains <= 0))

    def _needs_pdb(self, row: int) -> bool:
        return not (row in self._moving and self._pass.movers.started_first[row])

    def _search(self, slot: int, rows: Ints, pricing: Pricing) -> tuple[list[Option], float] | None:
        moving, effort = self._moving, self._pass.effort
        moving.clear()
        moving.update(rows[self._may_move[rows]].tolist())
        while True:
            if effort.placings <= 0:
                moving.clear()
            rows = rows[self._may_evict[rows] | np.isin(rows, list(moving))]
            if not (found := super()._search(slot, rows, pricing) if len(rows) else None):
                return None
            leaving = [each.row for each in found[0]]
            placed = Placed({}, [])
            if chosen := moving.intersection(leaving):
                effort.placings -= 1
                placed = self._places.find(
                    self._pod, slot, leaving, chosen, self._off_limits, self._make_room, self._may_evict
                )
            if placed.stuck is None:
                self._placed[slot] = placed
                return found
            stuck = self._draft.running.pod(placed.stuck).template
            moving -= {row for row in moving - placed.moves.keys() if self._is_no_easier(row, stuck)}

    def _is_no_easier(self, row: int, stuck: Template) -> bool:
        other = self._draft.running.pod(row).template
        same_rules = (other.placement, other.claims, other.device_claims) == (
            stuck.placement,
            stuck.claims,
            stuck.device_claims,
        )
        larger = all(other.requests.get(name, 0) >= amount for name, amount in stuck.requests.items())
        return other is stuck or (same_rules and larger and other.owner_kind == stuck.owner_kind)

    def _make_room(self, replacement: Pod, allowed: Mask) -> Assignment | None:
        """The next link of a chain. Only moves make room for a replacement, never an eviction."""
        draft, effort = self._draft, self._pass.effort
        if self._links == 1 or effort.chains <= 0:
            return None
        effort.chains -= 1
        fit = Fit(draft, replacement.template, allowed & ~draft.nodes_with_places())
        if fit.as_is.any():  # only by taking room that is held for a lower pod
            return None
        for links in range(1, self._links):
            search = _MoveSearch(
                draft, replacement, fit, self._scope, self._pass, np.zeros(0, np.int64), links, ~allowed
            )
            if found := search.run(self._pass.victim_rank):
                return found.assignment
        return None

    def _assignment(self, slot: int, chosen: list[Option]) -> Assignment:
        placed, rows = self._placed[slot], self._draft.running.rows
        started_first = {row for row, move in placed.moves.items() if move.starts_first}
        evicted = super()._assignment(slot, [each for each in chosen if each.row not in started_first])
        victims = [*map(self._losing_nothing, sorted(started_first)), *evicted.victims]
        moved = (
            replace(each, move=move, fits_on="") if (move := placed.moves.get(rows[each.pod.uid])) else each
            for each in victims
        )
        return replace(evicted, victims=(*moved, *placed.chain))

    def _losing_nothing(self, row: int) -> Victim:
        info = victim_infos(self._draft).at(row)
        return Victim(
            self._draft.running.pod(row),
            pdb="".join(info.pdbs),
            policies=info.terms.policies,
            max_grace=info.terms.max_grace,
        )


class _MovePricing(Pricing):
    """A pod whose replacement starts first costs a move and a wait; any other, what its eviction does."""

    def __init__(
        self,
        draft: Draft,
        pod: Pod,
        rows: Ints,
        scope: Scope,
        shared: _Pass,
        may_move: Mask,
        moving: set[int],
    ) -> None:
        super().__init__(draft, pod, rows, scope)
        self._pass, self._moving = shared, moving
        self._starts_first = (shared.movers.started_first & may_move)[rows]
        # One that has no place of its own needs a second move at least.
        self._move_costs: Floats = MOVE_COST * np.where(shared.may_fit[rows], 1, 2)
        self._move_waits: Floats = self.wait_cost * start_up_seconds(draft)[self._kinds]
        if self._wait is not None:
            self._move_waits += self._wait

    @cached_property
    def at_best(self) -> tuple[Floats, Floats]:
        """The price as a plain victim is left out, which can only hide a node where the move then fails."""
        costs, alone = super().at_best
        return (
            np.where(self._starts_first, self._move_costs, costs),
            np.where(self._starts_first, self._move_costs + self._move_waits, alone),
        )

    def options(
        self, rows: Ints, reliefs: Iterable[Amounts], caps: Callable[[int], Amounts], ceiling: float
    ) -> list[Option]:
        return [
            self._as_mover(each) if each.row in self._moving else each
            for each in super().options(rows, reliefs, caps, ceiling)
        ]

    def _as_mover(self, option: Option) -> Option:
        index = self._index[option.row]
        if not self._starts_first[index]:
            return option._replace(rank=self._pass.victim_rank)
        wait = Tag(None, 0, float(self._move_waits[index]), "")
        return option._replace(rank=_MOVE_RANK, cost=float(self._move_costs[index]), tag=wait)
