"""What a claim asks for, with its DeviceClasses looked up."""

from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from priority_operator.model.devices.claims import ClaimSpec, Constraint, Request, Subrequest
from priority_operator.model.devices.selection import Selection, Selections
from priority_operator.model.devices.slices import DeviceClass
from priority_operator.model.placement import Toleration

ALL = 0  # as a count of devices
MOST_DEVICES = 32  # for one claim: Kubernetes' own limit
# Of one claim, counting each alternative of `firstAvailable`. Real claims have a handful; the API allows 256.
MOST_ALTERNATIVES = 64


class Alternative(NamedTuple):
    """An `exactly` request, or one entry of a request's `firstAvailable`."""

    names: tuple[str, str]  # by which a constraint may refer to it
    selection: Selection
    amount: int  # of devices
    admin_access: bool
    tolerations: tuple[Toleration, ...]


class ResolvedSpec(msgspec.Struct, frozen=True, eq=False, weakref=True):
    requests: tuple[tuple[Alternative, ...], ...] = ()
    constraints: tuple[Constraint, ...] = ()
    unmodelled: str = ""  # with this or the next, it has no requests
    missing_class: str = ""

    @property
    def alternatives(self) -> list[Alternative]:
        return [each for request in self.requests for each in request]


class Resolver:
    """For one set of classes. It keeps each result for as long as some claim or template has that spec."""

    def __init__(self, selections: Selections, classes: Mapping[str, DeviceClass]) -> None:
        self._selections, self._classes = selections, dict(classes)
        self._resolved = WeakKeyDictionary[ClaimSpec, ResolvedSpec]()
        self._outdated = WeakKeyDictionary[ClaimSpec, ResolvedSpec]()
        self._plain_specs: dict[tuple[str, int], ClaimSpec] = {}

    def with_classes(self, classes: Mapping[str, DeviceClass]) -> Resolver:
        """Outdated results keep their selections alive until replaced, or all would be evaluated again."""
        new = Resolver(self._selections, classes)
        new._outdated = self._outdated | self._resolved
        new._plain_specs = {key: spec for key, spec in self._plain_specs.copy().items() if key[0] in classes}
        return new

    def resolve(self, spec: ClaimSpec) -> ResolvedSpec:
        if (resolved := self._resolved.get(spec)) is None:
            resolved = self._resolved[spec] = self._look_up(spec)
            self._outdated.pop(spec, None)
        return resolved

    def resolve_count(self, class_name: str, count: int) -> ResolvedSpec:
        """For an extended resource that a class serves."""
        count = min(count, MOST_DEVICES + 1)  # all larger counts are as impossible
        spec = ClaimSpec((Request("", Subrequest(class_name, count=count)),))
        return self.resolve(self._plain_specs.setdefault((class_name, count), spec))

    def _look_up(self, spec: ClaimSpec) -> ResolvedSpec:
        if spec.unmodelled:
            return ResolvedSpec(unmodelled=spec.unmodelled)
        asked = [(each, [each.exactly] if each.exactly else each.first_available) for each in spec.requests]
        subrequests = [each for _, alternatives in asked for each in alternatives]
        if len(subrequests) > MOST_ALTERNATIVES:
            return ResolvedSpec(unmodelled=f"a claim with over {MOST_ALTERNATIVES} requests and alternatives")
        for each in subrequests:
            if each.allocation_mode not in ("ExactCount", "All"):
                return ResolvedSpec(unmodelled=f"allocationMode {each.allocation_mode}")
            if each.device_class_name not in self._classes:
                return ResolvedSpec(missing_class=each.device_class_name)
        return ResolvedSpec(
            tuple(tuple(self._alternative(request, one) for one in each) for request, each in asked),
            spec.constraints,
        )

    def _alternative(self, request: Request, asked: Subrequest) -> Alternative:
        selectors = *self._classes[asked.device_class_name].spec.selectors, *asked.selectors
        return Alternative(
            (request.name, f"{request.name}/{asked.name}"),
            self._selections.of(tuple(each.cel.expression for each in selectors)),
            ALL if asked.allocation_mode == "All" else max(1, asked.count),
            asked.admin_access,
            asked.tolerations,
        )
