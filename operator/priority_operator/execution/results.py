"""What the result of each kind of action means for a run. This is the first half of a step."""

from collections.abc import Mapping
from typing import assert_never

from msgspec.structs import replace

from priority_operator.execution.actions import (
    Confirm,
    Confirmed,
    Detach,
    Done,
    DryRun,
    Evict,
    Evicted,
    Failed,
    Failure,
    HoldPlace,
    Nominate,
    Nominated,
    PdbsRead,
    Result,
    Reviewed,
    Verified,
    WriteRecord,
)
from priority_operator.execution.moves import fail
from priority_operator.execution.nominations import WATCH_LAG_LIMIT
from priority_operator.execution.proofs import proof_by_check
from priority_operator.execution.run import Binding, MakingRoom, Nominations, Run, VictimState
from priority_operator.model.disruptions import PdbCount
from priority_operator.model.objects import DisruptionBudget
from priority_operator.model.pods import Pod
from priority_operator.planner.plan import Plan, Victim
from priority_operator.planner.reasons import Reason
from priority_operator.planner.review import Verdict
from priority_operator.policy.cluster import Cluster

# Seconds for which new plans leave out a pod whose eviction failed in admission.
DENIAL_LASTS = 300.0  # a rule that defends a pod seldom changes
WEBHOOK_DOWN_LASTS = 30.0  # a webhook that is down is often just restarting

# Seconds before a request is repeated. Each pause is twice the last.
_FIRST_CHECK_PAUSE = 0.02  # a view that disagrees is mostly just milliseconds behind
_FIRST_RETRY_PAUSE = 0.1
_LONGEST_RETRY_PAUSE = 2.0

# Failures in a row after which a plan ends.
_MOST_FAILED_EVICTIONS = 6  # about 3 s of pauses; a new plan costs little
_MOST_FAILED_CONFIRMATIONS = 12  # about 17 s, which is longer than any outage that a leader survives

_ADAPTATIONS_PER_VICTIM = 4  # after more, its places are taken as fast as they are found

_REFUSALS = (Failure.PDB, Failure.Denied, Failure.WebhookDown)


def absorb(run: Run, results: list[Result], cluster: Cluster, now: float) -> None:
    failures = run.failures
    for result in results:
        _absorb(run, result, cluster, now)
    run.failures = min(run.failures, failures + 1)  # a batch that fails together has failed once
    _await_nominations(run, results, now)


def _absorb(run: Run, result: Result, cluster: Cluster, now: float) -> None:
    match outcome := result.outcome:
        case Verified():
            _verified(run, outcome, result, now)
        case PdbsRead(pdbs):
            _making_room(run).pdbs_read = True
            if not _pdbs_allow(run, pdbs, cluster):
                run.give_up(Reason.PDB)
        case Reviewed(verdict):
            _reviewed(run, verdict, now)
        case Evicted(victim) | Confirmed(victim, evicted=True):
            _evicted(run, victim, now)
        case Confirmed(victim, evicted=None):
            _unconfirmed(run, victim, now)
        case Confirmed(victim):
            run.victims[victim.pod.uid] = VictimState.Planned
        case Failed():
            _failed(run, outcome, now)
        case Nominated() | Done():
            pass
        case _:
            assert_never(outcome)


def _failed(run: Run, failed: Failed, now: float) -> None:
    match failed.request, failed.failure:
        case Nominate() | DryRun(), Failure.Conflict:
            pass  # the view will show what became of the pod
        case Nominate(), _ if run.awaits_binding:
            pass  # the next review decides what it means
        case Detach(), Failure.Conflict:
            pass  # likewise; if no replacement comes, the move fails in time
        case HoldPlace(pod), _ if pod.waiting:
            pass  # a PodGroup may well get its room without
        case Detach(Victim(pod)) | HoldPlace(pod), Failure.Denied | Failure.WebhookDown | Failure.Conflict:
            fail(run, pod, now)
        case DryRun(pod), Failure.PDB if any(
            each.starts_first and each.pod.uid == pod.uid for each in run.plan.moves
        ):
            pass  # its replacement will change that
        case Evict(victim), Failure.PDB if victim.starts_first and run.failures + 1 < _MOST_FAILED_EVICTIONS:
            run.victims[victim.pod.uid] = VictimState.Planned  # the PDB's status has yet to catch up
            _retry_later(run, replace(failed, retry_after=None), now)
        case DryRun(pod), failure if failure in _REFUSALS:
            _refused(run, pod, failure, now)
        case Evict(victim), failure if failure in _REFUSALS:
            _refused(run, victim.pod, failure, now)
        case Evict(victim), _:
            _eviction_failed(run, victim, failed, now)
        case Confirm(), _ if run.failures < _MOST_FAILED_CONFIRMATIONS:
            _retry_later(run, failed, now)
        case Confirm(victim), _:
            _unconfirmed(run, victim, now)
            run.give_up(Reason.ApiFailure)  # the victim may still run
        case _, Failure.Forbidden:
            run.give_up(Reason.LacksPermission)
        case WriteRecord(), _:
            run.give_up(Reason.NotRecorded)
        case _:
            run.give_up(Reason.ApiFailure)


def _making_room(run: Run) -> MakingRoom:
    """For the results of actions that no other phase asks for."""
    assert isinstance(run.phase, MakingRoom)
    return run.phase


def _await_nominations(run: Run, results: list[Result], now: float) -> None:
    """Notes which versions of the preemptors the watch must show before the run goes on."""
    versions: dict[str, int] = {}
    conflict = False
    for result in results:
        match result.outcome:
            case Nominated(pod, version):
                versions[pod.uid] = version
            case Failed(Nominate(pod), Failure.Conflict):
                assert pod.waiting
                versions[pod.uid], conflict = pod.waiting.version + 1, True
    if versions:
        # A server that is slow to answer is as slow to send its watch events.
        deadline = now + WATCH_LAG_LIMIT + max(each.took for each in results)
        sent_at = None if conflict else min(each.started for each in results)
        run.unseen_nominations = Nominations(versions, deadline, sent_at)


def _verified(run: Run, verified: Verified, result: Result, now: float) -> None:
    phase = _making_room(run)
    if verified.view_agrees:
        phase.rules_proof = proof_by_check(result.started, result.took, phase.last_check_took)
        if verified.with_pods:
            phase.pods_proof = phase.rules_proof
    else:
        run.pause(now + _FIRST_CHECK_PAUSE * 2**phase.checks)
    phase.last_check_took = result.took


def _reviewed(run: Run, verdict: Verdict, now: float) -> None:
    why_withdraw = verdict.why_withdraw
    if isinstance(run.phase, MakingRoom) and run.plan.moves:
        if verdict.adapted and run.phase.adaptations < _ADAPTATIONS_PER_VICTIM * len(run.victims):
            _adapt(run, run.phase, verdict.adapted)
            return
        run.phase.reviewed_at, run.phase.checks = now, 0 if run.moves else run.phase.checks
        run.phase.free_places = {**run.phase.free_places, **verdict.free_places}
    if isinstance(run.phase, Binding):
        run.phase.reviewed_at = now
        if why_withdraw is Reason.AttachLimit and run.evicted_at:
            return  # a victim's volume stays attached for a while after the pod has gone
    if why_withdraw:
        run.give_up(why_withdraw)


def _adapt(run: Run, phase: MakingRoom, plan: Plan) -> None:
    kept = {each.pod.uid for each in plan.victims}
    for each in run.having(VictimState.Planned):
        if each.pod.uid not in kept:
            run.victims[each.pod.uid] = VictimState.Spared
    phase.adaptations += 1
    run.plan, phase.free_places, phase.holds_sent = plan, {}, {}


def _evicted(run: Run, victim: Victim, now: float) -> None:
    run.victims[victim.pod.uid], run.evicted_at, run.failures = VictimState.Evicted, now, 0
    if isinstance(run.phase, MakingRoom):
        run.phase.nominations = run.phase.checks = 0


def _unconfirmed(run: Run, victim: Victim, now: float) -> None:
    run.victims[victim.pod.uid], run.evicted_at = VictimState.Unconfirmed, now


def _refused(run: Run, pod: Pod, failure: Failure, now: float) -> None:
    run.victims[pod.uid] = VictimState.Refused
    run.give_up(Reason.PDB if failure is Failure.PDB else Reason.EvictionDenied)
    if failure is Failure.Denied:
        run.denied = run.denied | {pod.uid: now + DENIAL_LASTS}
    elif failure is Failure.WebhookDown:  # it would fail for the rest of the namespace too
        run.denied = run.denied | {f"{pod.namespace}/": now + WEBHOOK_DOWN_LASTS}


def _eviction_failed(run: Run, victim: Victim, failed: Failed, now: float) -> None:
    if failed.failure is Failure.NoAnswer:
        run.doubted |= {victim.pod.uid}
    else:  # after a conflict too: whether the victim is gone is for the view to say
        run.victims[victim.pod.uid] = VictimState.Planned
    if failed.failure is Failure.Forbidden:
        run.give_up(Reason.LacksPermission)
    elif run.failures + 1 >= _MOST_FAILED_EVICTIONS:
        run.give_up(Reason.ApiFailure)
    phase = _making_room(run)
    phase.rules_proof, phase.checks = None, 0  # the next try begins with a new check
    _retry_later(run, failed, now)


def _retry_later(run: Run, failed: Failed, now: float) -> None:
    run.pause(now + (failed.retry_after or min(_LONGEST_RETRY_PAUSE, _FIRST_RETRY_PAUSE * 2**run.failures)))
    run.failures += 1


def _pdbs_allow(run: Run, pdbs: Mapping[str, DisruptionBudget], cluster: Cluster) -> bool:
    """Whether the PDBs block exactly those of the remaining victims that the plan expects them to."""
    count = PdbCount(pdbs)
    for victim in sorted(run.having(VictimState.Planned), key=lambda each: each.broke_pdb):
        if not victim.starts_first and (pod := cluster.current(victim.pod)):
            keys = cluster.pdb_index.keys_over(pod.template)
            if bool(count.take(pod, keys)) != victim.broke_pdb and not (victim.broke_pdb and keys[1:]):
                return False
            # A deletion leaves no mark on a PDB, so its status may not show the last one yet.
            if not victim.broke_pdb and any(
                _is_behind(pdbs[key], cluster) for key in victim.shared_by_pdbs if key in pdbs
            ):
                return False
    return True


def _is_behind(pdb: DisruptionBudget, cluster: Cluster) -> bool:
    running, namespace = cluster.running, pdb.metadata.namespace
    covered = running.templates.column(
        ("under PDB", pdb.key), lambda each: pdb.covers(namespace, each.labels), namespaces=(namespace,)
    )
    healthy = running.used & running.ready & covered[running.template]
    healthy[[running.rows[uid] for uid in running.terminating]] = False
    return bool(healthy.sum() < pdb.status.current_healthy)
