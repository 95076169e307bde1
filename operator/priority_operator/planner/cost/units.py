"""Which pods are lost together, and how many more evictions that takes.

A unit is a group that stops, or an owner that fails, such as a Job. A pod can belong to one of each. A unit
tolerates some number of evictions, and is lost whole with the next: a gang tolerates none, an elastic job as
many as it has members above its minimum, and a Job what is left of its `backoffLimit`.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from priority_operator.model.arrays import Floats, Ints, Mask, totals
from priority_operator.model.jobs import UNLIMITED
from priority_operator.model.pods import Template
from priority_operator.model.units import UnitTable
from priority_operator.planner.draft import Draft

LOST = -1  # the tolerance of a unit that is lost already
_FATAL = 2 * UNLIMITED  # counts as more evictions than any unit tolerates
# Seconds for which a group whose loss is on record counts as restarting. That outlasts a burst. A group that
# still runs afterwards does not depend on its lost member as its labels suggest.
_RESTARTING_FOR = 300.0
_TRAITS = np.dtype(
    [
        ("group", np.int32),
        ("outer_group", np.int32),
        ("workload", np.int32),
        ("minimum", np.int32),
        ("index_failures", np.int32),
        ("in_gang", bool),
        ("stops_group", bool),
        ("optional", bool),
        ("fails_owner", bool),
    ]
)


class Membership(NamedTuple):
    """By template."""

    unit: Ints  # 0 for none, and for a unit that would survive the loss of all its pods
    counts_as: Ints  # how much of the unit's tolerance one pod's eviction uses up


class Units:
    def __init__(self, draft: Draft) -> None:
        self._draft, templates = draft, draft.templates
        traits = unit_traits(draft)
        jobs, size, pods = templates.units.jobs(draft.cluster.jobs), len(templates.units), templates.pods
        # By template. One without pods is a free slot, whose numbers may have been given to others since.
        self.workload: Ints = traits["workload"] * (pods > 0)
        self.in_gang: Mask = traits["in_gang"]
        self.fails_owner: Mask = traits["fails_owner"]
        group, optional = traits["group"] * (pods > 0), traits["optional"]

        # By unit
        self.is_owner: Mask = totals(self.workload, None, size) > 0
        self.working_since = jobs["working_since"] * self.is_owner
        self._failed: Ints = jobs["failed"]
        self._tolerance: Ints = np.where(jobs["stopping"], LOST, jobs["spare_failures"]) * self.is_owner
        if optional.any():
            minimum = np.zeros(size, np.int64)
            np.maximum.at(minimum, group, traits["minimum"])
            self._tolerance += np.maximum(0, totals(group, pods * (traits["minimum"] > 0), size) - minimum)
        self._tolerance[0] = 0

        # By template again
        out_of_retries = traits["index_failures"] >= jobs["failures_per_index"][self.workload]
        self.owner = self._membership(self.workload, np.where(self.fails_owner | out_of_retries, _FATAL, 1))
        self.would_fail_owner: Mask = self.ended_by_one(self.owner, self._tolerance) > 0
        # The pods of a Job that is stopping go whatever we do, so it is not we who stop their group.
        going_anyway = self._tolerance[self.workload] < 0
        counts_as = np.where(optional, 1, _FATAL * traits["stops_group"]) * ~going_anyway
        self.group = self._membership(group, counts_as)
        # The group whose leader a gang follows. The gang is lost with it, but not the other way round.
        can_stop = totals(self.group.unit, None, size) > 0
        self.outer_group: Ints = traits["outer_group"] * (can_stop[traits["outer_group"]] & (pods > 0))
        self.memberships = [each for each in (self.group, self.owner) if each.unit.any()]
        self.in_any: Mask = (self.group.unit > 0) | (self.outer_group > 0) | (self.owner.unit > 0)
        self.members: Ints = (  # rows
            np.flatnonzero(draft.running.used & self.in_any[draft.running.template])
            if self.memberships
            else np.zeros(0, np.int64)
        )
        self._latest: tuple[int, Ints] | None = None

    def _membership(self, unit: Ints, counts_as: Ints) -> Membership:
        if not unit.any():
            return Membership(unit, counts_as)
        all_pods = totals(unit, counts_as * self._draft.templates.pods, len(self._tolerance))
        return Membership(unit * (all_pods > self._tolerance)[unit], counts_as)

    def __len__(self) -> int:
        return len(self._tolerance)

    def sum(self, amounts: Floats | Mask) -> Floats:
        """By unit, the sum of an amount that is given for each of `members`."""
        kinds = self._draft.running.template[self.members]
        sums = np.zeros(len(self))
        for unit in (self.group.unit, self.outer_group, self.owner.unit):
            sums += np.bincount(unit[kinds], amounts, len(self))
        sums[0] = 0
        return sums

    def ended_by_one(self, membership: Membership, tolerance: Ints) -> Ints:
        """By template, the unit that one eviction would end; 0 if that survives it, or is lost already."""
        left = tolerance[membership.unit]
        ended: Ints = membership.unit * ((left >= 0) & (membership.counts_as > left))
        return ended

    def lost_already(self, tolerance: Ints) -> Mask:
        """By template, whether its pods' work goes with a unit that is lost."""
        lost = tolerance < 0
        found: Mask = lost[self.group.unit] | lost[self.outer_group] | lost[self.owner.unit]
        return found

    def tolerance(self) -> Ints:
        """By unit, how many more evictions it survives in the draft. Negative if it is known to be lost."""
        draft = self._draft
        if not self.memberships:
            return self._tolerance
        if self._latest is None or self._latest[0] != draft.version:
            self._latest = draft.version, self._tolerance_now()
        return self._latest[1]

    def _tolerance_now(self) -> Ints:
        draft, running = self._draft, self._draft.running
        left = self._tolerance - self._used_by(draft.victims)
        # A terminating pod uses up tolerance, but does not prove a unit lost: it may only be scaling down.
        leaving = draft.memo("tolerance of terminating pods", lambda: self._used_by(draft.terminating))
        # The exception is a Job whose pods were evicted. Its count of failures may include them already.
        evicted = draft.memo(
            "tolerance of evicted pods",
            lambda: self._used_by(row for row in draft.terminating if running.pod(row).disruption),
        )
        lost = (left < 0) | (self.is_owner & (left - evicted + self._failed < 0))
        lost[self._restarting()] = True
        lost[0] = False
        return np.where(lost, LOST, np.maximum(0, left - leaving))

    def _used_by(self, rows: Iterable[int]) -> Ints:
        kinds = self._draft.running.template[np.fromiter(rows, np.int64)]
        used = np.zeros(len(self), np.int64)
        for unit, counts_as in self.memberships:
            used += totals(unit[kinds], counts_as[kinds], len(self))
        return used

    def _restarting(self) -> list[int]:
        """The groups that an eviction has just stopped, and whose whole loss was counted then."""
        draft, numbers = self._draft, self._draft.templates.units.numbers

        def is_evicted(uid: str) -> bool:
            return uid not in draft.running.rows or uid in draft.running.terminating

        if not self.group.unit.any():
            return []
        return draft.memo("groups stopped lately", self._stopped_lately) + [
            numbers.get(f"{victim.pod.namespace}/{victim.job}", 0)
            for plan in draft.plans
            for each in plan.assignments
            for victim in each.victims
            if victim.job and is_evicted(victim.pod.uid)
        ]

    def _stopped_lately(self) -> list[int]:
        draft, running = self._draft, self._draft.running
        numbers = draft.templates.units.numbers
        stopped = {
            numbers[key]: at
            for key, at in draft.cluster.ledger.recent_losses.stopped_at.items()
            if at > draft.now - _RESTARTING_FOR and key in numbers
        }
        if not stopped:
            return []
        # Once a member has started again, the group is back at work.
        last_start = np.zeros(len(self))
        np.maximum.at(
            last_start, self.group.unit[running.template[self.members]], running.started[self.members]
        )
        return [number for number, at in stopped.items() if last_start[number] < int(at)]


def unit_traits(draft: Draft) -> NDArray[Any]:
    """By template, the numbers of its group and workload, and its part in them. The fields are `_TRAITS`."""
    return draft.templates.column("units", partial(_traits, draft.templates.units), _TRAITS, intrinsic=True)


def _traits(table: UnitTable, template: Template) -> tuple[int, ...]:
    life, group = template.lifecycle, template.lifecycle.group
    return (
        table.numbers[group.key] if group else 0,
        table.numbers.get(group.part_of, 0) if group else 0,
        table.workloads.get(life.workload, 0),
        group.minimum if group else 0,
        life.index_failures,
        bool(life.gang),
        bool(group and group.role != "follower"),
        bool(group and group.optional),
        life.fails_owner,
    )
