"""The options for meeting some claims on one node. A set of devices is an integer with one bit for each.

An option has chosen one alternative of each `firstAvailable`, and one value for each `matchAttribute`. What
is left are quotas: so many devices out of a set. Quotas can be met together exactly if each union of their
sets has enough free devices for the quotas inside it (Hall's theorem). So an option comes down to a few
totals, which the search for victims treats like any other resource.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from priority_operator.planner.devices.effort import STEPS_FOR_ONE_SEARCH, Effort
from priority_operator.planner.devices.needs import Unmet

Quota = tuple[int, int]  # a set of devices, and how many of them are needed
Quotas = tuple[Quota, ...]

MOST_OPTIONS = 256  # on one node, each of which is a search for victims
_STEPS_FOR_A_CANDIDATE = 30
_STEPS_FOR_A_QUOTA = 4


class Option(NamedTuple):
    quotas: Quotas
    totals: Quotas

    def shortfall(self, free: int) -> int:
        """At least this many more devices must be free. It is not positive where there are enough."""
        return max([count - (devices & free).bit_count() for devices, count in self.totals], default=0)


class Options:
    """The scheduler's first preference comes first. With none, not even an empty node would do."""

    __slots__ = ("__weakref__", "complete", "devices", "each", "size", "steps")

    def __init__(self, each: Iterable[Option], steps: int = 0, complete: bool = True) -> None:
        self.each = tuple(each)
        self.steps, self.complete = steps, complete  # of the search that found them
        self.size = sum(len(option.totals) for option in self.each)
        self.devices = 0  # all that any of them could use
        for option in self.each:
            for devices, _ in option.quotas:
                self.devices |= devices

    def shortfall(self, free: int) -> int:
        return min([option.shortfall(free) for option in self.each])

    def can_be_met(self, free: int) -> bool:
        return any(option.shortfall(free) <= 0 for option in self.each)


NOTHING_NEEDED = Options([Option((), ())])


def feasible(candidates: Iterable[Iterable[Quota]], effort: Effort) -> Options:
    """Those that can be met with all devices free, as far as the effort and MOST_OPTIONS allow."""
    found: list[Option] = []
    seen, complete = set(), False
    try:
        for candidate in candidates:
            quotas = _merged(candidate)
            effort.spend(_STEPS_FOR_A_CANDIDATE + _STEPS_FOR_A_QUOTA * len(quotas))
            if quotas not in seen and all(0 < count <= devices.bit_count() for devices, count in quotas):
                seen.add(quotas)
                if (option := Option(quotas, _totals(quotas, effort))).shortfall(-1) <= 0:
                    if len(found) == MOST_OPTIONS:
                        break
                    found.append(option)
        else:
            complete = True
    except Unmet:
        pass
    return Options(found, effort.spent, complete)


def joined(one: Options, other: Options) -> Options:
    """For both at once. Options past a limit are left out, which can only cost an opportunity."""
    pairs = (first.quotas + second.quotas for first, second in product(one.each, other.each))
    return feasible(pairs, Effort(STEPS_FOR_ONE_SEARCH))


def _merged(quotas: Iterable[Quota]) -> Quotas:
    counts: dict[int, int] = {}
    for devices, count in quotas:
        counts[devices] = counts.get(devices, 0) + count
    return tuple(sorted(counts.items()))


def _totals(quotas: Quotas, effort: Effort) -> Quotas:
    """Each union of overlapping sets, with all that must come out of it."""
    unions = fresh = {devices for devices, _ in quotas}
    while fresh:
        effort.spend(len(fresh) * (_STEPS_FOR_A_QUOTA + 2 * len(quotas)))
        fresh = {one | other for one in fresh for other, _ in quotas if one & other} - unions
        unions = unions | fresh
    return tuple(
        (union, sum([count for devices, count in quotas if not devices & ~union])) for union in sorted(unions)
    )


def allocate(claims: list[Options], free: int) -> list[int] | None:
    """For each claim, the first free devices that leave enough for later claims; None if too few are."""
    later = [NOTHING_NEEDED]
    for options in reversed(claims[1:]):
        later.insert(0, joined(options, later[0]))
    given = []
    for options, rest in zip(claims, later, strict=False):
        option = next((each for each in options.each if _leaves_enough(each.quotas, rest, free)), None)
        if option is None:
            return None
        given.append(sum(_first_devices(option.quotas, rest, free)))
        free &= ~given[-1]
    return given


def _leaves_enough(quotas: Quotas, rest: Options, free: int) -> bool:
    return joined(Options([Option(quotas, ())]), rest).can_be_met(free)


def _first_devices(quotas: Quotas, rest: Options, free: int) -> Iterator[int]:
    for index, (devices, count) in enumerate(quotas):
        for remaining in reversed(range(count)):
            left = ((devices, remaining),) * bool(remaining) + quotas[index + 1 :]
            still_needed = joined(Options([Option(left, ())]), rest)
            bits = (1 << each for each in range(devices.bit_length()) if (devices & free) >> each & 1)
            bit = next((each for each in bits if still_needed.can_be_met(free & ~each)), 0)
            free &= ~bit
            yield bit
