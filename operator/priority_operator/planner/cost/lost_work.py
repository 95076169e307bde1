"""What owners really lose by an eviction, in node-hours.

A unit is what is lost together: a gang, a leader with its followers, or a Job that fails. Each evicted pod
deals its unit some hits, and the unit is lost whole once these exceed its margin.
"""

from collections.abc import Iterable

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask, totals
from priority_operator.model.jobs import UNLIMITED
from priority_operator.planner.devices.usage import device_shares
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Victim
from priority_operator.planner.shields.victim_info import victim_infos

_FATAL = 2 * UNLIMITED


class Losses:
    def __init__(self, draft: Draft) -> None:
        self._draft, templates, running = draft, draft.templates, draft.running
        self._share = device_shares(draft)
        for resource, mean in draft.nodes.average.items():
            self._share = np.maximum(self._share, templates.requests(resource) / mean)
        self._share[victim_infos(draft).placeholder] = 0

        # By template
        groups, self._job = templates.groups, templates.jobs
        limits = templates.units.job_limits(draft.cluster.jobs)
        self._spare: Ints = limits["spare_failures"]
        self._failed: Ints = limits["failed"]
        failures = templates.column(
            "index failures", lambda each: each.lifecycle.index_failures, np.int64, intrinsic=True
        )
        self._job_hits: Ints = np.where(failures >= limits["failures_per_index"][self._job], _FATAL, 1)
        self.fails_job: Mask = (self._job > 0) & (self._job_hits > self._spare[self._job])
        in_gang = templates.column("in gang", lambda each: bool(each.lifecycle.gang), intrinsic=True)
        leads = templates.column(
            "leads",
            lambda each: bool(each.lifecycle.group and each.lifecycle.group.role == "leader"),
            intrinsic=True,
        )
        self.hits: Ints = np.where(groups > 0, in_gang | leads, self._job_hits)
        self.unit: Ints = np.where(groups > 0, groups, self._job)

        # By unit
        size = len(templates.units)
        self.is_job: Mask = totals(self._job, templates.pods, size) > 0
        self._margin: Ints = np.where(self.is_job, self._spare, 0)
        # A Job that survives the loss of all its pods is so many lone pods.
        breakable = totals(self.unit, self.hits * templates.pods, size) > self._margin
        self.unit = np.where(breakable[self.unit] & (templates.pods > 0), self.unit, 0)
        self.members: Ints = (
            np.flatnonzero(running.used & (self.unit > 0)[running.template])
            if self.unit.any()
            else np.zeros(0, int)
        )
        self.any_units = bool(len(self.members))
        kinds = running.template[self.members]
        # A gang has made progress only since it was last whole, or last checkpointed.
        self._since = np.zeros(size)
        gang_rows = self.members[in_gang[kinds]]
        np.maximum.at(self._since, self.unit[running.template[gang_rows]], running.work_since[gang_rows])
        for key in draft.cluster.pending_gangs:
            self._margin[templates.units.numbers.get(key, 0)] = -1
        self._margin[0] = 0
        finished = np.where(limits["working_since"] > 0, draft.now - limits["working_since"], 0)
        self.whole: Floats = np.maximum(
            np.bincount(self.unit[kinds], self.own(self.members), size),
            np.bincount(self.unit[kinds], self._share[kinds], size) * finished / 3600,
        )

    def own(self, rows: Ints) -> Floats:
        running = self._draft.running
        kinds, since = running.template[rows], running.work_since[rows]
        if len(self.members):
            since = np.maximum(since, self._since[self.unit[kinds]])
        work: Floats = (
            self._share[kinds]
            * np.minimum(np.maximum(0, self._draft.now - since), running.work_limit[rows])
            / 3600
        )
        return work

    def margins(self) -> Ints:
        """The hits that each unit still survives in the draft; negative for one that is lost already."""
        draft = self._draft

        def hits_by(rows: Iterable[int]) -> Ints:
            kinds = draft.running.template[np.fromiter(rows, np.int64)]
            return totals(self.unit[kinds], self.hits[kinds], len(self._margin))

        def compute() -> Ints:
            margin = self._margin - hits_by(draft.victims)
            after = margin - draft.memo("terminating hits", lambda: hits_by(draft.terminating))
            # A Job's failures may include its terminating pods already, so it is lost only beyond doubt.
            return np.where((margin >= 0) & (after + self._failed >= 0), np.maximum(0, after), after)

        return draft.memo(("margins", draft.version), compute) if len(self.members) else self._margin

    def victims(self, rows: list[int]) -> list[Victim]:
        """What each of these loses, if they go in this order. The one that ends a unit bears its loss."""
        draft, victims = self._draft, []
        margins = self.margins().copy()
        own = self.own(np.array(rows, np.int64)).tolist()
        borne = np.zeros(len(margins))
        for row, work in zip(rows, own, strict=True):
            pod, kind = draft.running.pod(row), draft.running.template[row]
            unit, job, fails = self.unit[kind], "", False
            if unit:
                was_whole = margins[unit] >= 0
                margins[unit] -= self.hits[kind]
                if margins[unit] < 0:
                    work = float(self.whole[unit] - borne[unit]) if was_whole else 0
                    job = draft.templates.units.keys[unit].partition("/")[2]
                    fails = bool(was_whole and (self.is_job[unit] or self.fails_job[kind]))
                borne[unit] += work
            victims.append(Victim(pod, work, job=job, fails_job=fails))
        return victims


def losses(draft: Draft) -> Losses:
    return draft.memo("losses", lambda: Losses(draft.weak))
