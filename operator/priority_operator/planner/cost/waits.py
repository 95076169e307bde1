"""How long a pod would wait on each node, and how much longer it would make others wait.

The scheduler binds a pod only once all nominations of its priority and above fit on the node too. So a
newcomer waits for earlier plans' victims there, and holds up the pods that were nominated before it.
"""

from collections.abc import Mapping
from math import inf

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask
from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft

# Seconds. A nominated pod whose room is taken starts over, and waits for victims of the default grace period.
_WAIT_IF_DISPLACED = 30.0


class Waits:
    """In seconds from now, summed over the pod and those that it holds up. Only resources are counted."""

    def __init__(self, draft: Draft, template: Template, longest: float = inf) -> None:
        """No pod is expected to take longer than `longest` to stop."""
        self._draft, self._template, self._longest = draft, template, longest
        rows = np.fromiter(draft.leaving, np.int64)
        due = np.clip(np.fromiter(draft.leaving.values(), float) - draft.now, 0, longest)
        order = np.lexsort((-due, draft.running.node[rows]))  # by node, the last to leave first
        self._rows, self._due, self._on = rows[order], due[order], draft.running.node[rows[order]]
        behind = [
            hold.slot
            for holder, holds in draft.holds.items()
            if holder.priority <= template.priority and not template.lifecycle.same_gang(holder.lifecycle)
            for hold in holds.values()
        ]
        self._pods_behind = np.bincount(np.array(behind, np.int64), minlength=len(draft.nodes))
        self._their_wait = self._until_free(dict.fromkeys(template.requests, 0), -inf)

    def without_victims(self) -> Floats:
        """By node, the wait for pods that are leaving already."""
        draft, requests = self._draft, self._template.requests
        theirs = self._until_free(requests, -inf)
        for resource in filter(draft.offers, requests):
            displaced = draft.free(resource, -inf) < requests[resource]
            theirs = np.maximum(theirs, displaced * _WAIT_IF_DISPLACED)
        delay = np.maximum(0, theirs - self._their_wait)
        waits: Floats = self._until_free(requests, self._template.priority) + self._pods_behind * delay
        return waits

    def with_victims(self, slots: Ints, graces: Floats) -> Floats:
        """For each victim, by its node and grace period, were it the slowest of its plan."""
        own = np.maximum(
            np.minimum(graces, self._longest), self._last_of(np.ones(len(self._rows), bool))[slots]
        )
        waits: Floats = own + self._pods_behind[slots] * (own - self._their_wait[slots])
        return waits

    def _until_free(self, requests: Mapping[str, int], priority: float) -> Floats:
        """By node, until enough of the leaving pods are gone for these requests to fit."""
        draft, needed = self._draft, np.zeros(len(self._rows), bool)
        first_on_node = np.searchsorted(self._on, self._on)
        for resource in filter(draft.offers, requests):
            freed = draft.templates.requests(resource)[draft.running.template[self._rows]]
            total = np.cumsum(freed)
            freed_no_sooner = total - (total - freed)[first_on_node]
            surplus = draft.free(resource, priority)[self._on] - requests[resource]
            needed |= (freed > 0) & (freed_no_sooner > surplus)
        return self._last_of(needed)

    def _last_of(self, leaving: Mask) -> Floats:
        last = np.zeros(len(self._draft.nodes))
        np.maximum.at(last, self._on[leaving], self._due[leaving])
        return last
