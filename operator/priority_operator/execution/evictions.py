"""The phase in which a run makes room: what must be true before a victim goes, and which go together."""

from collections.abc import Sequence
from typing import NamedTuple

from priority_operator.execution.actions import (
    Action,
    Detach,
    DryRun,
    Evict,
    Next,
    ReadPdbs,
    Review,
    Verify,
    Wait,
    WriteRecord,
)
from priority_operator.execution.moves import awaits_room, due_now, end_if_a_move_failed, missing_holds
from priority_operator.execution.nominations import pod_group_holds
from priority_operator.execution.proofs import Proof
from priority_operator.execution.records import with_records
from priority_operator.execution.reviews import (
    MEMBERS_AT_ONCE,
    REVIEW_EVERY,
    SHORTEST_REVIEW_GAP,
    next_members,
)
from priority_operator.execution.run import MakingRoom, Run, Starting, VictimState
from priority_operator.execution.world import World
from priority_operator.planner.plan import Assignment, Victim
from priority_operator.planner.reasons import Reason
from priority_operator.policy.cluster import Cluster

VICTIMS_AT_ONCE = 64  # evicted on the strength of one review
_VICTIMS_SCANNED = 4 * VICTIMS_AT_ONCE  # for one batch; thousands under one PDB would each be scanned often
_MOST_CHECKS = 6  # without an eviction between them; with their pauses, enough for a watch to catch up
_SLOT_POLL = 0.05  # seconds between looks at whether the driver can send evictions again
_MOVE_POLL = 0.2  # seconds between looks at whether a move can go on; news of a replacement comes sooner


class _Batch(NamedTuple):
    members: tuple[Assignment, ...]
    victims: list[Victim]


def covering_pdbs(cluster: Cluster, victims: Sequence[Victim]) -> list[str]:
    return sorted({pdb.key for each in victims for pdb in cluster.pdb_index.over(each.pod.template)})


def first_checks(run: Run, phase: Starting) -> list[Action]:
    victims = run.having(VictimState.Planned)
    # The Eviction API would refuse a victim that is to go past its PDB, which tells nothing new.
    dry_runs = [DryRun(each.pod) for each in victims if phase.dry_run and not each.is_deleted]
    return [Verify(run.plan.assignments), *dry_runs] if victims else []


def evict_next(run: Run, phase: MakingRoom, world: World, just_reviewed: bool) -> Next:
    """Asks for the first precondition that is not met yet, or else evicts or detaches a batch."""
    plan, cluster = run.plan, world.cluster
    if not world.its_turn:
        return Wait(world.now + REVIEW_EVERY)
    if not world.eviction_slots:
        return Wait(world.now + _SLOT_POLL)
    due = remaining = run.having(VictimState.Planned)
    uids = frozenset(each.pod.uid for each in remaining)

    def review(members: tuple[Assignment, ...]) -> Next:
        phase.batch_reviewed = members
        return [Review(plan, uids, members, frozenset(run.moves))]

    def review_next_members() -> Next:
        members = next_members(plan, phase.members_reviewed)
        phase.members_reviewed += MEMBERS_AT_ONCE
        return review(members)

    # 1. Each member of a large gang is reviewed once, before anything is evicted for any of them.
    large = len(plan.assignments) > MEMBERS_AT_ONCE
    if large and run.records and phase.members_reviewed < len(plan.assignments):
        return review_next_members()

    # 2. With moves, the places are held, and it is some victim's turn. `moves.py` has the order.
    if run.records and plan.moves:
        end_if_a_move_failed(run, world, remaining)
        if run.ending:
            return []
        if holds := missing_holds(run, phase, world, remaining):
            return holds
        if not (due := due_now(run, phase, world, remaining)):
            phase.checks = 0  # its turn went to another plan, which says nothing about the view
            gap = 2 * SHORTEST_REVIEW_GAP if awaits_room(run, phase, remaining) else REVIEW_EVERY
            return (
                Wait(world.now + _MOVE_POLL) if world.now < phase.reviewed_at + gap else review_next_members()
            )

    # 3. The view agrees with the server.
    batch = _next_batch(run, world, frozenset(each.pod.uid for each in due))
    if check := _missing_check(run, phase, world, batch):
        phase.checks += 1
        if phase.checks > _MOST_CHECKS:
            run.give_up(Reason.StaleView)
        return [check]

    # 4. The PDBs allow all the victims, and not just the first. A replacement makes up for its own victim.
    at_a_loss = [each for each in remaining if not each.starts_first]
    if not (phase.pdbs_read or batch.victims[0].starts_first) and (keys := covering_pdbs(cluster, at_a_loss)):
        return [ReadPdbs(tuple(keys))]

    # 5. The records are stored, so that another leader could finish the plan.
    if not run.records:
        run.plan, run.records = with_records(cluster, plan, world.now)
        return [*map(WriteRecord, run.records), *pod_group_holds(plan)]

    # 6. The plan still stands.
    if not just_reviewed or (large and any(each not in phase.batch_reviewed for each in batch.members)):
        return review(batch.members if large else plan.assignments)
    return [_let_go(run, each, world.now) for each in batch.victims]


def _let_go(run: Run, victim: Victim, now: float) -> Action:
    uid = victim.pod.uid
    if victim.move and uid not in run.moves:
        run.moves = run.moves | {uid: now}
        if victim.starts_first:
            return Detach(victim)
    run.victims[uid] = VictimState.Sent
    run.sent |= {uid}
    return Evict(victim)


def _missing_check(run: Run, phase: MakingRoom, world: World, batch: _Batch) -> Verify | None:
    """Evicting takes proofs that hold now. For writing the records, the run's own older ones will do."""

    def suffices(proof: Proof | None) -> bool:
        return proof is not None and (not run.records or proof.holds(world.now))

    pods_proven = (
        suffices(phase.pods_proof)
        or suffices(run.watch_proof)
        or (world.watch_proof is not None and world.watch_proof.holds(world.now))
    )
    if pods_proven and suffices(phase.rules_proof):
        return None
    followed = (world.replacements.moves.get(each.pod.uid) for each in batch.victims)
    return Verify(
        batch.members, not pods_proven, tuple(each.pod.key for each in followed if each and each.pod)
    )


def _next_batch(run: Run, world: World, remaining: frozenset[str]) -> _Batch:
    """At most one victim under each PDB, since their evictions would collide on its status.

    Victims that go past a PDB come last: deleting them first would use up what it allows for the others.
    """
    candidates = [
        (member, victim)
        for member in run.plan.assignments
        for victim in member.victims
        if victim.pod.uid in remaining
    ]
    within_pdbs = [(member, victim) for member, victim in candidates if not victim.broke_pdb]
    members: dict[str, Assignment] = {}
    victims: list[Victim] = []
    busy_pdbs: set[str] = set()
    for member, victim in within_pdbs[:_VICTIMS_SCANNED] or candidates:
        keys = covering_pdbs(world.cluster, (victim,))
        if busy_pdbs.isdisjoint(keys) and (member.pod.uid in members or len(members) < MEMBERS_AT_ONCE):
            busy_pdbs.update(keys)
            members[member.pod.uid] = member
            victims.append(victim)
            if len(victims) == min(VICTIMS_AT_ONCE, world.eviction_slots):
                break
    return _Batch(tuple(members.values()), victims)
