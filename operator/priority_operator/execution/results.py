"""What the result of each kind of action means for a run. This is the first half of a step."""

from collections.abc import Mapping

from priority_operator.execution.actions import (
    Confirm,
    Evict,
    Failure,
    Nominate,
    ReadPdbs,
    Result,
    Review,
    Verify,
)
from priority_operator.execution.run import Phase, Run, VictimState
from priority_operator.model.disruptions import PdbCount
from priority_operator.model.objects import DisruptionBudget
from priority_operator.planner.plan import Victim
from priority_operator.planner.reasons import Reason
from priority_operator.policy.cluster import Cluster

WATCH_LAG_LIMIT = 3.0
DENIAL_LASTS = 300.0
WEBHOOK_DOWN_LASTS = 30.0
_FAILURE_LIMIT = 6
_CONFIRMATION_LIMIT = 12  # of failures; with their pauses, longer than an outage that the Lease survives


def absorb(run: Run, results: list[Result], cluster: Cluster, now: float) -> None:
    failures = run.failures
    for result in results:
        _absorb(run, result, cluster, now)
    run.failures = min(run.failures, failures + 1)  # a batch that fails together has failed once


def _absorb(run: Run, result: Result, cluster: Cluster, now: float) -> None:
    match result.action, result.failure:
        case Nominate(pod), None | Failure.Conflict:
            assert pod.waiting
            is_ours = not result.failure and (not run.awaited or run.nominated_at > 0)
            run.nominated_at = result.started if is_ours else -1
            run.awaited[pod.uid] = pod.waiting.version + 1 if result.failure else result.value
            run.awaited_until = now + WATCH_LAG_LIMIT
        case Nominate(), _ if run.phase is Phase.Binding:
            pass  # the next review decides what it means
        case Evict(victim), Failure.PDB | Failure.Denied | Failure.WebhookDown:
            _refused(run, victim, result.failure, now)
        case Evict(_, True), None | Failure.Conflict:
            pass
        case Evict(victim, False), _:
            _answered(run, victim, result, now)
        case Confirm(victim), _:
            _confirmed(run, victim, result, now)
        case _, Failure.Forbidden:
            _give_up(run, Reason.LacksPermission)
        case _, Failure():
            _give_up(run, Reason.ApiFailure)
        case Verify(_, with_pods), _ if result.value:
            run.rules_verified_at = result.started
            run.pods_verified_at = result.started if with_pods else run.pods_verified_at
        case Verify(), _:
            run.not_before = now + 0.02 * 2**run.verifications
        case ReadPdbs(), _:
            run.pdbs_verified = True
            if not _pdbs_allow(run, result.value, cluster):
                _give_up(run, Reason.PDB)
        case Review(), _:
            run.reviewed_at = now
            # A victim's volume stays attached for a while after the pod has gone.
            detaching = (
                result.value.why_withdraw is Reason.AttachLimit and not run.evicting and run.evicted_at
            )
            if result.value.why_withdraw and not detaching:
                _give_up(run, result.value.why_withdraw)


def _give_up(run: Run, reason: Reason) -> None:
    run.ending = run.ending or reason


def _retry_later(run: Run, result: Result, now: float) -> None:
    run.not_before = max(
        run.not_before, now + (result.retry_after or min(2, 0.1 * 2 ** min(run.failures, 5)))
    )
    run.failures += 1


def _refused(run: Run, victim: Victim, failure: Failure | None, now: float) -> None:
    pod = victim.pod
    run.victims[pod.uid] = VictimState.Refused
    _give_up(run, Reason.PDB if failure is Failure.PDB else Reason.EvictionDenied)
    if failure is Failure.Denied:
        run.denied = run.denied | {pod.uid: now + DENIAL_LASTS}
    elif failure is Failure.WebhookDown:  # it would fail for the pod's neighbours too
        run.denied = run.denied | {f"{pod.namespace}/": now + WEBHOOK_DOWN_LASTS}


def _answered(run: Run, victim: Victim, result: Result, now: float) -> None:
    if result.failure is None:
        _evicted(run, victim, now)
        return
    if result.failure is Failure.NoAnswer:
        run.doubted |= {victim.pod.uid}
    else:  # after a conflict too: whether the victim is gone is for the view to say
        run.victims[victim.pod.uid] = VictimState.Planned
    if result.failure is Failure.Forbidden:
        _give_up(run, Reason.LacksPermission)
    elif run.failures + 1 >= _FAILURE_LIMIT:
        _give_up(run, Reason.ApiFailure)
    run.rules_verified_at, run.verifications = -1, 0
    _retry_later(run, result, now)


def _evicted(run: Run, victim: Victim, now: float) -> None:
    run.victims[victim.pod.uid] = VictimState.Evicted
    run.evicted_at, run.failures, run.nominations, run.verifications = now, 0, 0, 0


def _confirmed(run: Run, victim: Victim, result: Result, now: float) -> None:
    if result.failure and run.failures < _CONFIRMATION_LIMIT:
        _retry_later(run, result, now)
    elif result.value:
        _evicted(run, victim, now)
    elif result.value is None:
        run.victims[victim.pod.uid], run.evicted_at = VictimState.Unconfirmed, now
        if result.failure:  # it may still run
            _give_up(run, Reason.ApiFailure)
    else:
        run.victims[victim.pod.uid] = VictimState.Planned


def _pdbs_allow(run: Run, pdbs: Mapping[str, DisruptionBudget], cluster: Cluster) -> bool:
    """Whether the remaining victims together fit each PDB, but for just those that were to go past one."""
    count = PdbCount(pdbs)
    for victim in sorted(run.having(VictimState.Planned), key=lambda each: each.broke_pdb):
        if pod := cluster.current(victim.pod):
            keys = cluster.pdb_index.keys_over(pod.template)
            if bool(count.take(pod, keys)) != victim.broke_pdb and len(keys) < 2:
                return False
    return True
