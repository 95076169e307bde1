"""The what-if mechanism: it leaves the view alone, and rolls back exactly."""

import gc
import random
import weakref

import numpy as np
import pytest
from msgspec.structs import replace

from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Assignment, Plan, Victim
from priority_operator.sandbox.objects import eviction_policy, node
from tests.support.offline import NOW, cluster_of, decision, pdb, pending, running, terminating, victims


def busy_cluster():
    pods = [
        running(
            f"low-{n}",
            1,
            1,
            "ab"[n % 2],
            labels={"app": "db"},
            terminationGracePeriodSeconds=(30, 600)[n % 3 == 0],
        )
        for n in range(7)
    ]
    waiting = [pending(f"urgent-{n}", 6, 2) for n in range(3)]
    return cluster_of(
        node("a"),
        node("b"),
        *pods,
        terminating(running("slow", 1, 1, "b"), -900),
        *waiting,
        pdb("db", {"app": "db"}, 3),
    )


def state(draft):
    holds = sorted((uid, hold.slot) for each in draft.holds.values() for uid, hold in each.items())
    free = draft.free("cpu", 6).tolist()
    rows = np.flatnonzero(draft.staying).tolist()
    return (
        holds,
        free,
        rows,
        dict(draft.leaving),
        dict(draft.leaving_later),
        dict(draft.victims),
        +draft.pdbs.spent,
        len(draft.plans),
    )


@pytest.mark.parametrize("seed", range(30))
def test_any_changes_roll_back_to_any_checkpoint(seed):
    rng, cluster = random.Random(seed), busy_cluster()
    draft, marks = Draft(cluster, NOW), []
    lows = [Victim(each, pdb="default/db") for each in cluster.pods.values() if each.node]
    waiting = [each for each in cluster.pods.values() if each.waiting]
    for _ in range(25):
        marks.append((draft.checkpoint(), state(draft)))
        rng.choice(
            [
                lambda: draft.add(
                    Plan((Assignment(rng.choice(waiting), rng.choice("ab"), tuple(rng.sample(lows, 2))),))
                ),
                lambda: draft.victims and draft.spare(rng.choice(list(draft.victims))),
                lambda: draft.release(rng.choice(waiting)),
                lambda: draft.wait(rng.choice((100, 700, 1000))),
            ]
        )()
    for checkpoint, before in reversed(marks[:: rng.randint(1, 5)]):
        draft.rollback(checkpoint)
        assert state(draft) == before


def test_supposing_other_objects_never_touches_the_view():
    cluster = busy_cluster()
    heard, before, plan = [], state(Draft(cluster, NOW)), decision(cluster, "urgent-0")
    for store in cluster.stores.values():
        store.indexers.append(lambda *change: heard.append(change))
    draft = Draft(cluster, NOW)
    with draft.trial():
        for name in victims(plan):
            draft.put("Pod", f"default/{name}", None)
        for index in range(20):
            draft.put("Node", f"new-{index}", replace(cluster.nodes["a"], name=f"new-{index}"))
        keep = cluster_of(eviction_policy("keep", asVictim={"protected": True})).eviction_policies["keep"]
        draft.put("EvictionPolicy", "keep", keep)
        with draft.trial():
            assert decision(draft.cluster, "urgent-0", draft).fits_now
        assert (heard, state(Draft(cluster, NOW)), decision(cluster, "urgent-0")) == ([], before, plan)
    assert victims(decision(draft.cluster, "urgent-0", draft)) == victims(plan)


@pytest.mark.parametrize("forks", [False, True])
def test_a_dropped_draft_is_freed_without_the_garbage_collector(forks):
    cluster = busy_cluster()
    gc.disable()
    try:
        draft = Draft(cluster, NOW)
        if forks:
            draft.put("Pod", "default/low-0", None)
        assert decision(cluster, "urgent-0", draft).victims
        large = [weakref.ref(each) for each in (draft, draft.staying, *([draft.running] if forks else ()))]
        del draft
        assert [each() for each in large] == [None] * len(large)
    finally:
        gc.enable()
