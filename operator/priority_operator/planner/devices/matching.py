"""Matches one claim's requests against the devices of each node."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import product
from typing import NamedTuple
from weakref import WeakKeyDictionary

from priority_operator.model.devices.attributes import Attribute
from priority_operator.model.devices.resolved import ALL, MOST_DEVICES, Alternative, ResolvedSpec
from priority_operator.model.devices.table import Layout, NodeDevices
from priority_operator.model.placement import tolerates_all
from priority_operator.planner.devices.effort import STEPS_FOR_ONE_SEARCH, TOO_HARD, Effort
from priority_operator.planner.devices.options import Options, Quota, feasible, joined
from priority_operator.planner.reasons import Reason

_MOST_REMEMBERED = 200_000  # totals and matches, of about 100 bytes each
_STEPS_FOR_A_LOOK = 10  # at one slice for one alternative, or at one device for one constraint
_STEPS_FOR_A_TOLERATION = 3
_NO_OPTIONS = Options(())
_INVALID_POOL = "a pool that is incomplete, or has a name twice"


class Match(NamedTuple):
    """Of one claim on one node, with all its devices free."""

    options: Options
    steps: int  # for this node alone
    failure: tuple[Reason, str] | None = None


class Matches(dict[int, Match]):
    """Of one claim, by slot. It must not refer to the claim, or they would keep each other in memory."""

    def __init__(self) -> None:
        self.by_shape: dict[Hashable, Options] = {}  # nodes of one model share a search


class Matcher:
    """Remembers what it finds, until the claim is gone or the layout changes."""

    def __init__(self) -> None:
        self._matches = WeakKeyDictionary[ResolvedSpec, Matches]()
        self._joined = WeakKeyDictionary[Options, WeakKeyDictionary[Options, Options]]()
        self._remembered = 0

    @classmethod
    def of(cls, layout: Layout) -> Matcher:
        matcher: Matcher | None = layout.memo.get("matcher")
        if matcher is None or matcher._remembered > _MOST_REMEMBERED:
            matcher = layout.memo["matcher"] = cls()
        return matcher

    def matches(self, spec: ResolvedSpec) -> Matches:
        if (known := self._matches.get(spec)) is None:
            known = self._matches[spec] = Matches()
        return known

    def match(self, spec: ResolvedSpec, node: NodeDevices, slot: int) -> Match:
        known = self.matches(spec)
        key = slot if node.parts else -1
        if not (match := known.get(key)):
            match = self._match(spec, node, known.by_shape)
            if not (match.failure and match.failure[0] is Reason.SelectorsPending):
                known[key] = match
                self._remembered += 1
        return match

    def join(self, one: Options, other: Options) -> Options:
        if (known := self._joined.get(one)) is None:
            known = self._joined[one] = WeakKeyDictionary()
        if (both := known.get(other)) is None:
            both = known[other] = joined(one, other)
            self._remembered += 1 + both.size
        return both

    def _match(self, spec: ResolvedSpec, node: NodeDevices, by_shape: dict[Hashable, Options]) -> Match:
        alternatives = spec.alternatives
        steps = _steps_on(node, alternatives, len(spec.constraints))
        if steps > STEPS_FOR_ONE_SEARCH:
            return Match(_NO_OPTIONS, 0, (Reason.DeviceNotModelled, TOO_HARD))
        if failure := _selector_failure(node, alternatives):
            return Match(_NO_OPTIONS, steps, failure)
        offers = [_offer(node, each) for each in alternatives]
        quotas = tuple([quota for quota, _ in offers])
        groups = tuple([_by_value(node, each.match_attribute) for each in spec.constraints])
        if (options := by_shape.get((quotas, groups))) is None:
            effort = Effort(STEPS_FOR_ONE_SEARCH)
            options = by_shape[quotas, groups] = feasible(_candidates(spec, quotas, groups, effort), effort)
            self._remembered += len(quotas) + sum(map(len, groups)) + options.size
        if not options.complete:
            return Match(options, steps, (Reason.DeviceNotModelled, TOO_HARD))
        if options.each:
            return Match(options, steps)
        unmodelled = max([each for _, each in offers], default="")
        return Match(
            options, steps, (Reason.DeviceNotModelled if unmodelled else Reason.NoDevice, unmodelled)
        )


def _steps_on(node: NodeDevices, alternatives: list[Alternative], constraints: int) -> int:
    tolerations = sum([len(each.tolerations) for each in alternatives])
    looks = taints = 0
    for part in node.parts:
        looks += len(alternatives) + constraints * len(part.slice.devices)
        for each in part.restrictions:
            taints += len(each.taints)
    return _STEPS_FOR_A_LOOK * looks + _STEPS_FOR_A_TOLERATION * taints * tolerations


def _selector_failure(node: NodeDevices, alternatives: list[Alternative]) -> tuple[Reason, str] | None:
    pending = None
    for alternative in alternatives:
        selected = alternative.selection.selected
        if selected.unusable:
            return Reason.SelectorFails, selected.error
        for part in node.parts:
            if part.span.serial > selected.up_to:
                pending = Reason.SelectorsPending, ""
            elif selected.failed and selected.failed >> part.span.first & part.slice.all_bits:
                return Reason.SelectorFails, selected.error
    return pending


def _offer(node: NodeDevices, alternative: Alternative) -> tuple[Quota, str]:
    """The devices that it can have and how many it needs, and what is not modelled of the others."""
    everywhere = alternative.selection.selected.devices
    selected = usable = 0
    unmodelled = ""
    for part in node.parts:
        here = everywhere >> part.span.first & part.slice.all_bits
        selected += here.bit_count()
        for each in part.restrictions:
            if here & each.devices and (
                each.unmodelled or not tolerates_all(alternative.tolerations, each.taints)
            ):
                here, unmodelled = here & ~each.devices, each.unmodelled or unmodelled
        if part.pool_is_valid:
            usable |= here << part.shift
        elif alternative.amount == ALL:
            return (0, 1), _INVALID_POOL
        elif here:
            unmodelled = _INVALID_POOL
    return (usable, alternative.amount or selected), unmodelled


def _by_value(node: NodeDevices, name: str) -> tuple[int, ...]:
    """The sets of devices that have the same value of an attribute, or one in common if it is a list."""
    sets = defaultdict[Attribute, int](int)
    for part in node.parts:
        for index, device in enumerate(part.span.devices, part.shift):
            if attribute := device.attributes.get(name):
                for value in attribute.each():
                    sets[value] |= 1 << index
    return tuple(sets.values())


def _candidates(
    spec: ResolvedSpec, quotas: tuple[Quota, ...], groups: tuple[tuple[int, ...], ...], effort: Effort
) -> Iterator[list[Quota]]:
    """For each choice of alternatives, and of a value for each constraint."""
    each_quota = iter(quotas)
    requests = [[(each, next(each_quota)) for each in request] for request in spec.requests]
    steps = _STEPS_FOR_A_LOOK * len(requests) + 2 * len(requests) * len(groups)
    for chosen in product(*requests):
        effort.spend(steps + sum(map(len, groups)) + sum(len(each.requests) for each in spec.constraints))
        if sum([count for _, (_, count) in chosen]) > MOST_DEVICES:
            continue
        members, values = [], []  # for each constraint: the requests that it binds, and the sets on offer
        for constraint, sets in zip(spec.constraints, groups, strict=True):
            named, bound, offered = set(constraint.requests), [], 0
            for index, (alternative, (devices, _)) in enumerate(chosen):
                if not named or not named.isdisjoint(alternative.names):
                    bound.append(index)
                    offered |= devices
            if bound:
                members.append(bound)
                values.append([each for each in sets if each & offered])
        for allowed in product(*values):
            effort.spend(steps)
            narrowed = [devices for _, (devices, _) in chosen]
            for bound, group in zip(members, allowed, strict=True):
                for index in bound:
                    narrowed[index] &= group
            asked = [
                (each, devices, count) for (each, (_, count)), devices in zip(chosen, narrowed, strict=True)
            ]
            if all(0 < count <= devices.bit_count() for _, devices, count in asked):
                # Administrative access takes nothing from others.
                yield [(devices, count) for each, devices, count in asked if not each.admin_access]
