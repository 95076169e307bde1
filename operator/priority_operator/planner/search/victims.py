"""The cheapest victims on one node, by branch and bound with a limit on steps.

Tiers of equal rank are settled from the highest down. A victim is taken from a tier only if it is needed
even with every pod of the lower tiers gone.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, groupby
from math import inf
from operator import add, sub

from priority_operator.planner.search.greedy import any_victims
from priority_operator.planner.search.options import Amounts, Option, Surcharge

# Steps on one node. A step tries one more victim, in about 10 microseconds. This many find the best set in
# all cases that brute force can check.
STEP_LIMIT = 600
# While no plan is known a node may take more. They come from one reserve for all the nodes of a search.
RESERVE_STEPS = 10_000
# Under PDBs and budgets a step looks at every option that is left. So many of those looks count as one step.
_LOOKS_PER_STEP = 8


class Reserve:
    def __init__(self) -> None:
        self.steps = RESERVE_STEPS


def cheapest(
    options: Sequence[Option],
    need: Amounts,
    room: Amounts,
    ceiling: float = inf,
    surcharge: Surcharge | None = None,
    reserve: Reserve | None = None,
) -> tuple[list[Option], float] | None:
    """Victims that relieve `need` within each cap's `room`, and their cost, if that is below `ceiling`."""
    if room:  # a cap that all options together would not exceed only slows the search
        draws = Counter(cap for each in options for cap in each.caps)
        binding = {cap: index for index, cap in enumerate(cap for cap in draws if draws[cap] > room[cap])}
        options = [
            each._replace(caps=tuple(binding[cap] for cap in each.caps if cap in binding)) for each in options
        ]
        room = tuple(room[cap] for cap in binding)
    search = _Search(options, need, ceiling, surcharge, reserve or Reserve())
    if search.coverable(0, need, room):
        search.extend(0, 0, need, room, 0.0, [])
    if search.best:
        return search.best, search.ceiling
    if search.gave_up and (found := any_victims(options, need, room)):
        cost = sum(each.cost for each in found) + (surcharge(found) if surcharge else 0)
        return (found, cost) if cost < ceiling else None
    return None


class _Search:
    def __init__(
        self,
        options: Sequence[Option],
        need: Amounts,
        ceiling: float,
        surcharge: Surcharge | None,
        reserve: Reserve,
    ) -> None:
        self.surcharge, self.reserve = surcharge, reserve
        self.best: list[Option] | None = None
        self.ceiling = ceiling  # the cost to beat
        self.steps, self.gave_up = 0, False
        supply = [
            sum(amounts) for amounts in zip((0,) * len(need), *(each.relief for each in options), strict=True)
        ]
        # The check that needs the largest part of what all options could relieve guides the order.
        hardest = self.hardest = max(range(len(need)), key=lambda index: need[index] / max(1, supply[index]))

        def price(option: Option) -> float:
            return option.cost / max(min(option.relief[hardest], need[hardest]), 1e-9)

        ordered = self.options = sorted(options, key=lambda each: (-each.rank, price(each), each.cost))
        # These are all by the index of an option.
        self.tier_end: list[int] = []
        for _, tier in groupby(ordered, key=lambda each: each.rank):
            size = len(list(tier))
            self.tier_end += [len(self.tier_end) + size] * size
        self.supply_from = [(0,) * len(need)]
        for option in reversed(ordered):
            self.supply_from.append(tuple(map(add, option.relief, self.supply_from[-1])))
        self.supply_from.reverse()
        self.cheapest_from = list(accumulate((each.cost for each in reversed(ordered)), min))[::-1]
        self.relief_before = [0, *accumulate(min(each.relief[hardest], need[hardest]) for each in ordered)]
        self.cost_before = [0.0, *accumulate(each.cost for each in ordered)]

    def out_of_steps(self, looks: int = 0) -> bool:
        steps = 1 + looks // _LOOKS_PER_STEP
        self.steps += steps
        if self.steps > STEP_LIMIT:
            if self.ceiling == inf and self.reserve.steps > 0:
                self.reserve.steps -= steps
            else:
                self.gave_up = True
        return self.gave_up

    def coverable(self, start: int, need: Amounts, room: Amounts) -> bool:
        """Whether the options from `start` on can relieve the need within the caps, at any cost."""
        if max(need) <= 0:
            return True
        if max(map(sub, need, self.supply_from[start])) > 0:
            return False
        if not room:
            return True
        rest = self.options[start:]
        if self.out_of_steps(len(rest)):
            return False
        draws = Counter(cap for each in rest for cap in each.caps)
        tight = {cap for cap in draws if draws[cap] > room[cap]}
        return not tight or self._coverable_within(rest, need, room, tight)

    def _coverable_within(self, options: list[Option], need: Amounts, room: Amounts, tight: set[int]) -> bool:
        """Takes all options that no tight cap limits, and searches among the others."""
        capped = []
        for option in options:
            if not any(cap in tight for cap in option.caps):
                need = tuple(map(sub, need, option.relief))
            elif _drawn(room, option) is not None:
                capped.append(option)
        capped.sort(key=lambda each: -each.relief[self.hardest])
        return self._cover(capped, need, room, tight)

    def _cover(self, options: list[Option], need: Amounts, room: Amounts, tight: set[int]) -> bool:
        if max(need) <= 0:
            return True
        if self.out_of_steps(len(options)) or _beyond_reach(options, need, room, tight):
            return False
        for index, option in enumerate(options):
            if (left := _drawn(room, option)) is not None:
                if self._cover(options[index + 1 :], tuple(map(sub, need, option.relief)), left, tight):
                    return True
                if self.gave_up:
                    break
        return False

    def extend(
        self, tier: int, start: int, need: Amounts, room: Amounts, cost: float, chosen: list[Option]
    ) -> None:
        """Adds victims from `start` on, in the tier that begins at `tier`, until lower tiers suffice."""
        end = self.tier_end[tier]
        if self.coverable(end, need, room):
            self._descend(tier, need, room, chosen)
            return
        tried = set()
        for index in range(start, end):
            if max(map(sub, need, self.supply_from[index])) > 0 or self.out_of_steps():
                return
            if cost + self._least_cost(index, end, need[self.hardest]) >= self.ceiling:
                return
            option = self.options[index]
            kind = (option.relief, option.caps, option.tag)
            helps = any(
                relief > 0 and missing > 0 for relief, missing in zip(option.relief, need, strict=True)
            )
            if helps and kind not in tried and cost + option.cost < self.ceiling:
                tried.add(kind)  # a later option of the same kind only costs more
                more = [*chosen, option]
                if self.surcharge and cost + option.cost + self.surcharge(more) >= self.ceiling:
                    continue
                if (left := _drawn(room, option)) is not None:
                    remaining = tuple(map(sub, need, option.relief))
                    self.extend(tier, index + 1, remaining, left, cost + option.cost, more)

    def _descend(self, tier: int, need: Amounts, room: Amounts, chosen: list[Option]) -> None:
        """Spares the victims of this tier that turn out needless, and goes on to the next tier."""
        end, rank = self.tier_end[tier], self.options[tier].rank
        for option in sorted((each for each in chosen if each.rank == rank), key=lambda each: -each.cost):
            spared_need = tuple(map(add, need, option.relief))
            spared_room = tuple(left + (cap in option.caps) for cap, left in enumerate(room))
            if self.coverable(end, spared_need, spared_room):
                need, room, chosen = spared_need, spared_room, [each for each in chosen if each is not option]
        cost = sum(each.cost for each in chosen)
        if max(need) > 0:
            self.extend(end, end, need, room, cost, chosen)
        elif (total := cost + (self.surcharge(chosen) if self.surcharge else 0)) < self.ceiling:
            self.best, self.ceiling = chosen, total

    def _least_cost(self, start: int, end: int, missing: int) -> float:
        """In the last tier the options are in order of price, so fractions of them give a tight bound."""
        least = self.cheapest_from[start]
        if end < len(self.options) or missing <= 0:
            return least
        target = self.relief_before[start] + missing
        last = bisect_left(self.relief_before, target)
        if last > end:
            return inf
        unused = (self.relief_before[last] - target) / (
            self.relief_before[last] - self.relief_before[last - 1]
        )
        return max(
            least, self.cost_before[last] - self.cost_before[start] - unused * self.options[last - 1].cost
        )


def _drawn(room: Amounts, option: Option) -> Amounts | None:
    """What the caps have left once this option is taken; None if one does not allow it."""
    if not option.caps:
        return room
    left = list(room)
    for cap in option.caps:
        left[cap] -= 1
        if left[cap] < 0:
            return None
    return tuple(left)


def _beyond_reach(options: list[Option], need: Amounts, room: Amounts, tight: set[int]) -> bool:
    """Whether even the largest options that each cap allows fall short."""
    groups: dict[int, list[Option]] = {}
    for option in options:
        groups.setdefault(min((cap for cap in option.caps if cap in tight), key=room.__getitem__), []).append(
            option
        )
    return any(
        missing
        > sum(
            sum(sorted((each.relief[index] for each in group), reverse=True)[: max(0, room[cap])])
            for cap, group in groups.items()
        )
        for index, missing in enumerate(need)
    )
