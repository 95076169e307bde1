"""The promises over thousands of interleavings, and proof that breaking one would show."""

from collections import Counter

import pytest

from priority_operator.execution import evictions, proofs, recovery, results, step
from priority_operator.execution.actions import Failure
from priority_operator.execution.run import VictimState
from priority_operator.planner import review
from priority_operator.planner.reasons import Reason
from tests.support.virtual import Game

SEEDS = 1500


def test_the_promises_hold_however_events_interleave():
    endings, evicted, for_gangs = Counter(), 0, 0
    for seed in range(SEEDS):
        try:
            game = Game(seed).play()
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
        endings += game.endings
        evicted += len(game.server.evictions)
        for_gangs += sum(len(each.status.evicted) for each in game.server.records.values() if each.spec.plan)
    assert evicted > SEEDS and for_gangs > SEEDS / 4
    seen = {reason.name for reason in endings}
    assert seen >= {"Bound", "PodGone", "NodeGone", "RoomTaken", "Rival", "Budget", "Protected", "PDB"}
    assert seen >= {
        "EvictionDenied",
        "StaleView",
        "ApiFailure",
        "NotRecorded",
        "Superseded",
        "VictimNotNeeded",
    }
    assert Reason.InternalError not in endings


def test_the_promises_hold_with_a_restart_at_every_step():
    restarts = 0
    for seed in range(SEEDS, SEEDS + 30):
        for moment in range(1, Game(seed).play().steps + 1):
            Game(seed, restart_at=moment).play()
            restarts += 1
    assert restarts > 500


def _lost_reply_counts(run, victim, failed, now, real=results._eviction_failed):
    if failed.failure is Failure.NoAnswer:
        results._evicted(run, victim, now)
    else:
        real(run, victim, failed, now)


def _gone_counts(cluster, parts):
    victims = (each for record in parts for each in record.spec.victims)
    return {
        each.uid: VictimState.Planned if cluster.current(each) else VictimState.Evicted for each in victims
    }


def _first_member_only(self, real=review._Review.of_the_whole):
    self._crowded = lambda: None
    self.of_member = lambda each, of=self.of_member: of(each) if each is self._plan.assignments[0] else None
    return real(self)


PLANTED = {
    "no review": (review, "verdict_on", lambda *_: review.Verdict(), "would not fit|spared|forbids|not held"),
    "proofs never age": (proofs.Proof, "holds", lambda *_: True, "would not fit|spared|forbids|not held"),
    "no nomination": (step, "hold_room", lambda *_: [], "not held"),
    "no record": (evictions, "WriteRecord", lambda record: evictions.ReadPdbs(()), "no record"),
    "PDBs are not read": (results, "_pdbs_allow", lambda *_: True, "PDB"),
    "budgets are not reviewed": (review._Review, "_overdrawn", lambda self: None, "forbids"),
    "a lost request counts": (results, "_eviction_failed", _lost_reply_counts, "differ"),
    "a new leader counts what is gone": (recovery, "_victim_states", _gone_counts, "differ"),
    "one member speaks for a gang": (
        review._Review,
        "of_the_whole",
        _first_member_only,
        "would not fit|spared",
    ),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_caught(fault, monkeypatch):
    *patch, complaint = PLANTED[fault]
    monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(SEEDS):
            Game(seed).play()
