"""Which new pod replaces which moved one. It is told of every pod, so no two moves claim the same."""

from collections import defaultdict
from dataclasses import dataclass
from math import inf

from priority_operator.execution.run import Run, VictimState
from priority_operator.model.pods import Pod
from priority_operator.planner.plan import Victim

# Seconds.
# After its move is undone a replacement is about to be deleted, and nothing may be evicted for it meanwhile.
_KEPT_AFTER_UNDOING = 5.0
_JOB_BACK_OFF = 600.0  # the longest that a Job waits before it makes a failed pod again
PLACED_WITHIN = 30.0  # for a controller to make a replacement, and the scheduler to bind it
_USUALLY_PLACED_WITHIN = 1.0  # one that takes longer holds up no other move
RESTS_FOR = 600.0  # a replacement is not moved again this soon, so that no workload goes back and forth


@dataclass(slots=True)
class Followed:
    """One move that has started."""

    victim: Victim
    since: float
    pod: Pod | None = None  # the replacement, as last seen
    ready_since: float = inf
    lost: bool = False  # the replacement was deleted, or failed
    until: float = inf  # when it is forgotten; infinite while a run looks after it

    def awaits(self, new: Pod) -> bool:
        old = self.victim.pod
        same_identity = new.key == old.key or old.template.owner_kind != "StatefulSet"
        return self.pod is None and new.uid != old.uid and same_identity


class Replacements:
    def __init__(self) -> None:
        self.moves: dict[str, Followed] = {}  # by the old pod's UID
        self._by_workload = defaultdict[str, list[Followed]](list)
        self._rests_until: dict[str, float] = {}  # by the replacement's UID

    def follow(self, run: Run, now: float) -> None:
        """Call it after each step, before its actions are sent."""
        under_way = {
            uid
            for uid in run.moves
            if not run.ended and run.victims[uid] in (VictimState.Planned, VictimState.Sent)
        }
        for victim in run.plan.moves if under_way else ():
            known, uid = self.moves.get(victim.pod.uid), victim.pod.uid
            if uid in under_way and not (known and known.since >= run.moves[uid]):
                self.expect(victim, run.moves[uid])
            elif uid in under_way and known:
                known.victim = victim  # its place may have changed
        for uid in run.moves.keys() - under_way:
            if (known := self.moves.get(uid)) and (known.since, known.until) == (run.moves[uid], inf):
                self.let_go(known, run.victims[uid] in (VictimState.Evicted, VictimState.Unconfirmed), now)

    def expect(self, victim: Victim, since: float) -> Followed:
        self._forget(victim.pod.uid)
        followed = self.moves[victim.pod.uid] = Followed(victim, since)
        self._by_workload[victim.pod.template.lifecycle.workload].append(followed)
        return followed

    def let_go(self, followed: Followed, evicted: bool, now: float) -> None:
        """A pod that was evicted first is followed until its replacement is bound, even past its plan."""
        if not evicted:
            followed.until = now + _KEPT_AFTER_UNDOING
        elif followed.pod:
            followed.until = now + PLACED_WITHIN
            self._settle(followed, now)
        else:
            template = followed.victim.pod.template
            back_off = _JOB_BACK_OFF if template.owner_kind == "Job" else 0
            followed.until = now + template.lifecycle.grace + back_off + PLACED_WITHIN

    def _settle(self, followed: Followed, now: float) -> None:
        if followed.pod and followed.pod.node:
            self._rests_until[followed.pod.uid] = now + RESTS_FOR
            self._forget(followed.victim.pod.uid)

    def pod_changed(self, old: Pod | None, new: Pod | None, now: float) -> list[str]:
        """Returns the UIDs of the old pods whose moves this concerns."""
        if not self.moves:
            return []
        is_new = new is not None and not (old and old.uid == new.uid)
        changed = [
            each
            for each in (self._by_workload.get(old.template.lifecycle.workload, ()) if old else ())
            if old and each.pod and each.pod.uid == old.uid
        ]
        for each in changed:
            if new and not is_new and not (new.deadline or new.finished):
                self._note(each, new, now)
            else:
                each.lost, each.until = True, each.until if each.until == inf else now
        if new and is_new:
            waiting = self._by_workload.get(new.template.lifecycle.workload, ())
            # The moves of live plans come first: one that was undone gets no replacement of its own.
            if taker := max(
                (each for each in waiting if each.awaits(new)), key=lambda each: each.until, default=None
            ):
                self._note(taker, new, now)
                changed.append(taker)
        return [each.victim.pod.uid for each in changed]

    def _note(self, followed: Followed, pod: Pod, now: float) -> None:
        followed.pod, followed.ready_since = pod, min(followed.ready_since, now) if pod.ready else inf
        if followed.until < inf:
            followed.until = min(followed.until, now + PLACED_WITHIN)
            if not followed.victim.starts_first:
                self._settle(followed, now)

    def forget_old(self, now: float) -> None:
        for uid in [uid for uid, each in self.moves.items() if each.until <= now]:
            self._forget(uid)
        self._rests_until = {uid: until for uid, until in self._rests_until.items() if until > now}

    def _forget(self, uid: str) -> None:
        if followed := self.moves.pop(uid, None):
            workload = followed.victim.pod.template.lifecycle.workload
            self._by_workload[workload] = [
                each for each in self._by_workload[workload] if each is not followed
            ]
            if not self._by_workload[workload]:
                del self._by_workload[workload]

    # Questions

    @property
    def pods(self) -> dict[str, Pod]:
        """The replacements that exist, by the old pod's UID."""
        return {uid: each.pod for uid, each in self.moves.items() if each.pod and not each.lost}

    @property
    def resting(self) -> frozenset[str]:
        return frozenset(self._rests_until)

    def extra_pods(self, workload: str) -> int:
        """How much of a Deployment's surge its moves in flight use."""
        return sum(
            each.victim.starts_first and each.until == inf for each in self._by_workload.get(workload, ())
        )

    def being_placed(self, now: float) -> set[str]:
        """The old pods whose replacements the scheduler is about to put wherever it likes."""
        return {
            uid
            for uid, each in self.moves.items()
            if each.victim.starts_first
            and now < each.since + _USUALLY_PLACED_WITHIN
            and not (each.pod and each.pod.node)
        }
