"""The promises of moves over many interleavings, and proof that breaking one would show."""

from collections import Counter
from functools import partial

import pytest

from priority_operator.execution import evictions, leftovers, moves
from priority_operator.execution.replacements import Replacements
from priority_operator.execution.run import new_run
from priority_operator.execution.world import World
from priority_operator.planner.reasons import Reason
from tests.support.offline import NOW, cluster_of, decision, put, replica
from tests.support.virtual_moves import GameWithMoves
from tests.unit.test_moves import PINNED, scattered

SEEDS = 400


def test_the_promises_hold_however_events_interleave():
    seen = Counter()
    for seed in range(SEEDS):
        try:
            game = GameWithMoves(seed).play()
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
        seen += game.endings + Counter(undone=game.undone)
        for record in game.server.records.values():
            orders = [each.move.order if each.move else "Evicted" for each in record.casualties]
            seen.update(orders)
            seen["mixed"] += {"Evicted", "ReplacementFirst"} <= set(orders)
            seen["chain"] += any(
                each.move and each.move.from_node != record.spec.node for each in record.casualties
            )
    assert seen["ReplacementFirst"] > SEEDS / 8 and seen["undone"] > SEEDS / 10
    assert all(seen[each] for each in ("EvictionFirst", "mixed", "chain"))
    assert all(
        seen[each] for each in (Reason.MoveFailed, Reason.NoPlace, Reason.NotMovable, Reason.Superseded)
    )
    assert not seen[Reason.InternalError]


def test_the_promises_hold_with_a_crash_at_every_step():
    games = (GameWithMoves(seed).play() for seed in range(SEEDS, 2 * SEEDS))
    crashes = 0
    for seed, game in enumerate(games, SEEDS):
        if any(each.spec.move_count for each in game.server.records.values()):
            for moment in range(1, min(game.steps, 40) + 1):
                GameWithMoves(seed, restart_at=moment).play()
                crashes += 1
        if crashes > 250:
            return
    raise AssertionError("too few games have moves")


def _chores_but(kind, real=leftovers.chores):
    return lambda *arguments: (each for each in real(*arguments) if not isinstance(each, kind))


PLANTED = {
    "the old pod does not wait": (moves, "_may_go", lambda world, followed: True, "short"),
    "nothing is undone": (leftovers, "chores", _chores_but(leftovers.Reattach), "stays detached"),
    "place holders stay": (leftovers, "chores", _chores_but(leftovers.RemoveHolder), "does not end"),
    "no place is held": (moves, "_is_held", lambda world, victim: True, "not held"),
    "the surge is ignored": (Replacements, "extra_pods", lambda self, workload: 0, "surge"),
    "victims do not wait for moves": (
        evictions,
        "due_now",
        lambda *given: given[-1],
        "before the moves|short|not held",
    ),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_caught(fault, monkeypatch):
    *patch, complaint = PLANTED[fault]
    monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(SEEDS):
            GameWithMoves(seed).play()


def test_a_move_ends_if_the_pdb_still_refuses_long_after_the_replacement_is_available():
    world_of = partial(World, cluster := cluster_of(*scattered(), PINNED))
    run, replacements = new_run(decision(cluster), NOW), Replacements()
    run.moves = {"default/web": NOW}
    replacements.follow(run, NOW)
    put(cluster, replica("web", 2, 2, "big", revision="r1.moving"), replica("new", 2, 2, "small"))
    replacements.pod_changed(None, cluster.pods["default/new"], NOW)
    for seconds, ending in ((29, None), (31, Reason.PDB)):
        moves.end_if_a_move_failed(run, world_of(NOW + seconds, replacements), run.plan.victims)
        assert run.ending is ending
