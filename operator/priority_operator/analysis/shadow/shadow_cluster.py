"""Turns a copy of the view into the shadow cluster, and plays the part of its controllers and kubelets."""

from collections.abc import Callable, Iterable

import numpy as np
from msgspec.structs import replace

from priority_operator.analysis.shadow.episode import Changes, Differences, Seat, is_adoptable
from priority_operator.analysis.simulation.device_allocation import allocated_for
from priority_operator.analysis.simulation.pdb_status import counted_anew
from priority_operator.model.arrays import totals
from priority_operator.model.pods import Pod, Template, Waiting
from priority_operator.model.wire import derived_name
from priority_operator.planner.devices.needs import uses_devices
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Victim
from priority_operator.planner.shields.victim_info import victim_info
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.record import Preemption

# Seconds that a replacement is taken to need at most. A pod that was once unready looks slow ever after.
_LONGEST_START_UP = 120
_REPLACES = "+"  # in the UID of a replacement, after its seat


def seat_key(pod: Pod) -> str:
    return pod.uid.partition(_REPLACES)[0]


def is_replacement(pod: Pod) -> bool:
    """Whether it replaces the victim of a shadow plan, and so exists only in the shadow."""
    return _REPLACES in pod.uid


class ShadowCluster:
    """Changes `view` and `differences`, and notes in `changes` what the episode must keep."""

    def __init__(
        self, view: Cluster, differences: Differences, now: float, pause: Callable[[], None]
    ) -> None:
        self.view, self.seats, self.now, self._pause = view, differences.seats, now, pause
        self.changes = Changes()
        self.real: dict[str, Pod] = {}  # the real pods that are taken out, by UID
        self._adopted: dict[Template, Template] = {}
        self._outdated_pdbs: set[str] = set()

        for uid, (key, seat) in differences.real_pods.items():
            if seat in self.seats and (pod := view.pods.get(key)) and pod.uid == uid:
                self.real[uid] = pod
        for key, each in list(self.seats.items()):
            if each.pod and each.pod.node and each.pod.node not in view.nodes:
                self.changes.dropped.add(key)
                self.seats[key] = Seat(None)
        for pod in self.real.values():
            self._take_out(pod)
        for each in self.seats.values():
            self._put_in(each)
        for job in differences.jobs.values():
            view.jobs.put(job)
        for name in differences.preempted_for:
            view.ledger.forget(name)
        for record in differences.enforced:
            self._note(record)

    def draft(self) -> Draft:
        self._count_pdbs()
        return Draft(self.view, self.now, observing=True)

    def waiting(self) -> list[Pod]:
        """As the view has them: those of observed classes as if these were managed."""
        pods = (each.pod for each in self.seats.values() if each.pod and each.pod.waiting)
        return list(filter(None, map(self.view.current, pods)))

    def is_adopted(self, pod: Pod) -> bool:
        original = self.seats[seat_key(pod)].pod
        return original is not None and original.template is not pod.template

    def update(self, key: str, seat: Seat) -> None:
        self.seats[key] = self.changes.seats[key] = seat

    def drop(self, pod: Pod) -> None:
        """Stops planning for a Pending pod."""
        self._take_out(pod)
        del self.seats[seat_key(pod)]
        self.changes.dropped.add(seat_key(pod))

    def bind(self, pod: Pod, node: str, start_up: bool = True) -> None:
        key = seat_key(pod)
        original = self.seats[key].pod
        assert original
        bound = replace(original, node=node, waiting=None, phase="Running", started=self.now, ready=False)
        self._take_out(pod)
        claims = allocated_for(self.draft(), bound) if uses_devices(self.view, pod.template) else ()
        ready_at = self.now + start_up * max(0, min(pod.start_up, _LONGEST_START_UP))
        self.update(key, self.seats[key]._replace(pod=bound, claims=tuple(claims), ready_at=ready_at))
        self._put_in(self.seats[key])

    def evict(self, victims: Iterable[Victim]) -> None:
        """Each gets a replacement, if its owner would make one. That of a moved pod gets its place."""
        moved = []
        for victim in victims:
            pod = victim.pod
            if not self.view.current(pod):  # its Job has failed
                continue
            self._end(pod)
            if victim.fails_job:
                self._fail_owner(pod)
            elif victim_info(self.view, pod.template).comes_back and not pod.template.lifecycle.pinned:
                replacement = self._replace(pod)
                moved += [(replacement, victim.move)] if victim.move else []
        for replacement, move in moved:  # only now, since in a chain one takes the room of another
            self.bind(replacement, move.node, start_up=not move.starts_first)

    def enforce(self, record: Preemption) -> None:
        """Later plans count it in budgets, and spare the workloads that it has cost most."""
        self.changes.enforced.append(record)
        self._note(record)

    def _note(self, record: Preemption) -> None:
        self._pause()
        self.view.ledger.forget(record.name)
        self.view.ledger.note(record)

    def _end(self, pod: Pod) -> None:
        self._take_out(pod)
        self.update(seat_key(pod), Seat(None))
        if job := self.view.jobs.get(pod.template.lifecycle.job.replace("/Job/", "/", 1)):
            job = self.changes.jobs[job.key] = replace(job, spare_failures=job.spare_failures - 1)
            self.view.jobs.put(job)

    def _fail_owner(self, victim: Pod) -> None:
        running, workload = self.view.running, victim.template.lifecycle.workload
        alike = running.templates.column(
            "workload", lambda each: hash(each.lifecycle.workload), np.int64, intrinsic=True
        )
        rows = np.flatnonzero(running.used & (alike[running.template] == hash(workload))).tolist()
        for pod in [running.pod(row) for row in rows] if workload else ():
            self._end(pod)

    def _replace(self, pod: Pod) -> Pod:
        key = seat_key(pod)
        replacement = Pod(
            derived_name("", pod.uid, self.now).replace("-", key + _REPLACES),
            pod.key,
            pod.template,
            pod.owner,
            node="",
            started=self.now,
            phase="Pending",
            ready=False,
            waiting=Waiting(scheduler=pod.template.lifecycle.scheduler, since=self.now),
            start_up=pod.start_up,
        )
        self.update(key, Seat(replacement))
        self._put_in(self.seats[key])
        return replacement

    def _take_out(self, pod: Pod) -> None:
        self._pause()
        view = self.view
        view.pods.drop(pod.key)
        self._outdated_pdbs.update(view.pdb_index.keys_over(pod.template))
        for claim in list(view.devices.by_user.get(pod.uid, {}).values()):
            claim = replace(claim, users=tuple(each for each in claim.users if each != pod.uid))
            if not claim.users and claim.freed_with_users:
                claim = replace(claim, allocated=False, devices=(), reach=None)
            view.device_claims.put(claim)

    def _put_in(self, seat: Seat) -> None:
        self._pause()
        if not (pod := seat.pod):
            return
        if pod.waiting:
            pod = self._adopt(pod)
        elif seat.ready_at > self.now:
            self.changes.alarms.append(seat.ready_at)
        elif seat.ready_at:
            pod = replace(pod, ready=True)
        self.view.pods.put(pod)
        self._outdated_pdbs.update(self.view.pdb_index.keys_over(pod.template))
        for claim in seat.claims:
            self.view.device_claims.put(claim)

    def _adopt(self, pod: Pod) -> Pod:
        template, classes = pod.template, self.view.classes
        if template not in self._adopted:
            self._adopted[template] = template
            if is_adoptable(self.view, pod):
                self._adopted[template] = replace(template, never_preempts=True)
                stored = classes[template.class_name]
                notes = replace(stored.metadata.annotations, preemption="managed")
                # Not `put`, after which every running pod would be judged again, with the same result.
                classes[stored.key] = replace(stored, metadata=replace(stored.metadata, annotations=notes))
        return replace(pod, template=self._adopted[template])

    def _count_pdbs(self) -> None:
        """Their real status shows the scheduler's deeds, and lags behind them, so the pods are counted."""
        view, running = self.view, self.view.running
        healthy, self._outdated_pdbs = dict.fromkeys(self._outdated_pdbs, 0), set()
        if not healthy:
            return
        serving = running.used & running.ready
        serving[[running.rows[uid] for uid in running.terminating]] = False
        counts = totals(running.template[serving], None, len(running.templates))
        for namespace in {key.partition("/")[0] for key in healthy}:
            for slot in np.flatnonzero(running.templates.in_namespace(namespace) & (counts > 0)).tolist():
                self._pause()
                template = running.templates.at[slot]
                assert template
                for key in healthy.keys() & view.pdb_index.keys_over(template):
                    healthy[key] += int(counts[slot])
        for key, count in healthy.items():
            pdb = view.pdbs[key]
            # Without a count of the expected pods, the disruption controller allows nothing.
            if pdb.status.expected_pods or isinstance(pdb.spec.min_available, int):
                view.pdbs.put(counted_anew(pdb, count, pdb.status.expected_pods))
