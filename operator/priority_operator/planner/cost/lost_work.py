"""What owners really lose by an eviction, in node-hours. Records show this figure, without any weight."""

import numpy as np

from priority_operator.model.arrays import Floats, Ints
from priority_operator.planner.cost.units import Units
from priority_operator.planner.devices.usage import device_shares
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Victim
from priority_operator.planner.shields.victim_info import victim_infos


class Losses:
    def __init__(self, draft: Draft) -> None:
        self._draft, templates, running = draft, draft.templates, draft.running
        # By template, the largest part of an average node that a pod takes, over all resources.
        self._size = device_shares(draft)
        for resource, mean in draft.nodes.average.items():
            self._size = np.maximum(self._size, templates.requests(resource) / mean)
        self._size[victim_infos(draft).placeholder] = 0

        units = self.units = Units(draft)
        self.any_units = bool(units.memberships)
        rows, kinds = units.members, running.template[units.members]
        # One member's checkpoint saves the work of its whole gang.
        saved = units.in_gang[kinds] & (running.work_since[rows] > running.started[rows])
        self._checkpoint = np.zeros(len(units))
        np.maximum.at(self._checkpoint, units.group.unit[kinds[saved]], running.work_since[rows[saved]])
        self._checkpoint[0] = 0

        # By unit. A Job that fails also loses what its finished pods did since it started.
        self._unit_size = units.sum(self._size[kinds])
        age = np.where(units.working_since > 0, draft.now - units.working_since, 0)
        self.whole: Floats = np.maximum(units.sum(self.own(rows)), self._unit_size * age / 3600)

    def own(self, rows: Ints) -> Floats:
        """The work of each pod alone, since its start or its last checkpoint."""
        running = self._draft.running
        kinds, since = running.template[rows], running.work_since[rows]
        if self.any_units:
            since = np.maximum(since, self._checkpoint[self.units.group.unit[kinds]])
        seconds = np.minimum(np.maximum(0, self._draft.now - since), running.work_limit[rows])
        work: Floats = self._size[kinds] * seconds / 3600
        return work

    def victims(self, rows: list[int]) -> list[Victim]:
        """What each of these loses, if they go in this order. The one that ends a unit bears its loss."""
        draft, units, victims = self._draft, self.units, []
        tolerance = units.tolerance().copy()
        borne = np.zeros(len(units))  # by the earlier of these victims
        for row, work in zip(rows, self.own(np.array(rows, np.int64)).tolist(), strict=True):
            kind = draft.running.template[row]
            group, owner = units.group.unit[kind], units.owner.unit[kind]
            belongs_to = [unit for unit in (group, units.outer_group[kind], owner) if unit]
            lost_before = [unit for unit in belongs_to if tolerance[unit] < 0]
            for membership in units.memberships:
                if membership.unit[kind]:
                    tolerance[membership.unit[kind]] -= membership.counts_as[kind]
            lost = [unit for unit in belongs_to if tolerance[unit] < 0]
            ended = [unit for unit in lost if unit not in lost_before]
            if lost_before:
                work = 0
            elif ended:
                work = max(0.0, *(float(self._unrecorded(unit) - borne[unit]) for unit in ended))
            borne[belongs_to] += work
            name = draft.templates.units.keys[lost[0]].partition("/")[2] if lost else ""
            victims.append(Victim(draft.running.pod(row), work, job=name, fails_job=bool(owner in ended)))
        return victims

    def _unrecorded(self, unit: int) -> float:
        """A group may restart inside its old pods. What it lost when it last stopped is not lost again."""
        draft = self._draft
        stopped_at = draft.cluster.ledger.recent_losses.stopped_at.get(draft.templates.units.keys[unit])
        if stopped_at is None or self.units.is_owner[unit]:
            return float(self.whole[unit])
        return float(min(self.whole[unit], self._unit_size[unit] * (draft.now - stopped_at) / 3600))


def losses(draft: Draft) -> Losses:
    return draft.memo("losses", lambda: Losses(draft.weak))


def workload_hashes(draft: Draft) -> Ints:
    """By template, for looking up many workloads at once."""
    return draft.templates.column(
        "workload", lambda each: hash(each.lifecycle.workload), np.int64, intrinsic=True
    )
