"""The cheapest victims on one node, by branch and bound with a limit on steps.

Tiers of equal rank are settled from the highest down. A victim is taken from a tier only if it is needed
even with every pod of the lower tiers gone.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate, groupby
from math import inf
from operator import add, sub
from typing import NamedTuple

# Steps on one node, each of which tries one more victim. This many take a few milliseconds, and find the best
# set in all that brute force can check.
STEP_LIMIT = 600
STEP_LIMIT_UNTIL_FOUND = 5000  # more while no plan is known, since giving up then leaves the pod Pending

Amounts = tuple[int, ...]


class Option(NamedTuple):
    row: int
    rank: int
    cost: float
    relief: Amounts  # for each check that fails on the node
    caps: Amounts = ()  # indexes of the PDBs and budgets that its eviction draws on
    tag: Hashable = None  # options with equal tags add the same to the surcharge


# What a set costs beyond the sum of its options. With it, a set never costs less than a part of it.
Surcharge = Callable[[list[Option]], float]


def cheapest(
    options: Sequence[Option],
    need: Amounts,
    room: Amounts,
    ceiling: float = inf,
    surcharge: Surcharge | None = None,
) -> tuple[list[Option], float] | None:
    """Victims that relieve `need` within each cap's `room`, and their cost, if that is below `ceiling`."""
    draws = Counter(cap for each in options for cap in each.caps)
    if draws:  # a cap that all options together would not exceed only slows the search
        binding = {cap: index for index, cap in enumerate(cap for cap in draws if draws[cap] > room[cap])}
        options = [
            each._replace(caps=tuple(binding[cap] for cap in each.caps if cap in binding)) for each in options
        ]
        room = tuple(room[cap] for cap in binding)
    search = _Search(options, need, ceiling, surcharge)
    if search.coverable(0, need, room):
        search.extend(0, 0, need, room, 0.0, [])
    return (search.best, search.ceiling) if search.best else None


class _Search:
    def __init__(
        self, options: Sequence[Option], need: Amounts, ceiling: float, surcharge: Surcharge | None
    ) -> None:
        self.surcharge = surcharge
        self.best: list[Option] | None = None
        self.ceiling = ceiling
        self.steps = 0
        supply = [
            sum(amounts) for amounts in zip((0,) * len(need), *(each.relief for each in options), strict=True)
        ]
        hardest = self.hardest = max(range(len(need)), key=lambda index: need[index] / max(1, supply[index]))

        def price(option: Option) -> float:
            return option.cost / max(min(option.relief[hardest], need[hardest]), 1e-9)

        ordered = self.options = sorted(options, key=lambda each: (-each.rank, price(each), each.cost))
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

    def out_of_steps(self) -> bool:
        self.steps += 1
        return self.steps > (STEP_LIMIT if self.ceiling < inf else STEP_LIMIT_UNTIL_FOUND)

    def coverable(self, start: int, need: Amounts, room: Amounts) -> bool:
        """Whether the options from `start` on can relieve the need within the caps, at any cost."""
        if max(need) <= 0:
            return True
        if max(map(sub, need, self.supply_from[start])) > 0:
            return False
        rest = self.options[start:]
        tight = [cap for cap, left in enumerate(room) if sum(cap in each.caps for each in rest) > left]
        return not tight or self._coverable_within(rest, need, room, tight)

    def _coverable_within(
        self, options: list[Option], need: Amounts, room: Amounts, tight: list[int]
    ) -> bool:
        capped = []
        for option in options:
            if not any(cap in tight for cap in option.caps):
                need = tuple(map(sub, need, option.relief))
            elif _drawn(room, option) is not None:
                capped.append(option)
        capped.sort(key=lambda each: -each.relief[self.hardest])
        return self._cover(capped, need, room, tight)

    def _cover(self, options: list[Option], need: Amounts, room: Amounts, tight: list[int]) -> bool:
        if max(need) <= 0:
            return True
        if self.out_of_steps() or _beyond_reach(options, need, room, tight):
            return False
        return any(
            (left := _drawn(room, option)) is not None
            and self._cover(options[index + 1 :], tuple(map(sub, need, option.relief)), left, tight)
            for index, option in enumerate(options)
        )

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
    if not option.caps:
        return room
    left = tuple(amount - (cap in option.caps) for cap, amount in enumerate(room))
    return left if all(left[cap] >= 0 for cap in option.caps) else None


def _beyond_reach(options: list[Option], need: Amounts, room: Amounts, tight: list[int]) -> bool:
    """Even the largest options that each cap allows fall short."""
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
