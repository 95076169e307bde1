"""The ways in which one node's devices can meet some claims. A set of devices is an integer's bits.

A way has settled each `firstAvailable` and each `matchAttribute`, so all that is left are draws: so many
devices out of a set. Draws can be met together exactly if each union of their sets has enough that are free
(Hall's theorem). That makes a way a few sums, which the search for victims treats like any resource.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from itertools import islice, product
from operator import or_

from priority_operator.model.devices.selection import Selection, SelectorError
from priority_operator.model.devices.slices import Attribute
from priority_operator.model.devices.table import NodeDevices
from priority_operator.model.placement import tolerates_all
from priority_operator.planner.devices.needs import ALL, Choice, Need, Unmet
from priority_operator.planner.reasons import Reason

Draw = tuple[int, int]  # a set, and how many of it
Way = tuple[Draw, ...]
Ways = tuple[Way, ...]

COMBINATION_LIMIT = 256
_MOST_FOR_A_CLAIM = 32  # Kubernetes' own limit
_MEMO_LIMIT = 64
_TOO_MANY = f"claims that can be met in over {COMBINATION_LIMIT} ways on one node"


def ways_on(node: NodeDevices, need: Need, selection: Selection) -> Ways | Unmet:
    """With all devices free."""
    if (known := node.memo.get(need)) is None:
        try:
            known = _ways(node, need, selection)
        except Unmet as unmet:
            known = unmet.with_traceback(None)
        except SelectorError as error:
            known = Unmet(Reason.SelectorFails, str(error))
        if len(node.memo) >= _MEMO_LIMIT:
            node.memo.clear()
        node.memo[need] = known
    answer: Ways | Unmet = known
    return answer


def _ways(node: NodeDevices, need: Need, selection: Selection) -> Ways:
    sets, unmodelled = {}, ""
    for choice in {each for request in need.requests for each in request}:
        chosen, usable, flaw = _candidates(node, choice, selection)
        sets[choice] = usable, chosen.bit_count() if choice.devices == ALL else choice.devices
        unmodelled = max(unmodelled, flaw)
    groups = tuple(_by_value(node, each.match_attribute) for each in need.constraints)
    ways = _settled(need, tuple(tuple(sets[each] for each in request) for request in need.requests), groups)
    if not ways:
        raise Unmet(Reason.DeviceNotModelled, unmodelled) if unmodelled else Unmet(Reason.NoDevice)
    return ways


def _candidates(node: NodeDevices, choice: Choice, selection: Selection) -> tuple[int, int, str]:
    """The devices that it selects, those of them that it can have, and what is not modelled of the rest."""
    chosen = usable = 0
    flaw = ""
    for devices, shift, settled in node.parts:
        here = selection.of(choice.selectors, devices)
        chosen |= here << shift
        for index, device in devices.unusual:
            tolerated = tolerates_all(choice.tolerations, device.taints)
            if here >> index & 1 and (device.unmodelled or not tolerated):
                here, flaw = here & ~(1 << index), device.unmodelled or flaw
        if settled:
            usable |= here << shift
        elif here or choice.devices == ALL:
            flaw = "a pool that is incomplete, or has a name twice"
    if choice.devices == ALL and not all(part.settled for part in node.parts):
        usable = 0
    return chosen, usable, flaw


def _by_value(node: NodeDevices, name: str) -> tuple[int, ...]:
    sets = defaultdict[Attribute, int](int)
    for devices, shift, _ in node.parts:
        for index, device in enumerate(devices.devices, shift):
            if value := device.attributes.get(name):
                sets[value] |= 1 << index
    return tuple(sets.values())


@lru_cache(maxsize=1024)
def _settled(need: Need, draws: tuple[tuple[Draw, ...], ...], groups: tuple[tuple[int, ...], ...]) -> Ways:
    """Nodes of one model share the answer. The scheduler's first preference comes first."""
    requests = (zip(*each, strict=True) for each in zip(need.requests, draws, strict=True))
    ways: dict[Way, None] = {}
    for count, way in enumerate(
        way for picks in product(*requests) for way in _within_constraints(need, picks, groups)
    ):
        if count == COMBINATION_LIMIT:
            raise Unmet(Reason.DeviceNotModelled, _TOO_MANY)
        if way is not None and shortfall((way,), -1) <= 0:
            ways[way] = None
    return tuple(ways)


def _within_constraints(
    need: Need, picks: tuple[tuple[Choice, Draw], ...], groups: tuple[tuple[int, ...], ...]
) -> Iterator[Way | None]:
    """None for each combination that cannot be, so that these count towards the limit too."""
    bound = [
        [not each.requests or not {*each.requests}.isdisjoint(choice.names) for choice, _ in picks]
        for each in need.constraints
    ]
    wanted = [
        reduce(or_, (draw[0] for (_, draw), yes in zip(picks, each, strict=True) if yes), 0) for each in bound
    ]
    values = [
        ([group for group in each if group & devices] or [0]) if any(binds) else [-1]
        for each, devices, binds in zip(groups, wanted, bound, strict=True)
    ]
    for allowed in product(*values):
        draws, possible = [], sum(count for _, (_, count) in picks) <= _MOST_FOR_A_CLAIM
        for index, (choice, (devices, count)) in enumerate(picks):
            for group, binds in zip(allowed, bound, strict=True):
                devices &= group if binds[index] else -1
            possible &= 0 < count <= devices.bit_count()
            if not choice.admin_access:  # that takes nothing from others
                draws.append((devices, count))
        yield merged(draws) if possible else None


def merged(draws: Iterable[Draw]) -> Way:
    counts = Counter[int]()
    for devices, count in draws:
        counts[devices] += count
    return tuple(sorted(counts.items()))


@lru_cache(maxsize=4096)
def together(each: tuple[Ways, ...]) -> Ways:
    """For several claims at once. Ways past the limit are left out, which can only cost an opportunity."""
    ways: Iterable[Way] = ((),)
    for more in each:
        pairs = islice(product(ways, more), 8 * COMBINATION_LIMIT)
        joint = dict.fromkeys(merged(one + other) for one, other in pairs)
        ways = tuple(islice((way for way in joint if shortfall((way,), -1) <= 0), COMBINATION_LIMIT))
    return tuple(ways)


@lru_cache(maxsize=4096)
def sums(way: Way) -> tuple[Draw, ...]:
    """Each union of overlapping sets, with all that must come out of it."""
    unions = {devices for devices, _ in way}
    fresh = set(unions)
    while fresh := {one | other for one in fresh for other, _ in way if one & other} - unions:
        unions |= fresh
        if len(unions) > COMBINATION_LIMIT:
            raise Unmet(Reason.DeviceNotModelled, _TOO_MANY)
    return tuple(
        (each, sum(count for devices, count in way if not devices & ~each)) for each in sorted(unions)
    )


@lru_cache(maxsize=8192)
def shortfall(ways: Ways, free: int) -> int:
    """At least this many more devices must be free. It is not positive where there are enough."""
    return min(
        max((count - (devices & free).bit_count() for devices, count in sums(way)), default=0) for way in ways
    )


def pick(way: Way, free: int, others: Ways) -> int:
    """The first devices that meet a way and leave enough for some other claims, which must be possible."""
    taken, left = 0, list(way)
    for index, (devices, count) in enumerate(way):
        for remaining in reversed(range(count)):
            left[index] = devices, remaining
            rest = together(((merged(left),), others))
            bits = (
                1 << each for each in range(devices.bit_length()) if (devices & free & ~taken) >> each & 1
            )
            taken |= next(bit for bit in bits if shortfall(rest, free & ~taken & ~bit) <= 0)
    return taken
