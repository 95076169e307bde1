"""One pod's claims on a draft: the options for meeting them on each node, beside the pods held there."""

from collections import defaultdict
from collections.abc import Container

import numpy as np

from priority_operator.model.arrays import Mask
from priority_operator.model.devices.resolved import ResolvedSpec
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.devices.effort import TOO_HARD, Effort
from priority_operator.planner.devices.matching import Match, Matcher
from priority_operator.planner.devices.needs import Need, Unmet, needs_of, uses_devices
from priority_operator.planner.devices.options import NOTHING_NEEDED, Options
from priority_operator.planner.devices.usage import usage
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason

MOST_USERS = 256  # of one claim: Kubernetes' own limit
_STEPS_FOR_A_TOTAL = 4  # on each node, where it is compared with the free devices
_SERVED_BY_A_PLUGIN = Match(NOTHING_NEEDED, 0)

Failure = tuple[Reason, str]


def selectors_pending(draft: Draft, template: Template) -> bool:
    """Whether a decision for this pod has to wait for the answers of its selectors, which this asks for."""
    try:
        needs = _needs(draft, template) if uses_devices(draft.cluster, template) else []
    except Unmet:
        return False
    return not _evaluate(draft, template, [each.spec for each in needs if not _is_met(draft, each)])


def _needs(draft: Draft, template: Template) -> list[Need]:
    return draft.memo(("device needs", template), lambda: needs_of(draft.cluster, template))


def _is_met(draft: Draft, need: Need) -> bool:
    """Whether its claim has devices, and keeps them."""
    return bool(need.claim and need.claim.allocated and not usage(draft).is_being_freed(need.claim))


def _evaluate(draft: Draft, template: Template, specs: list[ResolvedSpec]) -> bool:
    """Asks for the answers that are missing. Returns whether all are known, or one is unusable."""
    selections, known = draft.cluster.devices.selections, True
    for selection in dict.fromkeys(each.selection for spec in specs for each in spec.alternatives):
        if not selection.covers(selections.newest):
            selections.request(selection, template.namespace)
        if selection.selected.unusable:
            return True
        known &= selection.covers(selections.newest)
    return known


class PodClaims:
    """Its methods raise `Unmet` where no node could serve the pod, or its search takes too long."""

    def __init__(self, draft: Draft, template: Template) -> None:
        self._draft, self._usage, self._namespace = draft, usage(draft), template.namespace
        self._layout = layout = self._usage.layout
        self._matcher, self.effort = Matcher.of(layout), Effort.for_a_pod(layout)
        needs = _needs(draft, template)
        self.allocated = {each.claim.key: each.claim for each in needs if each.claim and _is_met(draft, each)}
        self.unallocated = [each for each in needs if not _is_met(draft, each)]
        _evaluate(draft, template, [each.spec for each in self.unallocated])
        # By slot, the pods that will take devices there, although no claim shows that yet.
        self._held = defaultdict[int, list[Pod]](list)
        for slot, pods in self._usage.unreserved.items():
            self._held[slot] += pods
        for hold in draft.holds_against(template, lambda other: uses_devices(draft.cluster, other)):
            self._held[hold.slot].append(hold.pod)
        # Another namespace's hard claims must not get this pod refused.
        self._efforts = {self._namespace: self.effort}

    def reach(self) -> Mask:
        """Where the claims that it shares with other pods are, or will be."""
        nodes = self._draft.nodes
        reach = nodes.present
        for claim in self.allocated.values():
            reach = reach & (nodes.selected(claim.reach) if claim.reach else True)
            reach = reach & (len(claim.users) < MOST_USERS)
        if named := {each.claim.key for each in self.unallocated if each.claim and each.spec.requests}:
            for slot, pods in self._held.items():
                claims = ((pod, each) for pod in pods for each in pod.template.device_claims)
                if not named.isdisjoint(f"{pod.namespace}/{each.claim}" for pod, each in claims):
                    reach = reach & (np.arange(len(nodes)) == slot)
        return reach

    def options_by_slot(self, slots: list[int]) -> dict[int, Options | Failure]:
        """As `options`. For the usual pod, with one claim, it takes a look-up for each node."""
        need, *more = self.unallocated
        if more or need.resource:
            return {slot: self.options(slot) for slot in slots}
        known, effort, last = self._matcher.matches(need.spec), self.effort, None
        found: dict[int, Options | Failure] = {}
        for slot in slots:
            if slot in self._held or not (match := known.get(slot)):
                found[slot] = self.options(slot)
                continue
            options, steps, failure = match
            if options is not last:
                effort.spend_once(last := options, options.steps)
            effort.spend(steps + (0 if failure else _STEPS_FOR_A_TOTAL * options.size))
            found[slot] = failure or options
        return found

    def options(self, slot: int) -> Options | Failure:
        """With all devices free. There are none where the pods held there leave it too few."""
        options = NOTHING_NEEDED
        for need in self.unallocated:
            match = self.match(need, slot)
            if match.failure:
                return match.failure
            options = self._join(options, match.options, self.effort)
            if not options.each:
                return (Reason.NoDevice, "") if options.complete else (Reason.DeviceNotModelled, TOO_HARD)
        if slot in self._held:
            options = self._beside_held_pods(options, slot)
        self.effort.spend(_STEPS_FOR_A_TOTAL * options.size)
        return options

    def match(self, need: Need, slot: int, effort: Effort | None = None) -> Match:
        if need.resource and (node := self._draft.nodes.at[slot]) and need.resource in node.allocatable:
            return _SERVED_BY_A_PLUGIN
        match, effort = self._matcher.match(need.spec, self._layout.on(slot), slot), effort or self.effort
        effort.spend_once(match.options, match.options.steps)
        effort.spend(match.steps)
        return match

    def free(self, slot: int, gone: Container[int] = ()) -> int:
        return self._usage.free(slot, gone, self.allocated)

    def _join(self, one: Options, other: Options, effort: Effort) -> Options:
        if one is NOTHING_NEEDED:
            return other
        both = self._matcher.join(one, other)
        effort.spend_once(both, both.steps)
        return both

    def _beside_held_pods(self, own: Options, slot: int) -> Options:
        others = self._options_of_held_pods(slot)
        if not any(each.devices & own.devices for each, _ in others):
            return own
        options = own
        for each, effort in others:
            payer = self.effort if own.size > each.size else effort  # whoever makes it hard
            try:
                options = options if payer.exhausted else self._join(options, each, payer)
            except Unmet:
                if payer is self.effort:
                    raise
        return options

    def _options_of_held_pods(self, slot: int) -> list[tuple[Options, Effort]]:
        """A pod whose claims cannot be worked out holds nothing, or it could shield the victims there."""
        seen, found = {each.claim.key for each in self.unallocated if each.claim}, []
        for pod in self._held[slot]:
            effort = self._efforts.get(pod.namespace) or Effort.for_a_pod(self._layout)
            self._efforts[pod.namespace] = effort
            try:
                for need in () if effort.exhausted else _needs(self._draft, pod.template):
                    if not (_is_met(self._draft, need) or (need.claim and need.claim.key in seen)):
                        seen.add(need.claim.key if need.claim else "")
                        _evaluate(self._draft, pod.template, [need.spec])
                        if not (match := self.match(need, slot, effort)).failure:
                            found.append((match.options, effort))
            except Unmet:
                self.effort.spend(0)  # raises if the effort that ran out was its own
        return found
